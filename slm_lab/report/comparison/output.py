"""Comparing run folders, and writing the comparison as a page, a table or a figure."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from slm_lab.lib.errors import InputError
from slm_lab.report.comparison.page import comparison_page
from slm_lab.report.comparison.statistics import Comparison
from slm_lab.report.paper.files import Paper
from slm_lab.report.spreadsheet import csv_text
from slm_lab.report.words import either
from slm_lab.report.writing import may_replace, refuse_to_replace, write_output
from slm_lab.runs.folder import RunFolder, find_run

Folder = str | os.PathLike[str]
PAGES = (".html", ".htm")
_KINDS = (".html", ".tex", ".md", ".csv", ".pdf", ".svg", ".png")


def compare(*runs: Folder | Sequence[Folder], out: Folder | None = None) -> Comparison:
    """Has the `outcome` in a sentence, a `table` and `notes`. `out` is a page, a table or a figure to write."""
    folders = [
        find_run(os.fspath(one)) for run in runs for one in ([run] if isinstance(run, str | os.PathLike) else run)
    ]
    if out is None:
        return Comparison(folders)
    _check_destination(path := Path(out).expanduser(), folders)
    comparison, kind = Comparison(folders), path.suffix.lower()
    if kind == ".csv":
        write_output(path, csv_text(comparison.table))
    elif kind in PAGES:
        write_output(path, comparison_page(comparison))
        if may_replace(table := path.with_suffix(".csv")):
            write_output(table, csv_text(comparison.table))
        else:
            logging.getLogger(__name__).warning("%s was not written by slm-lab, so no table was written there.", table)
    else:
        write_output(path, Paper.of_comparison(comparison).file(kind[1:]))
    return comparison


def _check_destination(path: Path, folders: Sequence[RunFolder]) -> None:
    if path.suffix.lower() not in (*PAGES, *_KINDS):
        raise InputError(f"--out should name a file that ends in {either(_KINDS)}, not {path}")
    for folder in folders:
        if path.parent.resolve().is_relative_to(folder.path):
            raise InputError(f"{path} is inside the run folder {folder.path}. Choose another place with --out.")
    refuse_to_replace(path)
