"""The table and the figures of a study, or of any runs that are compared."""

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from slm_lab.lib.errors import InputError
from slm_lab.lib.stats import mean_interval
from slm_lab.report.comparison.figures import curves_charts, overall_charts, paper_looks
from slm_lab.report.comparison.groups import Group
from slm_lab.report.comparison.statistics import Comparison
from slm_lab.report.paper.tables import DOWN, MINUS, UP, Table
from slm_lab.report.study.page import study_notes
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.study.verdicts import BETTER, WORSE, judge
from slm_lab.report.words import MISSING, counted, number, one_line, status_word
from slm_lab.report.writing import refuse_to_replace, write_output
from slm_lab.runs.folder import RunFolder

_MOST_PANELS, _MOST_COLUMNS = 60, 5
_FIGURES = ("curves", "scores", "profile")
Cells = Mapping[tuple[str, str | None], str]  # by method and environment, which is None for the column of all


@dataclass(frozen=True)
class Paper:
    comparison: Comparison
    methods: Sequence[str]
    table: Table
    caveats: Sequence[str]

    @classmethod
    def of_comparison(cls, comparison: Comparison) -> Self:
        rows, caption = _table(comparison, "Method", comparison.methods, comparison.environments)
        return cls(
            comparison, comparison.methods, Table(rows, " ".join([caption, *comparison.caveats])), comparison.caveats
        )

    @classmethod
    def of_study(cls, record: StudyRecord) -> Self:
        if record.comparison is None:
            raise InputError(f"no cell of {record.folder.path} has finished, so there is nothing for a paper")
        study, arrows = record.study, {BETTER: f" {UP}", WORSE: f" {DOWN}"}
        marks = {(one.variant, one.env): arrows.get(one.verdict, "") for one in judge(record)}
        states = {key: status_word(cell.status) for key, cell in record.cells.items() if not cell.group}
        rows, caption = _table(record.comparison, "Variant", list(study.variants), list(study.envs), marks, states)
        if len(study.variants) > 1:
            caption += f" {UP} is better and {DOWN} worse than {study.baseline},"
            caption += " by permutation tests with Holm's correction at 5%."
        notes = study_notes(record) + [
            f"{variant} on {env} is left out: {state}." for (variant, env), state in states.items()
        ]
        return cls(record.comparison, list(study.variants), Table(rows, " ".join([caption, *notes])), notes)

    def file(self, kind: str, figure: str = "curves") -> str | bytes:
        """The table as tex or md, or a figure as pdf, svg or png."""
        if kind in ("tex", "md"):
            return self.table.tex() if kind == "tex" else self.table.markdown()
        with warnings.catch_warnings(record=True, action="always") as heard:
            drawn = self._figure(kind, figure)
        if figure == "curves" and kind != "svg" and any("Glyph" in str(one.message) for one in heard):
            logging.getLogger(__name__).warning("The figures' font lacks some letters of a name. An SVG file has them.")
        return drawn

    def _figure(self, kind: str, figure: str) -> bytes:
        from slm_lab.report.drawing import COLUMN, draw

        comparison, looks = self.comparison, paper_looks(self.methods)
        if figure != "curves":
            chart = overall_charts(comparison, looks)[_FIGURES.index(figure) - 1]
            height = 0.6 + 0.28 * min(chart.rows, len(comparison.methods)) if chart.rows else 1.9
            return draw({"": chart.figure}, kind, COLUMN._replace(panel_height=height))
        if (panels := len(comparison.environments)) > _MOST_PANELS:
            raise InputError(
                f"a figure has room for {_MOST_PANELS} environments, and there are {panels}. Compare fewer."
            )
        charts = curves_charts(comparison.groups, comparison.objective, looks)
        sheet = COLUMN if panels < 4 else COLUMN._replace(panel_height=1.35, columns=2)
        return draw({chart.title: chart.figure for chart in charts}, kind, sheet)


def write_paper(folder: RunFolder) -> Path:
    run, home = folder.read_standing(), folder.path / "paper"
    paper = (
        Paper.of_study(StudyRecord(folder, run, run.study)) if run.study else Paper.of_comparison(Comparison([folder]))
    )
    figures = [f"{name}.{kind}" for name in _FIGURES for kind in ("pdf", "svg")]
    paths = [home / name for name in ("table.tex", "table.md", *figures)]
    refuse_to_replace(*paths)
    for caveat in paper.caveats:
        logging.getLogger(__name__).warning(one_line(caveat))
    for path in paths:
        if path.stem in ("table", "curves") or paper.comparison.shared:
            write_output(path, paper.file(path.suffix[1:], path.stem))
        else:
            path.unlink(missing_ok=True)
    return home


def _table(
    comparison: Comparison,
    heading: str,
    methods: Sequence[str],
    environments: Sequence[str],
    marks: Cells | None = None,
    states: Mapping[tuple[str, str], str] | None = None,
) -> Table:
    """`marks` follow the scores, and `states` stand where there is none."""
    cells: dict[tuple[str, str | None], str] = {}
    for name in comparison.environments:
        groups = comparison.on(name)
        cells |= {(group.method, name): text for group, text in zip(groups, _scores(groups), strict=True)}
    columns: dict[str | None, str] = {name: name for name in environments}
    seeds = sorted({len(group.seeds) for group in comparison.groups})
    caption = (
        f"The mean {comparison.quantity} over {f'{seeds[0]} to ' if seeds[1:] else ''}{counted(seeds[-1], 'seed')}"
    )
    caption += ", ± the half-width of Student's 95% interval." if seeds[-1] > 1 else "."
    caption += " Lower is better." if comparison.objective.goal == "min" else ""
    caption += " * breaks a constraint." if any(group.shortfall for group in comparison.groups) else ""
    if comparison.normalised and len(comparison.shared) == len(environments):
        columns[None] = "All"
        caption += " All is the interquartile mean of normalised scores, where higher is better,"
        caption += " with its 95% bootstrap interval. On each environment 1 is the best seed,"
        caption += " and 0 random play, or the worst seed where that was not measured or not beaten."
        for row in comparison.overall:
            mean, low, high = (None if value is None else f"{value:.2f}".replace("-", MINUS) for value in row.iqm)
            cells[row.method, None] = f"{mean} [{low}, {high}]" if low else f"{mean}"

    def cell(method: str, place: str | None) -> str:
        if (method, place) not in cells:
            return (states or {}).get((method, place or ""), MISSING)
        return cells[method, place] + (marks or {}).get((method, place), "")

    rows = [
        [heading, *columns.values()],
        *([method, *(cell(method, place) for place in columns)] for method in methods),
    ]
    if len(columns) > max(_MOST_COLUMNS, len(methods)):
        rows = [["Environment", *methods], *map(list, list(zip(*rows, strict=True))[1:])]
    return Table(rows, caption)


def _scores(groups: Sequence[Group]) -> list[str]:
    """One environment's, all to the decimals that its largest figure needs."""
    found = [mean_interval(group.scores) for group in groups]
    largest = max(max(abs(one.mean), one.mean - (one.mean if one.low is None else one.low)) for one in found)
    decimals = 0 if largest >= 1000 else max(2 - math.floor(math.log10(largest or 1)), 1)
    written = f"{{:z,.{decimals}f}}".format if decimals <= 6 and largest < 1e10 else number
    texts = [written(mean) + ("" if low is None else f" ± {written(mean - low)}") for mean, low, _ in found]
    texts = [MINUS + text[1:] if text.startswith("-") else text for text in texts]
    return [text + (" *" if group.shortfall else "") for text, group in zip(texts, groups, strict=True)]
