"""Tables as CSV that is safe to open in a spreadsheet."""

import re
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def csv_text(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, in headings too."""
    safe = table.astype(object).map(_as_text).rename(columns=_as_text)
    # With both characters ending a line, a cell that holds either is quoted, and cannot start a row of its own.
    return str(safe.to_csv(index=False, lineterminator="\r\n")).encode(errors="replace").decode()


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
