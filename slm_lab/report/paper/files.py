"""The table and the figures of a study, or of any runs that are compared."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import notify
from slm_lab.lib.stats import Interval, mean_interval
from slm_lab.report.comparison.figures import curves_charts, overall_charts, paper_looks
from slm_lab.report.comparison.groups import Group
from slm_lab.report.comparison.methods import read_comparison
from slm_lab.report.comparison.statistics import Comparison
from slm_lab.report.paper.tables import DOWN, MINUS, UP, as_markdown, as_tex
from slm_lab.report.study.page import study_notes
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.study.verdicts import BETTER, WORSE, judge
from slm_lab.report.words import MISSING, counted, number, one_line, status_word
from slm_lab.report.writing import refuse_to_replace, write_output
from slm_lab.runs.folder import RunFolder

_MOST_PANELS = 60
_MOST_COLUMNS = 5
_FIGURES = ("curves", "scores", "profile")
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
    marks: Cells = field(default_factory=dict)  # these follow the scores
    states: Cells = field(default_factory=dict)  # these stand where there is no score

    @classmethod
    def of_comparison(cls, comparison: Comparison) -> Self:
        return cls(comparison, "Method", comparison.methods, comparison.environments, comparison.caveats)

    @classmethod
    def of_study(cls, record: StudyRecord) -> Self:
        if record.comparison is None:
            raise InputError(f"no cell of {record.folder.path} has finished, so there is nothing for a paper")
        marks = {(contrast.variant, contrast.env): _ARROWS.get(contrast.verdict, "") for contrast in judge(record)}
        left_out = [cell for cell in record.cells.values() if not cell.group]
        states: Cells = {(cell.variant, cell.env): status_word(cell.status) for cell in left_out}
        notes = study_notes(record) + [f"{cell.name} is left out: {status_word(cell.status)}." for cell in left_out]
        study = record.study
        return cls(record.comparison, "Variant", list(study.variants), list(study.envs), notes, marks, states)

    def file(self, file_format: str, figure: str = "curves") -> str | bytes:
        """Returns the table as tex or md, or a figure as pdf, svg or png."""
        if file_format in _TABLES:
            return _TABLES[file_format](*self._table())
        with warnings.catch_warnings(record=True, action="always") as caught:
            image = self._figure(file_format, figure)
        if figure == "curves" and file_format != "svg" and any("Glyph" in str(warning.message) for warning in caught):
            notify("The figures' font lacks some letters of a name. An SVG file has them.")
        return image

    def _figure(self, file_format: str, figure: str) -> bytes:
        from slm_lab.report.drawing import COLUMN, draw

        comparison = self.comparison
        looks = paper_looks(self.methods)
        if figure != "curves":
            chart = overall_charts(comparison, looks)[_FIGURES.index(figure) - 1]
            height = 0.6 + 0.28 * min(chart.rows, len(comparison.methods)) if chart.rows else 1.9
            return draw([chart._replace(title="")], file_format, COLUMN._replace(panel_height=height))
        count = len(comparison.environments)
        if count > _MOST_PANELS:
            raise InputError(
                f"a figure has room for {_MOST_PANELS} environments, and there are {count}. Compare fewer."
            )
        sheet = COLUMN if count < 4 else COLUMN._replace(panel_height=1.35, columns=2)
        return draw(curves_charts(comparison.groups, comparison.objective, looks), file_format, sheet)

    def _table(self) -> tuple[list[list[str]], str]:
        """Returns the table's rows and its caption."""
        comparison = self.comparison
        cells = dict(self.states)
        for name in comparison.environments:
            cells |= _scores(comparison.on(name))
        columns: dict[str | None, str] = {name: name for name in self.environments}
        is_pooled = comparison.normalised and len(comparison.shared) == len(self.environments)
        if is_pooled:
            columns[None] = "All"
            cells |= {(row.method, None): _pooled_score(row.iqm) for row in comparison.overall}
        rows = [[self.heading, *columns.values()]]
        for method in self.methods:
            texts = [cells.get((method, env), MISSING) + self.marks.get((method, env), "") for env in columns]
            rows.append([method, *texts])
        if len(columns) > max(_MOST_COLUMNS, len(self.methods)):
            rows = [list(column) for column in zip(*rows, strict=True)]
            rows[0][0] = "Environment"
        return rows, self._caption(is_pooled)

    def _caption(self, is_pooled: bool) -> str:
        comparison = self.comparison
        seeds = [len(group.seeds) for group in comparison.groups]
        fewest = f"{min(seeds)} to " if min(seeds) < max(seeds) else ""
        caption = f"The mean {comparison.quantity} over {fewest}{counted(max(seeds), 'seed')}"
        caption += ", ± the half-width of Student's 95% interval." if max(seeds) > 1 else "."
        if comparison.objective.goal == "min":
            caption += " Lower is better."
        if any(group.breaks_constraint for group in comparison.groups):
            caption += " * breaks a constraint."
        if is_pooled:
            caption += " All is the interquartile mean of normalised scores, where higher is better,"
            caption += " with its 95% bootstrap interval. On each environment 1 is the best seed,"
            caption += " and 0 random play, or the worst seed where that was not measured or not beaten."
        if self.marks:
            caption += f" {UP} is better and {DOWN} worse than {self.methods[0]},"
            caption += " by permutation tests with Holm's correction at 5%."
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
        if path.stem in ("table", "curves") or paper.comparison.shared:
            write_output(path, paper.file(path.suffix[1:], path.stem))
        else:
            path.unlink(missing_ok=True)
    return home


def _scores(groups: Sequence[Group]) -> Cells:
    """Returns the scores on one environment, all to the decimals that its largest number needs."""
    intervals = [mean_interval(group.scores) for group in groups]
    largest = max(max(abs(mean), 0 if low is None else mean - low) for mean, low, _ in intervals)
    decimals = 0 if largest >= 1000 else max(2 - math.floor(math.log10(largest or 1)), 1)
    written = f"{{:z,.{decimals}f}}".format if decimals <= 6 and largest < 1e10 else number
    cells: dict[tuple[str, str | None], str] = {}
    for group, (mean, low, _) in zip(groups, intervals, strict=True):
        text = written(mean) if low is None else f"{written(mean)} ± {written(mean - low)}"
        if text.startswith("-"):
            text = MINUS + text[1:]
        cells[group.method, group.environment] = f"{text} *" if group.breaks_constraint else text
    return cells


def _pooled_score(iqm: Interval) -> str:
    bounds = "" if iqm.low is None else f" [{iqm.low:.2f}, {iqm.high:.2f}]"
    return f"{iqm.mean:.2f}{bounds}".replace("-", MINUS)
