"""A CSV or Parquet file as chunks of cells, whose rows are numbered as a spreadsheet would number them."""

import csv
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from slm_lab.data.cells import number_in
from slm_lab.data.keys import KEY
from slm_lab.lib.errors import SpecError, needs_extra
from slm_lab.lib.keys import as_flag

Chunk = tuple[np.ndarray, list[np.ndarray]]  # the rows' numbers, and the cells of each column: floats, or strings
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # rows
_CHUNK_CELLS = 4_000  # as strings, each takes some twenty times the room of its number


def folded(name: str) -> str:
    """Returns a column's name without its letter case, and without what parts its words."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


class CsvSheet:
    """The header is the first row, by any separator, that has the most of the `wanted` names."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        names = set(map(folded, wanted))
        best = (-1, 0)
        self.header: list[str] = []
        self.header_row = 0
        self.separator = ","
        for separator in _SEPARATORS:
            with self._open() as file:
                for row, cells in enumerate(islice(_records(file, separator), _HEADER_WITHIN), 1):
                    found = len(names.intersection(map(folded, cells)))
                    fit = (found, 0 if found else len(cells))
                    if fit > best:
                        best = fit
                        self.header = [cell.strip() for cell in cells]
                        self.header_row = row
                        self.separator = separator

    def most_rows(self) -> int:
        """Counts the lines after the header, of which some may be empty."""
        with self.path.open("rb") as file:
            blocks = iter(partial(file.read, 2**16), b"")
            ends = sum(block.count(b"\n") + block.count(b"\r") - block.count(b"\r\n") for block in blocks)
        return ends + 1 - self.header_row

    def chunks(self, positions: Sequence[int], labels: Sequence[int]) -> Iterator[Chunk]:
        """Yields the columns at `positions`, without the empty rows. Every cell is a string."""
        import pandas as pd

        width = len(self.header)
        last = max(positions)
        if last < width - 1:  # or else a shift would fill the spare column
            self._refuse_shifts(last, last in labels)
        with self._open() as file:
            list(islice(_records(file, self.separator), self.header_row))
            frames = pd.read_csv(
                file,
                sep=self.separator,
                names=range(width + 1),  # a cell in the spare column shows that a row is too long
                index_col=False,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=max(_CHUNK_CELLS // width, 100),
            )
            try:
                for frame in _quietly(frames):
                    rows = frame.index.to_numpy() + self.header_row + 1
                    cells = frame.to_numpy()
                    if any(cells[:, width]):
                        raise self._too_long(rows[cells[:, width].astype(bool)][0])
                    is_kept = np.array([any(map(str.strip, row)) for row in cells.tolist()], bool)
                    yield rows[is_kept], [cells[is_kept, position] for position in positions]
            except pd.errors.ParserError as error:
                line = re.search(r"fields in line (\d+)", str(error))
                if line:
                    raise self._too_long(int(line[1]) + self.header_row) from None
                raise

    def _refuse_shifts(self, last: int, is_label: bool) -> None:
        """Refuses a row with more cells than another, if a later cell of it could belong to the `last` named column.

        pandas fills short rows with empty cells, so it cannot show a stray separator before an empty last column.
        """
        width = len(self.header)
        counts: Counter[int] = Counter()  # of the rows with each number of cells
        first_rows = {width: self.header_row}
        suspects: dict[int, int] = {}  # the first of those that may be shifted
        with self._open() as file:
            records = islice(_records(file, self.separator), self.header_row, None)
            for row, cells in enumerate(records, self.header_row + 1):
                size = len(cells)
                if size <= last or not any(map(str.strip, cells)):
                    continue
                counts[size] += 1
                first_rows.setdefault(size, row)
                if size not in suspects and any(_could_be_read(cell, is_label) for cell in cells[last + 1 :]):
                    suspects[size] = row
        fewest = min(first_rows)
        for size, row in suspects.items():
            if size > width:
                raise self._too_long(row)
        for size, row in suspects.items():
            if size > fewest:
                pair = [(row, size), (first_rows[fewest], fewest)]
                (odd_row, odd_size), (usual_row, usual_size) = sorted(pair, key=lambda each: counts[each[1]])
                cause = f"row {odd_row} of {self.path.name} has {odd_size} cells, and row {usual_row} has {usual_size}"
                hint = f"Look for a stray or missing {self.separator!r}, and give every row {width} cells."
                raise SpecError(KEY, f"{cause}, so some may be in the wrong column. {hint}")

    def _open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", newline="")

    def _too_long(self, row: int) -> SpecError:
        hint = f"A cell with {self.separator!r} in it needs quotes."
        return SpecError(KEY, f"row {row} of {self.path.name} has more cells than its header. {hint}")


class ParquetSheet:
    separator = ","  # as in such a CSV file, a point in text is a decimal point

    def __init__(self, path: Path) -> None:
        if not find_spec("pyarrow"):
            raise SpecError(KEY, f"a Parquet file {needs_extra('parquet')}")
        from pyarrow import parquet

        self.file = parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False)
        self.header: list[str] = self.file.schema_arrow.names

    def most_rows(self) -> int:
        return int(self.file.metadata.num_rows)

    def chunks(self, positions: Sequence[int], labels: Sequence[int]) -> Iterator[Chunk]:
        """Yields the columns at `positions`, without the empty rows. Those at `labels` are strings."""
        import pyarrow

        names = [self.header[position] for position in positions]
        start = 2
        for batch in self.file.iter_batches(max(_CHUNK_CELLS // len(names), 1000), columns=names, use_threads=False):
            frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True).dropna(how="all")
            columns = [_cells(frame[self.header[position]], position in labels) for position in positions]
            yield frame.index.to_numpy() + start, columns
            start += len(batch)
        pyarrow.default_memory_pool().release_unused()


def open_sheet(path: Path, wanted: Sequence[str]) -> CsvSheet | ParquetSheet:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise SpecError(KEY, f"{path.name} is a spreadsheet workbook. Save the sheet as a CSV file.")
    return ParquetSheet(path) if path.suffix.lower() in (".parquet", ".pq") else CsvSheet(path, wanted)


def _records(file: TextIO, separator: str) -> Iterator[list[str]]:
    return csv.reader(iter(file.readline, ""), delimiter=separator, skipinitialspace=True)


def _could_be_read(cell: str, is_label: bool) -> bool:
    text = cell.strip()
    return bool(text) and (is_label or math.isfinite(number_in(text)) or as_flag(text) is not None)


def _quietly(frames: Iterator[Any]) -> Iterator[Any]:
    """Yields pandas' frames without its warning of a row that is too long, which is refused with its number."""
    while True:
        with warnings.catch_warnings(action="ignore"):
            frame = next(frames, None)
        if frame is None:
            return
        yield frame


def _cells(column: Any, is_label: bool) -> np.ndarray:
    if column.dtype.kind in "biuf" and not is_label:
        return np.asarray(column, float)
    return np.where(column.isna(), "", np.array([str(cell) for cell in column.to_numpy()], object))
