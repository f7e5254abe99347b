"""Prioritised replay (Schaul et al. 2016)."""

from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from slm_lab.lib.batch import Batch
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.memory.base import Layout, Needs
from slm_lab.memory.replay import Replay, ReplayKeys
from slm_lab.memory.ring import ring_size
from slm_lab.memory.sum_tree import SumTree

_WORST_STEP_SHARE = 0.9  # of a window's error; its mean is the rest (Kapturowski et al. 2019)
_TREE_BYTES = 9  # for each slot: a float64, and its share of the sums above it


class PrioritizedKeys(ReplayKeys, frozen=True):
    alpha: NonNegativeFloat = Field(0.6, description="Priority is (|error| + epsilon) to this power; 0 is uniform.")
    epsilon: PositiveFloat = Field(1e-4, description="Keeps every priority above zero.")
    beta_spec: Schedule = Field(
        Schedule(start_val=0.4), description="The power of the importance weights. Default: 0.4, rising to 1."
    )

    @classmethod
    def defaults(cls, max_frame: int) -> dict[str, Any]:
        return super().defaults(max_frame) | {"beta_spec": {"name": "linear_decay", "start_val": 0.4, "end_val": 1.0}}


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
