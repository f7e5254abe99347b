"""Comparing run folders, and writing the page and its table."""

import os
from collections.abc import Sequence
from pathlib import Path

from slm_lab.lib.errors import InputError
from slm_lab.lib.runs.folder import RunFolder, find_run
from slm_lab.report.comparison.page import comparison_page
from slm_lab.report.comparison.statistics import Comparison
from slm_lab.report.page import write_output
from slm_lab.report.spreadsheet import csv_text

Folder = str | os.PathLike[str]


def compare(*runs: Folder | Sequence[Folder], out: Folder | None = None) -> Comparison:
    """Has the `outcome` in a sentence, a `table` and `notes`. With `out`, it writes the page and a CSV file."""
    folders = [
        find_run(os.fspath(one)) for run in runs for one in ([run] if isinstance(run, str | os.PathLike) else run)
    ]
    if out is None:
        return Comparison(folders)
    _check_destination(page := Path(out).expanduser(), folders)
    comparison = Comparison(folders)
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {page.parent}: {error.strerror}") from error
    write_output(page, comparison_page(comparison))
    write_output(page.with_suffix(".csv"), csv_text(comparison.table))
    return comparison


def _check_destination(page: Path, folders: Sequence[RunFolder]) -> None:
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out should name a file that ends in .html, not {page}")
    for folder in folders:
        if page.parent.resolve().is_relative_to(folder.path):
            raise InputError(f"{page} is inside the run folder {folder.path}. Choose another place with --out.")
