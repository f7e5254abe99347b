"""Where the observations that only critics see lie in a frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from slm_lab.lib.spaces import ObsSpace

Entry = int | str  # of `agent.privileged_obs`: a position, or a dotted name


@dataclass(frozen=True)
class Privileged:
    leaves: frozenset[int] = frozenset()  # whole ones, by their order in the space
    positions: frozenset[int] = frozenset()  # single numbers, by their place in a frame

    def __bool__(self) -> bool:
        return bool(self.leaves or self.positions)

    @classmethod
    def of(cls, space: ObsSpace, entries: Iterable[Entry]) -> Self:
        """Finds entries in a space, and leaves out those that it lacks, which may be another agent's."""
        parts = parts_of(space)
        leaves: set[int] = set()
        positions = set()
        for entry in entries:
            if entry in parts:
                leaves.update(parts[str(entry)])
            else:
                positions.add(position_of(space, entry))
        return cls(frozenset(leaves), frozenset(position for position in positions if position is not None))

    def mask(self, space: ObsSpace) -> np.ndarray:
        """Returns whether each number of a frame is privileged."""
        whole = [index in self.leaves for index in range(len(space.leaves))]
        mask = np.repeat(whole, [leaf.size for leaf in space.leaves])
        mask[list(self.positions)] = True
        return mask

    def reaches(self, space: ObsSpace, part: str) -> bool:
        """Returns whether any number of a part is privileged."""
        return bool(self and (self.mask(space) & self.of(space, [part]).mask(space)).any())


NOTHING = Privileged()


def dotted(path: Iterable[object]) -> str:
    return ".".join(map(str, path))


def parts_of(space: ObsSpace) -> dict[str, list[int]]:
    """Returns the leaves in each part of a Dict or Tuple observation, by the part's dotted name."""
    parts: dict[str, list[int]] = {}
    for index, leaf in enumerate(space.leaves):
        for depth in range(1, len(leaf.path) + 1):
            parts.setdefault(dotted(leaf.path[:depth]), []).append(index)
    return parts


def position_of(space: ObsSpace, entry: Entry) -> int | None:
    """Returns the place in a frame of a position, such as 3 or `joints.3`. Images and text have no positions."""
    name, _, number = str(entry).rpartition(".")
    if not number.isdecimal() or len(number) > 20:
        return None
    start = 0
    for leaf in space.leaves:
        if dotted(leaf.path) == name and int(number) < leaf.size and not (leaf.layout or leaf.text):
            return start + int(number)
        start += leaf.size
    return None
