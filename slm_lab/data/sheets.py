"""A CSV or Parquet file as chunks of cells, whose rows are numbered as a spreadsheet would number them."""

import csv
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from slm_lab.data.keys import KEY
from slm_lab.lib.errors import SpecError, needs_extra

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
        raise SpecError(KEY, f"{path.name} is a workbook. Save its sheet as CSV.")
    return ParquetSheet(path) if path.suffix.lower() in (".parquet", ".pq") else CsvSheet(path, wanted)


def _records(file: TextIO, separator: str) -> Iterator[list[str]]:
    return csv.reader(iter(file.readline, ""), delimiter=separator, skipinitialspace=True)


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
