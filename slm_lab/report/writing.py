"""Writing what is made from runs. Outside a run's own names, only a file that the lab wrote is replaced."""

import mmap
import re
from pathlib import Path
from typing import Any

import pandas as pd

from slm_lab.lib.errors import InputError
from slm_lab.runs.files import replacing, write_text

MARK = "Written by slm-lab, which may replace it"
_MARKS = (MARK, " · slm-lab</title>")  # pages of earlier releases have only their title
_HEADINGS = re.compile(b"method,environment,seeds,frames,mean,iqm,")  # a CSV file has no room for another mark
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_output(path: Path, contents: str | bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            write_text(path, contents)
        else:
            with replacing(path) as file:
                file.write(contents)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def csv_text(table: pd.DataFrame) -> str:
    """Returns CSV in which any cell or heading that a spreadsheet would run as a formula starts with an apostrophe."""
    safe = table.astype(object).map(as_text).rename(columns=as_text)
    # With both characters ending a line, a cell that holds either is quoted, and cannot start a row of its own.
    return str(safe.to_csv(index=False, lineterminator="\r\n"))


def as_text(cell: Any) -> Any:
    """Returns a cell that no spreadsheet runs as a formula, and that pandas can hold with pyarrow too."""
    if isinstance(cell, str):
        cell = cell.encode(errors="backslashreplace").decode()
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def may_replace(path: Path, headings: re.Pattern[bytes] = _HEADINGS) -> bool:
    """Tells whether a path is free, or holds a file of the lab's. A table is known by its `headings`."""
    if not path.is_file():
        return not path.exists()
    if path.stat().st_size == 0:
        return True
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return bool(headings.match(contents.readline())) or any(contents.find(mark.encode(), 0) >= 0 for mark in _MARKS)


def refuse_to_replace(*paths: Path, headings: re.Pattern[bytes] = _HEADINGS) -> None:
    for path in paths:
        if not may_replace(path, headings):
            cause = f"{path} exists and was not written by slm-lab as this kind of file, so it is not replaced"
            raise InputError(f"{cause}. Move it, or choose another path.")
