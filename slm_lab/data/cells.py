"""Parses the numbers in a table, with either decimal mark. An ambiguous cell is an error."""

import math
import re
from typing import NamedTuple

import numpy as np

from slm_lab.data.keys import KEY
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import as_flag

_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([.,'\u2019\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d*))?")
_OTHER = {".": ",", ",": "."}
# For each mark, a line such as 1,234, in which it may part thousands or decimals.
_DOUBTFUL = {mark: rf"[^\S\n]*[-+\u2212]?[1-9]\d{{0,2}}[{mark}]\d{{3}}[^\S\n]*$" for mark in _OTHER}


class Cell(NamedTuple):
    file: str
    row: int
    column: str

    def fault(self, cause: str) -> SpecError:
        return SpecError(KEY, f"in row {self.row} of {self.file}, column '{self.column}' {cause}")


def number_in(text: str) -> float:
    """Returns the number in a cell, or NaN. A lone point or comma is taken for the decimal mark."""
    text = text.strip().replace("\u2212", "-")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        grouped = _GROUPED.fullmatch(text)
    return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}") if grouped else math.nan


class NumberReader:
    """Reads the numbers of one file, and notes what they show about its decimal mark."""

    def __init__(self, file: str, separator: str) -> None:
        self.file = file
        self._usual_mark = "." if separator == "," else None
        self._doubtful: dict[str, tuple[Cell, str]] = {}  # the first such cell for each mark, and its text
        self._decimal: dict[str, tuple[Cell, str]] = {}  # and the first that shows it to be the decimal mark

    def read(self, cells: np.ndarray, rows: np.ndarray, column: str) -> np.ndarray:
        """Returns finite numbers. Words such as TRUE and no are 1 and 0."""
        values = self._parsed(cells.tolist(), rows, column) if cells.dtype == object else cells
        for index in np.flatnonzero(~np.isfinite(values)):
            text = str(cells[index]).strip()
            flag = as_flag(text)
            if flag is None:
                cause = f"holds {text[:40]!r}, which is not a number" if text else "is empty"
                raise Cell(self.file, rows[index], column).fault(cause)
            values[index] = flag
        return values

    def refuse_doubt(self) -> None:
        """Refuses a cell such as 1,234, unless the file's other numbers all have that decimal mark."""
        for mark, (cell, text) in self._doubtful.items():
            other = self._decimal.get(_OTHER[mark])
            if other is None and (mark in self._decimal or mark == self._usual_mark):
                continue
            cause = f"holds {text!r}, which may be {text.replace(mark, '')} or {text.replace(mark, '.')}0"
            if other:
                cause += f", since '{other[0].column}' in row {other[0].row} is written {other[1]!r}"
            hint = "Save the table with one decimal mark, no thousands separators, and four decimals in some cell."
            raise cell.fault(f"{cause}. {hint}")

    def _parsed(self, cells: list[str], rows: np.ndarray, column: str) -> np.ndarray:
        lines = "\n".join(cells)
        if lines.count("\n") >= len(cells):
            lines = "\n".join(cell.replace("\n", " ") for cell in cells)
        for mark, other in _OTHER.items():
            signs = [
                (self._doubtful, mark, f"^{_DOUBTFUL[mark]}"),
                (self._decimal, mark, rf"^(?!{_DOUBTFUL[mark]})[^{mark}\n]*[{mark}][^.,\n]*$"),
                (self._decimal, other, rf"[{mark}]\d{{3}}[{mark}]"),
            ]
            for seen, shown, pattern in signs:
                match = mark in lines and shown not in seen and re.search(pattern, lines, re.MULTILINE)
                if match:
                    index = lines.count("\n", 0, match.start())
                    seen[shown] = Cell(self.file, rows[index], column), cells[index].strip()
        try:
            return np.array(lines.replace(",", ".").split("\n"), float)
        except ValueError:
            return np.array([number_in(cell) for cell in cells])
