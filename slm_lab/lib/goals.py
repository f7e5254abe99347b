"""Gymnasium-Robotics' goal interface, as far as a memory needs to know it."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import ObsSpace

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"
Info = Mapping[str, np.ndarray]


class GoalPlaces(NamedTuple):
    """Where each goal is in a frame."""

    achieved: slice
    desired: slice

    @classmethod
    def of(cls, space: ObsSpace) -> "GoalPlaces":
        achieved = [leaf for leaf in space.leaves if leaf.path[:1] == (ACHIEVED,)]
        desired = [leaf for leaf in space.leaves if leaf.path[:1] == (DESIRED,)]
        if not (achieved and desired):
            names = ", ".join(leaf.name for leaf in space.leaves)
            cause = f"hindsight needs a Dict observation with {ACHIEVED} and {DESIRED}, but the observation has {names}"
            raise SpecError("agent.memory.name", cause)
        if [(leaf.path[1:], leaf.shape) for leaf in achieved] != [(leaf.path[1:], leaf.shape) for leaf in desired]:
            cause = f"hindsight replaces the {DESIRED} with an {ACHIEVED}, but their shapes differ"
            raise SpecError("agent.memory.name", cause)
        places = space.places
        return cls(
            achieved=slice(places[achieved[0].path].start, places[achieved[-1].path].stop),
            desired=slice(places[desired[0].path].start, places[desired[-1].path].stop),
        )


class GoalReward(Protocol):
    """Tells what steps would have led to under other goals. Goals are [N, G], and each entry of `info` is [N]."""

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        """Returns the rewards, scaled and clipped as the spec says."""

    def difference(self, achieved: np.ndarray, desired: np.ndarray, info: Info, earned: np.ndarray) -> str | None:
        """Returns a message if some real step earned another reward than `rewards` would give it."""

    def endings(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray | None:
        """Returns whether each step terminates, or None if the environment does not tell."""

    def close(self) -> None: ...
