"""Watching a user's environment for faults that can show at any step."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from slm_lab.env.precision import ROUNDED, ValueRange
from slm_lab.env.spaces import as_choices, describe_actions, walk
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.notices import warn
from slm_lab.lib.spaces import Leaf

OUT_OF_RANGE = "range of"  # kinds of warning, whose subject is a part of the observation
WRONG_DTYPE = "dtype of"
MOST_BYTES = 65_536  # of one dtype, that a part's watch holds between looks
_LARGE = 1024  # numbers in a part, past which most steps are not looked at while it keeps its declared dtype
_SLACK = 1e-3  # of a bound, for rounding


class PartWatch:
    """Checks one part of the observations against its space. `see` buffers observations, and `look` checks them."""

    def __init__(self, leaf: Leaf, observation_space: Any, stored_dtype: str) -> None:
        self.leaf = leaf
        self.space = spaces.MultiBinary(leaf.shape) if leaf.text else leaf.within(observation_space)
        self.dtype = np.dtype(self.space.dtype)
        self.strays: set[float] = set()  # values of a discrete part that its space does not have
        self.misfit = False  # whether the declared dtype would lose more of some value than a pixel's fraction
        self._stored_dtype = np.dtype(stored_dtype)
        self._is_integer = self.dtype.kind in "biu"
        self._low, self._high = _bounds(leaf, self.space)
        if not self._is_integer:
            with np.errstate(over="ignore"):  # a bound may be the largest float
                self._low = self._low - _SLACK * abs(self._low)
                self._high = self._high + _SLACK * abs(self._high)
        self.seen: dict[np.dtype, bytearray] = defaultdict(bytearray)  # bytes are the quickest copy to take
        self._skipped = 0
        self.is_large = leaf.size > _LARGE
        self._range = ValueRange()

    def see(self, part: np.ndarray) -> None:
        if self.is_large and part.dtype == self.dtype:
            self._skipped += 1
            if self._skipped % 64 != 1:
                return
        seen = self.seen[part.dtype]
        seen += part.tobytes()
        if len(seen) > MOST_BYTES:
            self.look()

    def look(self) -> None:
        for dtype, seen in self.seen.items():
            rows = np.frombuffer(seen, dtype).reshape(-1, *self.leaf.shape).astype(float)
            seen.clear()
            if len(rows):
                self._look_at(rows, dtype)

    def _look_at(self, rows: np.ndarray, dtype: np.dtype) -> None:
        name = self.leaf.name if self.leaf.path else "the observation"
        if self._stored_dtype == np.float32 and not np.can_cast(dtype, np.float32):
            self._look_for_rounding(rows, name)
        may_misfit = self._is_integer and dtype != self.dtype
        if not may_misfit and (rows >= self._low).all() and (rows <= self._high).all():
            return
        rows = np.where(np.isfinite(rows), rows, np.clip(0, self._low, self._high))  # those end the run, elsewhere
        outside = (rows < self._low) | (rows > self._high)
        misfits = rows[_misfits(rows, self.dtype)] if self._is_integer else rows[:0]
        if self.leaf.categories:
            strays = rows[outside | (rows % 1 != 0)]
            if len(strays):
                self.strays.update(strays[: max(100 - len(self.strays), 0)].tolist())
                text = (
                    f"{name} was {strays[0]:g}, which is not in its space, {self.space}. The agent cannot tell values "
                    "outside the space apart. Extend the space to include them, with `start` if needed."
                )
                warn(OUT_OF_RANGE, text, self.leaf.name)
        elif len(misfits):
            self.misfit |= not (self.leaf.pixels and rows.min() >= 0 and 1 < rows.max() < 256)
            is_kept = self._stored_dtype.kind == "f"
            outcome = "The value is used unchanged" if is_kept else "The agent sees it rounded down and wrapped around"
            warn(
                WRONG_DTYPE,
                f"{name} had the value {misfits[0]:g}, which does not fit its declared dtype, {self.dtype}. "
                f"{outcome}. Declare the space as float32, with its true bounds.",
                self.leaf.name,
            )
        elif outside.any():
            row, *place = np.argwhere(outside)[0].tolist()
            low, high = (np.broadcast_to(bound, self.leaf.shape)[*place] for bound in _bounds(self.leaf, self.space))
            warn(
                OUT_OF_RANGE,
                f"{name} had the value {rows[row, *place]:g} at {place}, where its space allows {low:g} to {high:g}. "
                "The value is used unchanged. Fix either the bounds or the value.",
                self.leaf.name,
            )

    def _look_for_rounding(self, rows: np.ndarray, name: str) -> None:
        self._range.add(rows)
        if self._range.loses(share=0.1):
            text = f"{name} is stored as float32, which loses much of its variation."
            hint = "Leave meta.check_env on, so that a new run can choose float64, or shift and scale the values."
            warn(ROUNDED, f"{text} {hint}", self.leaf.name)


class SpacesWatch:
    """Warns if an instance's spaces change. A replaced space is checked at once, and others ever more rarely."""

    def __init__(self, envs: Sequence[Any], action: ActionSpace) -> None:
        self._envs = envs
        self._action = action
        self._last: list[tuple[Any, Any]] = [(None, None)] * len(envs)
        self._looks = [0] * len(envs)
        self._first_obs: dict[int, Any] = {}  # the signature of each instance's
        self._last_action: Any = None  # the signature that was last compared

    def look(self, i: int) -> None:
        action = self._envs[i].action_space
        obs = self._envs[i].observation_space
        last_action, last_obs = self._last[i]
        self._looks[i] += 1
        if last_action is action and last_obs is obs and self._looks[i].bit_count() > 1:
            return
        self._last[i] = action, obs
        self._look_at_actions(action)
        signature = _signature(obs)
        if signature != self._first_obs.setdefault(i, signature):
            warn(
                "observation space",
                f"the observation space has changed to {obs}, but the agent still uses the original space. Declare "
                "one space that holds every observation, and pad the smaller observations.",
            )

    def _look_at_actions(self, space: Any) -> None:
        if self._action.narrowed:
            return
        signature = _signature(space)
        if signature != self._last_action and _shape_and_bounds(describe_actions(space)) != _shape_and_bounds(
            self._action
        ):
            hint = 'forbid actions with info["action_mask"]' if self._action.choices else "scale actions in step()"
            warn(
                "action space",
                f"the action space has changed to {space}, but the agent still uses the original space. Declare the "
                f"largest space once, and {hint}.",
            )
        self._last_action = signature


def _signature(space: Any) -> list[Any]:
    """Returns what defines a space, as values that are much quicker to copy and compare than the space."""
    signature: list[Any] = []
    for path, part in walk(space):
        limits = [getattr(part, name, 0) for name in ("low", "high", "n", "nvec", "start")]
        signature += [path, type(part), part.shape, part.dtype, *(np.asarray(limit).tobytes() for limit in limits)]
    return signature


def _shape_and_bounds(action: ActionSpace) -> tuple[Any, ...]:
    action = as_choices(action)
    return action.env_shape, action.choices, action.low, action.high


def _bounds(leaf: Leaf, space: Any) -> list[np.ndarray]:
    """Returns the lowest and the highest values. A bound that is the same everywhere is one number, to save time."""
    if leaf.categories:
        low = np.reshape(leaf.start, leaf.shape).astype(float)
        return [low, low + np.reshape(leaf.categories, leaf.shape) - 1]
    bounds = (space.low, space.high) if isinstance(space, spaces.Box) else (np.zeros(1), np.ones(1))
    return [np.array(bound.flat[0] if (bound == bound.flat[0]).all() else bound, float) for bound in bounds]


def _misfits(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return (values < least) | (values > most) | (values != np.floor(values))
