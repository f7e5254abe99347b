"""The table and the figures of a study, or of any runs that are compared."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Self

from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import current_listener, listening, notify, once_each
from slm_lab.lib.stats import Interval
from slm_lab.report.comparison.comparison import Comparison
from slm_lab.report.comparison.contrasts import BETTER, WORSE, Contrast
from slm_lab.report.comparison.figures import curves_charts, gap_charts, paper_looks, profile_charts, score_charts
from slm_lab.report.comparison.methods import read_comparison
from slm_lab.report.figures import Chart
from slm_lab.report.paper.tables import DOWN, MINUS, UP, as_markdown, as_tex
from slm_lab.report.study.page import study_notes
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.study.verdicts import judge
from slm_lab.report.words import MISSING, and_list, counted, number, one_line, status_word, upper_first
from slm_lab.report.writing import refuse_to_replace, write_output
from slm_lab.runs.folder import RunFolder

_MOST_PANELS = 60
_MOST_COLUMNS = 5
_FIGURES = ("curves", "scores", "gaps", "profile")
_TABLES = {"tex": as_tex, "md": as_markdown}
_OWN_NAMES = re.compile(rf"table\.(tex|md)|({'|'.join(_FIGURES)})(-\d+)?\.(pdf|svg)")
_ARROWS = {BETTER: f" {UP}", WORSE: f" {DOWN}"}
Cells = Mapping[tuple[str, str | None], str]  # by method and environment, which is None for the column of all


@dataclass(frozen=True)
class Paper:
    comparison: Comparison
    heading: str
    methods: Sequence[str]
    environments: Sequence[str]
    caveats: Sequence[str]
    contrasts: Sequence[Contrast]
    baseline: str | None = None  # the method against which the table marks the others
    states: Cells = field(default_factory=dict)  # these stand where there is no score

    @classmethod
    def of_comparison(cls, comparison: Comparison) -> Self:
        methods = comparison.methods
        return cls(comparison, "Method", methods, comparison.environments, comparison.caveats, comparison.contrasts)

    @classmethod
    def of_study(cls, record: StudyRecord) -> Self:
        if record.comparison is None:
            raise InputError(
                f"no variant of {record.folder.path} has finished on any environment, so there is nothing for a paper"
            )
        left_out = [cell for cell in record.cells.values() if not cell.group]
        notes = study_notes(record) + [f"{cell.name} is left out: {status_word(cell.status)}." for cell in left_out]
        study = record.study
        return cls(
            record.comparison,
            "Variant",
            list(study.variants),
            list(study.envs),
            notes,
            judge(record),
            study.baseline,
            record.absent,
        )

    def file(self, file_format: str) -> str | bytes:
        """Returns the table as tex or md, or the curves as pdf, svg or png."""
        if file_format in _TABLES:
            return _TABLES[file_format](*self._table())
        from slm_lab.report.paper.sheets import figure_file

        return figure_file(self.charts("curves"), file_format)

    def figure_files(self, figure: str) -> dict[str, bytes]:
        """Returns a figure's PDF and SVG files by their names. A figure with nothing to show has none."""
        from slm_lab.report.paper.sheets import paged_files

        charts = self.charts(figure)
        return paged_files(charts, figure) if any(chart.has_data for chart in charts) else {}

    def charts(self, figure: str) -> list[Chart]:
        """Returns a figure's panels, which are those of the page."""
        comparison = self.comparison
        count = len(comparison.environments)
        if count > _MOST_PANELS:
            raise InputError(
                f"a figure has room for {_MOST_PANELS} environments, and there are {count}. Compare fewer."
            )
        looks = paper_looks(self.methods)
        if figure == "scores":
            return score_charts(comparison, looks, self.states)
        if figure == "profile":
            return [chart._replace(title="") for chart in profile_charts(comparison, looks)]
        charts = []
        for env in [None, *self.environments]:
            if figure == "gaps":
                panels = gap_charts(comparison, [each for each in self.contrasts if each.env == env], looks)
            else:
                panels = curves_charts(comparison.on(env) if env else [], comparison.subject, looks)
            charts += [self._name_absent(chart, env) for chart in panels]
        return charts

    def _name_absent(self, chart: Chart, env: str | None) -> Chart:
        """Adds to a panel's title the variants that it lacks, since they have no score on its environment."""
        absent = [f"{method} ({state})" for (method, place), state in self.states.items() if place == env]
        return chart._replace(title=f"{chart.title}, without {and_list(absent)}") if absent else chart

    def _table(self) -> tuple[list[list[str]], str]:
        """Returns the table's rows and its caption."""
        comparison = self.comparison
        subject = comparison.subject
        columns: list[tuple[str, dict[str, str]]] = []  # a heading, and each method's cell
        for env in self.environments:
            groups = comparison.on(env)
            cells = _column({group.method: group.sample.interval for group in groups})
            cells = _starred(cells, comparison.breaking(env))
            heading = subject.title if len(self.environments) == 1 and not subject.objective.is_default else env
            columns.append((heading, self._marked(cells, env)))
            for name in comparison.constrained:
                means = {group.method: group.intervals[name] for group in groups if name in group.intervals}
                columns.append((upper_first(name) if len(self.environments) == 1 else f"{env}: {name}", _column(means)))
        is_pooled = comparison.normalised and len(comparison.shared) == len(self.environments)
        if is_pooled:
            broken = comparison.breaking()
            cells = _column({row.method: row.interval for row in comparison.overall})
            columns.append(("All", self._marked(_starred(cells, broken), None)))
        rows = [[self.heading, *(heading for heading, _ in columns)]]
        rows += [[method, *(cells.get(method, MISSING) for _, cells in columns)] for method in self.methods]
        if len(columns) > max(_MOST_COLUMNS, len(self.methods)):
            rows = [list(column) for column in zip(*rows, strict=True)]
            rows[0][0] = "Environment"
        return rows, self._caption(is_pooled)

    def _marked(self, cells: dict[str, str], env: str | None) -> dict[str, str]:
        """Adds the arrows of the verdicts against the baseline, and the status of each cell that has no score."""
        marked = cells | {method: state for (method, place), state in self.states.items() if place == env and env}
        if not self.baseline:
            return marked
        for contrast in self.contrasts:
            if contrast.env == env and contrast.verdict in _ARROWS and contrast.difference:
                percentage = f" ({contrast.difference.percentage})" if env and contrast.difference.share else ""
                marked[contrast.method] += percentage.replace("-", MINUS) + _ARROWS[contrast.verdict]
        return marked

    def _caption(self, is_pooled: bool) -> str:
        comparison = self.comparison
        place = f" on {self.environments[0]}" if len(self.environments) == 1 else ""
        caption = f"The mean {comparison.quantity}{place}"
        seeds = [len(group.scores) for group in comparison.groups if group.trial.learns]
        if seeds:
            fewest = f"{min(seeds)} to " if min(seeds) < max(seeds) else ""
            whose = " of each trained method" if len(seeds) < len(comparison.groups) else ""
            caption += f", over {fewest}{counted(max(seeds), 'seed')}{whose}"
        has_intervals = any(row.interval.low is not None for row in comparison.rows)
        caption += ", with its 95% interval." if has_intervals else "."
        if comparison.subject.sign < 0:
            caption += f" A lower {comparison.subject.name} is better."
        limits = dict.fromkeys(group.trial.objective.constraints for group in comparison.groups)
        if any(limits):
            caption += f" Constraints: {'; '.join(filter(None, limits))}."
        if any(group.breaks_constraint for group in comparison.groups):
            caption += " * breaks a constraint."
        if is_pooled:
            caption += " All is the mean normalised score, where higher is better. On each environment 1 is the best"
            caption += (
                " seed, and 0 is a random policy, or the worst seed where a random policy was not measured or not "
                "beaten."
            )
        return " ".join([caption, *self._verdict_sentences(), *self.caveats])

    def _verdict_sentences(self) -> list[str]:
        """Returns what the arrows mean, and why a cell may have none."""
        tested = [contrast for contrast in self.contrasts if contrast.gap]
        if not self.baseline or not tested:
            return []
        if all(contrast.has_too_few_seeds for contrast in tested):
            return [f"There are too few seeds to test the gaps from {self.baseline}."]
        sentences = [
            f"{UP} is better and {DOWN} worse than {self.baseline}, by the percentage in brackets,"
            " in paired t-tests with Holm's correction at 5%."
        ]
        if any(contrast.has_too_few_seeds for contrast in tested):
            sentences.append("Some gaps have too few seeds to be tested.")
        return sentences


def write_paper(folder: RunFolder) -> Path:
    run = folder.read_standing()
    paper = Paper.of_study(StudyRecord(folder, run)) if run.study else Paper.of_comparison(read_comparison([folder]))
    home = folder.path / "paper"
    for caveat in paper.caveats:
        notify(one_line(caveat))
    earlier = [path for path in home.glob("*") if _OWN_NAMES.fullmatch(path.name)]
    refuse_to_replace(*earlier)
    for suffix in _TABLES:
        write_output(home / f"table.{suffix}", paper.file(suffix))
    files: dict[str, bytes] = {}
    with listening(once_each(current_listener())):
        for figure in _FIGURES:
            files |= paper.figure_files(figure)
    for name, contents in files.items():
        write_output(home / name, contents)
    for path in earlier:
        if path.stem != "table" and path.name not in files:
            path.unlink()
    return home


def _starred(cells: Mapping[str, str], methods: Collection[str]) -> dict[str, str]:
    """Returns a column's cells, with a star after those of `methods`."""
    return {method: f"{text} *" if method in methods else text for method, text in cells.items()}


def _column(intervals: Mapping[str, Interval]) -> dict[str, str]:
    """Returns a column's cells, all to the decimals that show its largest number, its gaps and its margins."""
    largest = max((abs(value) for interval in intervals.values() for value in interval if value), default=1.0)
    means = sorted(interval.mean for interval in intervals.values())
    details = [high - low for low, high in pairwise(means)]
    details += [(high - low) / 2 for _, low, high in intervals.values() if low is not None and high is not None]
    smallest = min((detail for detail in details if detail > 1e-6 * largest), default=largest)
    usual = 0 if largest >= 1000 else max(2 - math.floor(math.log10(largest)), 1)
    decimals = max(usual, -math.floor(math.log10(smallest)))
    written = f"{{:z,.{decimals}f}}".format if decimals <= 8 and largest < 1e10 else number
    cells = {}
    for method, (mean, low, high) in intervals.items():
        text = written(mean)
        if low is not None and high is not None and high - low > 1e-6 * largest:
            is_even = math.isclose(mean - low, high - mean, rel_tol=1e-6)
            text += f" ± {written(high - mean)}" if is_even else f" ({written(low)} to {written(high)})"
        cells[method] = re.sub(r"(?<!e)-", MINUS, text)
    return cells
