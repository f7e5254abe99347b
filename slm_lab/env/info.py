"""The entries of each step's `info` that a session asks for, read into one row of numbers."""

from collections.abc import Mapping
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
            if value is None and default is None:
                seen = ", ".join(by_path(dict(info))) or "nothing"
                raise RunError(f"a step's info has no {name}; it has {seen}. Give add_info_column a default.")
            if value is None:
                row[self.places[name]] = default
                continue
            numbers = np.asarray(value)
            if numbers.dtype.kind not in "biuf" or numbers.shape != column.shape:
                raise RunError(f"info's {name} should be numbers of shape {column.shape}, not {value!r}"[:200])
            if column.dtype[0] != "f" and not np.array_equal(numbers, numbers.astype(column.dtype)):
                raise RunError(f"info's {name} does not fit the {column.dtype} of its column: {value!r}"[:200])
            row[self.places[name]] = numbers.ravel()

    def split(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Views of rows [B, size], by name and in their own shapes."""
        return {
            name: rows[:, place].reshape(len(rows), *self.columns[name].column.shape)
            for name, place in self.places.items()
        }


NO_INFO = InfoReader({})
