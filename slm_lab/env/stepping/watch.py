"""Watching a user's environment for what can show at any step. Observations are looked over many at a time."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from slm_lab.env.describe import describe_actions
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.alerts import warn
from slm_lab.lib.spaces import Leaf, Spaces

_NUMBERS, _MOST_ROWS = 16_384, 512  # that a part's watch holds between looks
_LARGE = 1024  # numbers in a part, past which most steps are not looked at while it keeps its declared dtype
_SLACK = 1e-3  # of a bound, for rounding


class PartWatch:
    """One part of the observations that an agent acts on. A final observation may lie outside its space."""

    def __init__(self, leaf: Leaf, space: Any, stored: str) -> None:
        for key in leaf.path:
            space = space[key]
        space = spaces.MultiBinary(leaf.shape) if leaf.text else space
        self.leaf, self.space, self.stored = leaf, space, np.dtype(stored)
        self.dtype, self.whole = np.dtype(space.dtype), np.dtype(space.dtype).kind in "biu"
        low, high = _bounds(leaf, space)
        self.low, self.high = low - _SLACK * abs(low) * (not self.whole), high + _SLACK * abs(high) * (not self.whole)
        self.rows, self.count = np.zeros((min(max(_NUMBERS // leaf.size, 1), _MOST_ROWS), *leaf.shape)), 0
        self.strays: set[float] = set()  # values of a discrete part that its space does not have
        self.misfit = False  # whether the declared dtype would lose more of some value than a pixel's fraction
        self._large, self._skipped = leaf.size > _LARGE, 0

    @classmethod
    def of_each(cls, described: Spaces, space: Any) -> list["PartWatch"]:
        return [cls(leaf, space, leaf.stored_as or described.obs.dtype) for leaf in described.obs.leaves]

    def see(self, part: np.ndarray) -> None:
        if self._large and part.dtype == self.dtype:
            self._skipped += 1
            if self._skipped % 64 != 1:
                return
        self.rows[self.count] = part
        self.count += 1
        if self.count == len(self.rows):
            self.look()

    def look(self) -> None:
        seen, self.count = self.rows[: self.count], 0
        seen = np.where(np.isfinite(seen), seen, np.clip(0, self.low, self.high))  # those end the run, elsewhere
        name = self.leaf.name if self.leaf.path else "the observation"
        outside = (seen < self.low) | (seen > self.high)
        if self.leaf.categories:
            if (strays := seen[outside | (seen % 1 != 0)]).size:
                self.strays.update(strays[: max(100 - len(self.strays), 0)].tolist())
                warn(
                    f"range of {self.leaf.name}",
                    f"{name} was {strays[0]:g}, which is not in its space, {self.space}. "
                    "The agent cannot tell such values apart: declare them, with `start` if need be.",
                )
        elif self.whole and (misfits := seen[_misfits(seen, self.dtype)]).size:
            self.misfit |= not (self.leaf.pixels and seen.min() >= 0 and 1 < seen.max() < 256)
            fate = (
                "It is read as given"
                if self.stored.kind == "f"
                else "The agent sees it rounded down and wrapped around"
            )
            warn(
                f"dtype of {self.leaf.name}",
                f"{name} had the value {misfits[0]:g}, which does not fit its declared dtype, "
                f"{self.dtype}. {fate}; declare the space as float32, with its true bounds.",
            )
        elif outside.any():
            row, *place = np.argwhere(outside)[0].tolist()
            low, high = (np.broadcast_to(bound, self.leaf.shape)[*place] for bound in _bounds(self.leaf, self.space))
            warn(
                f"range of {self.leaf.name}",
                f"{name} had the value {seen[row, *place]:g} at {place}, where its space allows "
                f"{low:g} to {high:g}. It is read as given; mend the bounds, or the value if that is what is wrong.",
            )


def look_over(watches: list[PartWatch]) -> tuple[dict[str, set[float]], frozenset[str]]:
    """Have each warn of what it holds. Returns the strays of each part, and the parts that misfit."""
    for watch in watches:
        watch.look()
    return {one.leaf.name: one.strays for one in watches}, frozenset(one.leaf.name for one in watches if one.misfit)


class SpacesWatch:
    """One copy's spaces. They are compared when they are replaced, and ever more rarely for a change in place."""

    def __init__(self, env: Any, described: Spaces) -> None:
        self.env, self.action = env, described.action
        self.held: tuple[Any, Any] = None, None
        self.first: Any = None
        self.looks = 0

    def look(self) -> None:
        action, obs = self.env.action_space, self.env.observation_space
        self.looks += 1
        if self.held[0] is action and self.held[1] is obs and self.looks.bit_count() > 1:
            return
        self.held = action, obs
        if _outline(describe_actions(action)) != _outline(self.action):
            rest = 'forbid the other actions with info["action_mask"]' if self.action.choices else "scale in step()"
            warn(
                "action space",
                f"the action space has changed to {action}, and the agent keeps the one that it was made for. "
                f"Declare the largest once, and {rest}.",
            )
        if self.first is None:
            self.first = copy.deepcopy(obs)
        elif obs != self.first:
            warn(
                "observation space",
                f"the observation space has changed from {self.first} to {obs}, and the agent keeps "
                "the first. Declare one that holds every observation, and pad the smaller ones.",
            )


def _outline(action: ActionSpace) -> tuple[Any, ...]:
    return action.env_shape, action.choices, action.low, action.high


def _bounds(leaf: Leaf, space: Any) -> tuple[np.ndarray, np.ndarray]:
    if leaf.categories:
        low = np.reshape(leaf.start, leaf.shape).astype(float)
        return low, low + np.reshape(leaf.categories, leaf.shape) - 1
    if not isinstance(space, spaces.Box):
        return np.zeros(()), np.ones(())
    low, high = (np.array(b.flat[0] if (b == b.flat[0]).all() else b, float) for b in (space.low, space.high))
    return low, high


def _misfits(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return (values < least) | (values > most) | (values != np.floor(values))
