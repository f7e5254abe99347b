"""`slm-lab compare`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from slm_lab.cli.listing import as_table
from slm_lab.lib.errors import InputError
from slm_lab.lib.runs.folder import RunFolder, find_run
from slm_lab.report.comparison.page import comparison_page
from slm_lab.report.comparison.statistics import Comparison, Row
from slm_lab.report.page import write_output
from slm_lab.report.spreadsheet import csv_text
from slm_lab.report.words import MISSING, number

_HEADINGS = ("METHOD", "ENVIRONMENT", "SEEDS", "MEAN", "IQM", "95% INTERVAL")


def compare_runs(paths: Sequence[str], out: Path) -> None:
    folders, page = [find_run(path) for path in paths], out.expanduser()
    _check_destination(page, folders)
    comparison = Comparison(folders)
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {page.parent}: {error.strerror}") from error
    write_output(page, comparison_page(comparison))
    write_output(table := page.with_suffix(".csv"), csv_text(comparison.table))
    for note in comparison.notes:
        print(_printable(note), file=sys.stderr)
    print(as_table([_HEADINGS, *map(_cells, comparison.rows)]))
    print(f"\n{_printable(comparison.outcome)}\nPage: {page}\nTable: {table}")


def _check_destination(page: Path, folders: Sequence[RunFolder]) -> None:
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out should name a file that ends in .html, not {page}")
    for folder in folders:
        if page.parent.resolve().is_relative_to(folder.path):
            raise InputError(f"{page} is inside the run folder {folder.path}. Choose another place with --out.")


def _cells(row: Row) -> list[str]:
    iqm, low, high = row.iqm
    interval = MISSING if low is None else f"{number(low)} to {number(high)}"
    return [
        _printable(row.method),
        _printable(row.environment),
        str(row.seeds),
        number(row.mean),
        number(iqm),
        interval,
    ]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
