"""How a ring's arrays appear in a state dict, so that a checkpoint can write only what is new in them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class RingRows:
    """The arrays of a ring buffer. Row i is at i % size, and rows before `settled` stay fixed until overwritten."""

    fields: Mapping[str, np.ndarray]
    settled: int
    end: int

    @property
    def size(self) -> int:
        return len(next(iter(self.fields.values())))

    def read_into(self, fields: Mapping[str, np.ndarray]) -> None:
        """Copies the rows into another ring's arrays. Rows that come from a checkpoint have the same method."""
        for name, field in self.fields.items():
            fields[name][: self.end] = field[: self.end]


def stretches(fields: Mapping[str, np.ndarray], start: int, end: int) -> Iterator[memoryview]:
    """Yields the bytes of rows `start` to `end`, array by array. Nothing is copied."""
    for field in fields.values():
        first = start % len(field)
        last = first + end - start
        for part in (field[first:last], field[: max(last - len(field), 0)]):
            if part.size:
                yield part.reshape(-1).view(np.uint8).data
