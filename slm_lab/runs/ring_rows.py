"""How a ring's arrays appear in a state dict, so that a checkpoint can write only what is new in them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class RingRows:
    """Row number i of each array is at i % its length. Rows before `settled` never change until overwritten."""

    fields: Mapping[str, np.ndarray]
    settled: int
    end: int

    @property
    def size(self) -> int:
        return len(next(iter(self.fields.values())))

    def read_into(self, fields: Mapping[str, np.ndarray]) -> None:
        """For a state dict that is loaded as it is. One from a checkpoint has its own form of this."""
        for name, field in self.fields.items():
            fields[name][: self.end] = field[: self.end]


def stretches(fields: Mapping[str, np.ndarray], start: int, end: int) -> Iterator[memoryview]:
    """The bytes of rows `start` to `end`, array by array, without a copy."""
    for field in fields.values():
        first, last = start % len(field), start % len(field) + end - start
        for part in (field[first:last], field[: max(last - len(field), 0)]):
            if part.size:
                yield part.reshape(-1).view(np.uint8).data
