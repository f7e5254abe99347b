"""Gymnasium-Robotics' goal interface, as far as a memory needs to know it."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import ObsSpace

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class GoalPlaces(NamedTuple):
    """Where each goal is in a frame."""

    achieved: slice
    desired: slice

    @classmethod
    def of(cls, space: ObsSpace) -> "GoalPlaces":
        achieved, desired = ([leaf for leaf in space.leaves if leaf.path[:1] == (key,)] for key in (ACHIEVED, DESIRED))
        if not (achieved and desired):
            held = ", ".join(leaf.name for leaf in space.leaves)
            raise SpecError(
                "agent.memory.name",
                f"hindsight needs a Dict observation with {ACHIEVED} and {DESIRED}, and this has {held}",
            )
        if [(leaf.path[1:], leaf.shape) for leaf in achieved] != [(leaf.path[1:], leaf.shape) for leaf in desired]:
            raise SpecError(
                "agent.memory.name",
                f"hindsight puts an {ACHIEVED} in the place of the {DESIRED}, and their shapes differ",
            )
        places = space.places
        return cls(*(slice(places[goal[0].path].start, places[goal[-1].path].stop) for goal in (achieved, desired)))


class GoalReward(Protocol):
    """What steps would have led to under other goals. Goals are flat, [N, G], and each entry of `info` is [N]."""

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, info: Mapping[str, np.ndarray]) -> np.ndarray:
        """Scaled and clipped as the spec says."""

    def endings(self, achieved: np.ndarray, desired: np.ndarray, info: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """None if the environment does not tell."""

    def close(self) -> None: ...
