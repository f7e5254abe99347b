"""Prioritised replay (Schaul et al. 2016)."""

from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.memory.base import Layout, Needs
from slm_lab.memory.replay import Replay, ReplayKeys
from slm_lab.memory.ring import ring_size

_WORST_STEP_SHARE = 0.9  # of a window's error; its mean is the rest (Kapturowski et al. 2019)
_FAN = 32  # of the tree: wide, since a level costs a few NumPy calls whatever its width
_TREE_BYTES = 9  # for each slot: a float64, and its share of the sums above it


class PrioritizedKeys(ReplayKeys, frozen=True):
    alpha: NonNegativeFloat = Field(
        0.6,
        description="The priority exponent: a priority is (|error| + epsilon) to this power. 0 gives uniform sampling.",
    )
    epsilon: PositiveFloat = Field(
        1e-4, description="A small number that is added to each error, so that no priority is zero."
    )
    beta_spec: Schedule = Field(
        Schedule(start_val=0.4),
        description="The exponent of the importance sampling weights. Default: from 0.4 to 1 over the run.",
    )

    @classmethod
    def defaults(cls, max_frame: int) -> dict[str, Any]:
        return super().defaults(max_frame) | {"beta_spec": {"name": "linear_decay", "start_val": 0.4, "end_val": 1.0}}


class SumTree:
    """Samples in proportion to weights that keep changing, a whole batch at a time."""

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


class PrioritizedReplay(Replay):
    """New transitions get the largest priority so far. Weights are divided by the largest in their batch."""

    Keys = PrioritizedKeys

    def __init__(self, keys: PrioritizedKeys, needs: Needs, rng: np.random.Generator) -> None:
        super().__init__(keys, needs, rng)
        self.tree = SumTree(self.ring.size)
        self.largest = 1.0
        self._slots = np.empty(0, np.int64)  # of the last batch's columns
        self._trained = np.empty((0, 0), bool)  # which of its rows were not padding

    @classmethod
    def layout(cls, keys: ReplayKeys, needs: Needs) -> Layout:
        layout = super().layout(keys, needs)
        return layout._replace(nbytes=layout.nbytes + _TREE_BYTES * ring_size(keys.max_size, needs))

    def add(self, rollout: Batch[np.ndarray]) -> bool:
        ring = self.ring
        oldest_before = ring.oldest
        written_before = ring.written
        super().add(rollout)
        dropped = np.arange(oldest_before, min(ring.oldest, written_before))
        if len(dropped):
            self.tree.set(dropped % ring.size, 0.0)
        added = np.arange(max(written_before, ring.oldest), ring.written)
        self.tree.set(added % ring.size, self.largest * self.are_starts(added))
        return True

    def draw(self, count: int) -> np.ndarray:
        slots = self.tree.find(self.rng.random(count))
        oldest = self.ring.oldest
        return oldest + (slots - oldest) % self.ring.size

    def sample(self, frame: int) -> Batch[Tensor]:
        starts = self.choose()
        batch = self.gather(starts)
        self._slots = starts % self.ring.size
        self._trained = batch.weight > 0
        priorities = self.tree.leaves[self._slots]
        weights = (priorities.min() / priorities) ** self.keys.beta_spec(frame)
        return batch._replace(weight=batch.weight * weights.astype(np.float32)).tensors(self.needs.device)

    def feedback(self, errors: Tensor) -> None:
        sizes = np.abs(errors.numpy(force=True), dtype=np.float64) * self._trained
        error = _WORST_STEP_SHARE * sizes.max(0) + (1 - _WORST_STEP_SHARE) * sizes.sum(0) / self._trained.sum(0)
        priorities = (error + self.keys.epsilon) ** self.keys.alpha
        if np.isfinite(priorities).all():  # otherwise the session is about to stop, and says why
            self.tree.set(self._slots, priorities)
            self.largest = max(self.largest, float(priorities.max()))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"priorities": self.tree.leaves[: self.ring.written], "largest": self.largest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.tree.load(state["priorities"])
        self.largest = state["largest"]
