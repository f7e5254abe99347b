"""Writing a comparison as a page, a table or a figure."""

import os
from collections.abc import Sequence
from pathlib import Path

from slm_lab.lib.errors import InputError
from slm_lab.lib.keys.differences import by_path
from slm_lab.lib.notices import notify
from slm_lab.report.comparison.comparison import Comparison
from slm_lab.report.comparison.figures import curves_charts, gap_charts, page_looks, profile_charts, score_charts
from slm_lab.report.comparison.methods import differing
from slm_lab.report.comparison.wording import episode_words
from slm_lab.report.page import render
from slm_lab.report.paper.files import Paper
from slm_lab.report.words import MISSING, as_written, or_list
from slm_lab.report.writing import csv_text, may_replace, refuse_to_replace, write_output
from slm_lab.runs.folder import RunFolder

PAGES = (".html", ".htm")
_SUFFIXES = (".html", ".tex", ".md", ".csv", ".pdf", ".svg", ".png")


def checked_output(out: str | os.PathLike[str], folders: Sequence[RunFolder]) -> Path:
    """Returns the path of a page, a table or a figure, or refuses to write there."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in (*PAGES, *_SUFFIXES):
        raise InputError(f"--out should name a file that ends in {or_list(_SUFFIXES)}, not {path}")
    for folder in folders:
        if path.parent.resolve().is_relative_to(folder.path):
            raise InputError(f"{path} is inside the run folder {folder.path}. Choose another place with --out.")
    refuse_to_replace(path)
    return path


def write_comparison(comparison: Comparison, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        write_output(path, csv_text(comparison.table))
    elif suffix in PAGES:
        write_output(path, _page(comparison))
        table = path.with_suffix(".csv")
        if may_replace(table):
            write_comparison(comparison, table)
        else:
            notify(f"{table} was not written by slm-lab, so no table was written there.")
    else:
        write_output(path, Paper.of_comparison(comparison).file(suffix[1:]))


def _page(comparison: Comparison) -> str:
    looks = page_looks(comparison.methods)
    return render(
        "comparison.html",
        comparison=comparison,
        looks=looks,
        contrasts=comparison.contrasts,
        scores=score_charts(comparison, looks) + profile_charts(comparison, looks),
        gaps=gap_charts(comparison, comparison.contrasts, looks),
        curves=curves_charts(comparison.groups, comparison.subject, looks),
        episodes=episode_words(comparison),
        differences=_differences(comparison),
    )


def _differences(comparison: Comparison) -> dict[str, list[str]]:
    """Returns each group's value, for each key on which the specs differ."""
    specs = [by_path(group.trial.spec) for group in comparison.groups]
    ignored = ("name", "agent.name", "env.name", "meta.random_seed", "meta.max_trial")
    paths = [path for path in differing(specs) if path not in ignored and not path.startswith("meta.search_")]
    paths.sort(key=lambda path: not all(path in spec for spec in specs))  # keys that only some specs have come last
    return {path: [as_written(spec.get(path, MISSING)) for spec in specs] for path in paths}
