"""The entries of each step's `info` that a session asks for, read into one row of numbers."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
import pydash

from slm_lab.lib.columns import InfoColumn
from slm_lab.lib.errors import RunError
from slm_lab.lib.keys.differences import by_path


class InfoReader:
    def __init__(self, columns: Mapping[str, InfoColumn]) -> None:
        self.columns = dict(columns)
        ends = [0, *accumulate(prod(wanted.column.shape) for wanted in columns.values())]
        self.size, self.places = ends[-1], dict(zip(columns, (slice(*pair) for pair in pairwise(ends)), strict=True))

    def read(self, info: Mapping[str, Any], row: np.ndarray) -> None:
        for name, (column, default) in self.columns.items():
            value = info[name] if name in info else pydash.get(info, name)
            if value is None:
                row[self.places[name]] = self.default_for(name, by_path(dict(info))) if default is None else default
                continue
            numbers = np.asarray(value)
            if numbers.dtype.kind not in "biuf" or numbers.shape != column.shape:
                raise RunError(f"info's {name} should be numbers of shape {column.shape}, not {value!r}"[:200])
            if column.dtype[0] != "f" and not np.array_equal(numbers, numbers.astype(column.dtype)):
                raise RunError(f"info's {name} does not fit the {column.dtype} of its column: {value!r}"[:200])
            row[self.places[name]] = numbers.ravel()

    def read_batch(
        self, name: str, values: np.ndarray, rows: np.ndarray, real: np.ndarray, seen: Iterable[str]
    ) -> None:
        """One column, from values [B, ...] that are NaN where a step did not give it."""
        values, dtype = values.reshape(len(rows), -1), self.columns[name].column.dtype
        if (missing := np.isnan(values).all(1)).any():
            values[missing] = self.default_for(name, seen) if (missing & real).any() else 0
        if dtype[0] != "f" and not np.array_equal(values, values.astype(dtype)):
            raise RunError(f"info's {name} does not fit the {dtype} of its column: {values.ravel()!r}"[:200])
        rows[:, self.places[name]] = values

    def default_for(self, name: str, seen: Iterable[str]) -> float:
        if (default := self.columns[name].default) is None:
            held = ", ".join(seen) or "nothing"
            raise RunError(f"a step's info has no {name}; it has {held}. Give add_info_column a default.")
        return default

    def split(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Views of rows [B, size], by name and in their own shapes."""
        return {
            name: rows[:, place].reshape(len(rows), *self.columns[name].column.shape)
            for name, place in self.places.items()
        }


NO_INFO = InfoReader({})
