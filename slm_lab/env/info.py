"""The entries of each step's `info` that a session asks for, read into one row of numbers."""

from collections.abc import Iterable, Mapping
from math import isfinite, prod
from typing import Any

import numpy as np
import pydash

from slm_lab.env.metrics import read_metric
from slm_lab.lib.columns import InfoColumn
from slm_lab.lib.errors import RunError
from slm_lab.lib.keys.differences import by_path


class InfoReader:
    def __init__(self, columns: Mapping[str, InfoColumn]) -> None:
        self.columns = dict(columns)
        self.size = 0
        self.places = {}
        for name, (column, *_) in columns.items():
            self.places[name] = slice(self.size, self.size + prod(column.shape))
            self.size += prod(column.shape)

    def read(self, info: Mapping[str, Any], row: np.ndarray) -> None:
        for name, (column, default, metric_path) in self.columns.items():
            if metric_path:
                number = read_metric(info, metric_path)
                row[self.places[name]] = number if isfinite(number) else default
                continue
            value = info[name] if name in info else pydash.get(info, name)
            if value is None:
                row[self.places[name]] = self.default_for(name, by_path(dict(info))) if default is None else default
                continue
            numbers = np.asarray(value)
            fits = numbers.shape == column.shape or (numbers.size == 1 and not column.shape)
            if numbers.dtype.kind not in "biuf" or not fits:
                raise RunError(f"info['{name}'] should be numbers of shape {column.shape}, not {value!r}"[:200])
            if column.dtype[0] != "f" and not np.array_equal(numbers, numbers.astype(column.dtype)):
                raise RunError(f"info['{name}'] does not fit its column's dtype, {column.dtype}: {value!r}"[:200])
            row[self.places[name]] = numbers.ravel()

    def read_batch(self, name: str, values: Any, rows: np.ndarray, is_real: np.ndarray, seen: Iterable[str]) -> None:
        """Writes one column into `rows`, from values [B, ...] that are NaN where a step did not give it."""
        values = values.reshape(len(rows), -1)
        is_missing = (~np.isfinite(values) if self.columns[name].metric_path else np.isnan(values)).all(1)
        if is_missing.any():
            values[is_missing] = self.default_for(name, seen) if (is_missing & is_real).any() else 0
        dtype = self.columns[name].column.dtype
        if dtype[0] != "f" and not np.array_equal(values, values.astype(dtype)):
            raise RunError(f"info['{name}'] does not fit its column's dtype, {dtype}: {values.ravel()!r}"[:200])
        rows[:, self.places[name]] = values

    def default_for(self, name: str, seen: Iterable[str]) -> float:
        default = self.columns[name].default
        if default is None:
            held = ", ".join(seen) or "nothing"
            raise RunError(f"a step's info has no {name}; it has {held}. Give add_info_column a default.")
        return default

    def split(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Returns views of rows [B, size], by name and in their own shapes."""
        return {
            name: rows[:, place].reshape(len(rows), *self.columns[name].column.shape)
            for name, place in self.places.items()
        }


NO_INFO = InfoReader({})
