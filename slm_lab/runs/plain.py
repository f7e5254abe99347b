"""Packs many small nested values into one array of bytes, which a checkpoint stores without walking it."""

import io
import pickle
from typing import Any

import numpy as np


def _array(data: bytes, dtype: str, shape: tuple[int, ...] | None) -> Any:
    flat = np.frombuffer(data, dtype).copy()
    return flat[0] if shape is None else flat.reshape(shape)


class _Writer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            shape = value.shape if isinstance(value, np.ndarray) else None
            return _array, (value.tobytes(), value.dtype.str, shape)
        if value is _array:
            return NotImplemented
        raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}")


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Allows `_array` alone, so that loading imports nothing and can call nothing else."""
        if name != "_array":
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return _array


def to_bytes(nest: Any) -> np.ndarray:
    """Returns nested containers of numbers, text and NumPy arrays as one array of bytes."""
    file = io.BytesIO()
    _Writer(file, protocol=5).dump(nest)
    return np.frombuffer(file.getvalue(), np.uint8)


def from_bytes(data: np.ndarray) -> Any:
    """Returns the value that `to_bytes` packed."""
    return _Reader(io.BytesIO(data.tobytes())).load()
