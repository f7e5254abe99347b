"""The table and the figures of a study, or of any runs that are compared."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Self

from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import notify
from slm_lab.lib.stats import Interval
from slm_lab.report.comparison.contrasts import BETTER, WORSE, Contrast
from slm_lab.report.comparison.figures import curves_charts, gap_charts, paper_looks, profile_charts, score_charts
from slm_lab.report.comparison.methods import read_comparison
from slm_lab.report.comparison.statistics import Comparison
from slm_lab.report.figures import Chart
from slm_lab.report.paper.tables import DOWN, MINUS, UP, as_markdown, as_tex
from slm_lab.report.study.page import study_notes
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.study.verdicts import judge
from slm_lab.report.words import MISSING, counted, number, one_line, status_word, upper_first
from slm_lab.report.writing import refuse_to_replace, write_output
from slm_lab.runs.folder import RunFolder

_MOST_PANELS = 60
_MOST_COLUMNS = 5
_FIGURES = ("curves", "scores", "gaps", "profile")
_TABLES = {"tex": as_tex, "md": as_markdown}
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
            raise InputError(f"no cell of {record.folder.path} has finished, so there is nothing for a paper")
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

    def file(self, file_format: str, figure: str = "curves") -> str | bytes:
        """Returns the table as tex or md, or a figure as pdf, svg or png."""
        if file_format in _TABLES:
            return _TABLES[file_format](*self._table())
        with warnings.catch_warnings(record=True, action="always") as caught:
            image = self._figure(file_format, figure)
        if figure == "curves" and file_format != "svg" and any("Glyph" in str(warning.message) for warning in caught):
            notify("The figures' font lacks some letters of a name. An SVG file has them.")
        return image

    def charts(self, figure: str) -> list[Chart]:
        """Returns a figure's panels, which are those of the page."""
        comparison = self.comparison
        looks = paper_looks(self.methods)
        return {
            "curves": lambda: curves_charts(comparison.groups, comparison.subject, looks),
            "scores": lambda: score_charts(comparison, looks, self.states),
            "gaps": lambda: gap_charts(comparison, self.contrasts, looks),
            "profile": lambda: [chart._replace(title="") for chart in profile_charts(comparison, looks)],
        }[figure]()

    def _figure(self, file_format: str, figure: str) -> bytes:
        from slm_lab.report.drawing import COLUMN, draw

        count = len(self.comparison.environments)
        if count > _MOST_PANELS:
            raise InputError(
                f"a figure has room for {_MOST_PANELS} environments, and there are {count}. Compare fewer."
            )
        charts = self.charts(figure)
        rows = max(chart.rows for chart in charts)
        sheet = COLUMN if len(charts) < 4 else COLUMN._replace(panel_height=1.35, columns=2)
        if rows:
            sheet = COLUMN._replace(panel_height=0.7 + 0.28 * rows)
        return draw(charts, file_format, sheet)

    def _table(self) -> tuple[list[list[str]], str]:
        """Returns the table's rows and its caption."""
        comparison = self.comparison
        subject = comparison.subject
        columns: list[tuple[str, dict[str, str]]] = []  # a heading, and each method's cell
        for env in self.environments:
            groups = comparison.on(env)
            cells = _column({group.method: group.sample.interval for group in groups})
            marks = {group.method: " *" * group.breaks_constraint for group in groups}
            heading = subject.title if len(self.environments) == 1 and not subject.objective.is_default else env
            columns.append((heading, self._marked({method: cells[method] + marks[method] for method in cells}, env)))
            for name in comparison.constrained:
                means = {group.method: group.intervals[name] for group in groups if name in group.intervals}
                columns.append((upper_first(name) if len(self.environments) == 1 else f"{env}: {name}", _column(means)))
        is_pooled = comparison.normalised and len(comparison.shared) == len(self.environments)
        if is_pooled:
            columns.append(
                ("All", self._marked(_column({row.method: row.interval for row in comparison.overall}), None))
            )
        rows = [[self.heading, *(heading for heading, _ in columns)]]
        rows += [[method, *(cells.get(method, MISSING) for _, cells in columns)] for method in self.methods]
        if len(columns) > max(_MOST_COLUMNS, len(self.methods)):
            rows = [list(column) for column in zip(*rows, strict=True)]
            rows[0][0] = "Environment"
        return rows, self._caption(is_pooled)

    def _marked(self, cells: dict[str, str], env: str | None) -> dict[str, str]:
        """Adds the arrows of the verdicts against the baseline, and the status of each cell that has no score."""
        marked = cells | {method: state for (method, place), state in self.states.items() if place == env and env}
        for contrast in self.contrasts if self.baseline else ():
            if contrast.env == env and contrast.verdict in _ARROWS and contrast.difference:
                percentage = f" ({contrast.difference.percentage})" if env and contrast.difference.share else ""
                marked[contrast.method] += percentage.replace("-", MINUS) + _ARROWS[contrast.verdict]
        return marked

    def _caption(self, is_pooled: bool) -> str:
        comparison = self.comparison
        seeds = [len(group.scores) for group in comparison.groups if group.trial.learns] or [1]
        fewest = f"{min(seeds)} to " if min(seeds) < max(seeds) else ""
        place = f" on {self.environments[0]}," if len(self.environments) == 1 else ""
        caption = f"The mean {comparison.quantity}{place} over {fewest}{counted(max(seeds), 'seed')}"
        has_intervals = any(row.interval.low is not None for row in comparison.rows)
        caption += ", with its 95% interval." if has_intervals else "."
        if comparison.subject.sign < 0:
            caption += " Lower is better."
        limits = dict.fromkeys(group.trial.objective.constraints for group in comparison.groups)
        if any(limits):
            caption += f" The constraints are {'; '.join(filter(None, limits))}."
        if any(group.breaks_constraint for group in comparison.groups):
            caption += " * breaks a constraint."
        if is_pooled:
            caption += " All is the mean normalised score, where higher is better. On each environment 1 is the best"
            caption += " seed, and 0 random play, or the worst seed where that was not measured or not beaten."
        if self.baseline:
            caption += f" {UP} is better and {DOWN} worse than {self.baseline}, by the percentage in brackets,"
            caption += " in paired t-tests with Holm's correction at 5%."
        return " ".join([caption, *self.caveats])


def write_paper(folder: RunFolder) -> Path:
    run = folder.read_standing()
    paper = Paper.of_study(StudyRecord(folder, run)) if run.study else Paper.of_comparison(read_comparison([folder]))
    home = folder.path / "paper"
    figures = [f"{name}.{suffix}" for name in _FIGURES for suffix in ("pdf", "svg")]
    paths = [home / name for name in ("table.tex", "table.md", *figures)]
    refuse_to_replace(*paths)
    for caveat in paper.caveats:
        notify(one_line(caveat))
    for path in paths:
        if path.stem == "table" or any(chart.has_data for chart in paper.charts(path.stem)):
            write_output(path, paper.file(path.suffix[1:], path.stem))
        else:
            path.unlink(missing_ok=True)
    return home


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
