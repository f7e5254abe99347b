"""Sampling in proportion to weights that keep changing, a whole batch at a time."""

from itertools import pairwise

import numpy as np

from slm_lab.lib.arithmetic import ceil_div

_FAN = 32  # wide, since a level costs a few NumPy calls whatever its width


class SumTree:
    def __init__(self, size: int) -> None:
        self.levels: list[np.ndarray] = []  # leaves first; each is [parents, _FAN]
        while not self.levels or size > _FAN:  # the top level is searched as one row
            size = ceil_div(size, _FAN)
            self.levels.append(np.zeros((size, _FAN)))
        self.leaves = self.levels[0].reshape(-1)

    def set(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        """Sets the weights of some leaves. Sums are made afresh, so rounding errors do not build up."""
        self.leaves[indices] = weights
        for below, level in pairwise(self.levels):
            indices = indices // _FAN
            level.reshape(-1)[indices] = below.take(indices, 0).sum(-1)

    def find(self, shares: np.ndarray) -> np.ndarray:
        """Returns the leaf at each share, in [0, 1), of the way through the total. None has weight zero."""
        rows = np.arange(len(shares))
        ends = self.levels[-1].cumsum()
        remaining = np.minimum(shares * ends[-1], np.nextafter(ends[-1], 0))
        nodes = ends.searchsorted(remaining, side="right")
        remaining -= np.where(nodes > 0, ends[nodes - 1], 0)
        for level in reversed(self.levels[:-1]):
            ends = level.take(nodes, 0).cumsum(-1)
            remaining = np.minimum(remaining, np.nextafter(ends[:, -1], 0))
            children = (ends > remaining[:, None]).argmax(-1)
            remaining -= np.where(children > 0, ends[rows, children - 1], 0)
            nodes = nodes * _FAN + children
        return nodes

    def load(self, leaves: np.ndarray) -> None:
        self.leaves[: len(leaves)] = leaves
        for below, level in pairwise(self.levels):
            level.reshape(-1)[: len(below)] = below.sum(-1)
