"""A memory of your own."""

import numpy as np
from pydantic import Field

from slm_lab.extend import Replay, ReplayKeys


class RecentReplay(Replay):
    """Favours recent experience: each transition in a batch is the newest of several drawn uniformly."""

    class Keys(ReplayKeys, frozen=True):
        candidates: int = Field(2, ge=1, description="Draws for each transition; 1 is plain replay.")

    def draw(self, count):
        uniform = super().draw
        return np.max([uniform(count) for _ in range(self.keys.candidates)], axis=0)
