"""What an agent does, described without Gymnasium. An action is one flat row, whatever the environment takes."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np
import pydash
from pydantic import BaseModel

Keys = tuple[str | int, ...]  # into nested dicts and tuples


class ActionPart(BaseModel, frozen=True):
    """One array of a Dict or Tuple action."""

    path: Keys
    shape: tuple[int, ...]
    dtype: str
    start: int  # in the row, which holds every discrete part before any continuous one

    @property
    def name(self) -> str:
        return ".".join(["action", *map(str, self.path)])

    @property
    def place(self) -> slice:
        return slice(self.start, self.start + prod(self.shape))


class ActionSpace(BaseModel, frozen=True, ser_json_inf_nan="strings"):
    """The agent chooses indices from 0, or numbers in [-1, 1] along each dimension that has two bounds.

    A `mixed` action is the indices and then the numbers, all as floats.
    """

    kind: Literal["discrete", "multi_discrete", "continuous", "mixed"]
    env_shape: tuple[int, ...]
    env_dtype: str
    choices: tuple[int, ...] = ()  # for each discrete element
    low: tuple[float, ...]
    high: tuple[float, ...] = ()
    masked: bool = False
    mask_from: Literal["info", "info_if_given", "obs", "method"] = "info"
    mask_path: tuple[str | int, ...] = ("action_mask",)  # keys into the info or the observation, or the method's name
    parts: tuple[ActionPart, ...] = ()  # of a Dict or a Tuple, which `env_shape` and `env_dtype` describe as one row
    tuples: tuple[Keys, ...] = ()  # which of its containers are tuples

    @property
    def size(self) -> int:
        return prod(self.env_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.kind == "discrete" else (self.size,)

    @property
    def dtype(self) -> str:
        return "float32" if self.has_numbers else "int64"

    @property
    def has_numbers(self) -> bool:
        """Whether any of it is continuous."""
        return self.kind in ("continuous", "mixed")

    @property
    def mask_size(self) -> int:
        return sum(self.choices) if self.masked else 0

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite([*self.low, *self.high]).all())

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Centre, radius, low and high: an environment's action is clip(centre + radius * action, low, high)."""
        low, high = np.array(self.low), np.array(self.high)
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        centre = np.where(has_low, low, 0) + np.where(has_high, high, 0)
        both = has_low & has_high
        centre, radius = np.where(both, centre / 2, centre), np.where(both, (high - low) / 2, 1)
        if self.kind == "mixed":
            centre[: len(self.choices)], radius[: len(self.choices)] = low[: len(self.choices)], 1
        return centre, radius, low, high

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """A row of the agent's actions for each environment, in the environment's units."""
        if self.has_numbers:
            centre, radius, low, high = self.scaling
            actions = np.minimum(np.maximum(centre + radius * actions, low), high)
            if "float" not in self.env_dtype:
                actions = np.rint(actions)
        elif any(self.low):
            actions = actions + np.array(self.low, np.int64)
        return actions.astype(self.env_dtype).reshape(len(actions), *self.env_shape)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `decode`."""
        centre, radius = self.scaling[:2] if self.has_numbers else (np.array(self.low), np.ones(1))
        rows = (actions.reshape(len(actions), self.size) - centre) / np.where(radius > 0, radius, 1)
        return rows.astype(self.dtype).reshape(len(actions), *self.shape)

    def nest(self, action: Any) -> Any:
        """One decoded action as a member of the environment's space."""
        if not self.parts:
            return action
        leaves = {}
        for part in self.parts:
            values = action[part.place] if "float" in part.dtype else np.rint(action[part.place])
            values = values.astype(part.dtype).reshape(part.shape)
            leaves[part.path] = values[()] if part.start < len(self.choices) else values  # a Box wants an array
        return _nested(leaves, self.tuples)

    def unnest(self, action: Any, lead: tuple[int, ...] = ()) -> np.ndarray:
        """Actions of the environment's, whose arrays have the axes `lead` in front, as rows [*lead, size]."""
        if not self.parts:
            return np.asarray(action, float).reshape(*lead, self.size)
        rows = np.empty((*lead, self.size))
        for part in self.parts:
            values = action
            for key in part.path:
                values = values[key]
            rows[..., part.place] = np.asarray(values, float).reshape(*lead, prod(part.shape))
        return rows

    def holds(self, rows: np.ndarray) -> np.ndarray:
        """For each of `unnest`'s rows, whether it is finite and each of its choices exists. Numbers can be clipped."""
        picks = rows[..., : len(self.choices)] - self.low[: len(self.choices)]
        return np.asarray(
            np.isfinite(rows).all(-1) & ((picks >= 0) & (picks < self.choices) & (picks == picks.round())).all(-1)
        )

    def allowed_by(self, masks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each of the same rows, whether its mask allows it."""
        picks = (rows[..., : len(self.choices)] - self.low[: len(self.choices)]).astype(int)
        return np.asarray(np.take_along_axis(masks, picks + np.cumsum((0, *self.choices[:-1])), -1).all(-1))

    def encode_mask(self, mask: Any) -> np.ndarray:
        """A mask from the environment as one flat row of bools."""
        mask = list(self._masks_by_part(mask)) if self._is_by_part(mask) else mask
        parts = [np.ravel(part) for part in _flatten(mask)] if isinstance(mask, tuple | list) else [np.ravel(mask)]
        given = np.concatenate(parts)
        if given.dtype.kind in "if" and given.min() < 0:
            raise ValueError(
                f"an action mask has 1 for allowed and 0 for forbidden, and this one holds {given.min():g}"
            )
        row = given != 0
        if len(row) != sum(self.choices):
            raise ValueError(f"an action mask needs {sum(self.choices)} entries, one for each choice, not {len(row)}")
        return row

    def _is_by_part(self, mask: Any) -> bool:
        if self.parts and isinstance(mask, tuple | list):
            return len(mask) == len({part.path[0] for part in self.parts}) and not all(map(np.isscalar, mask))
        return bool(self.parts) and isinstance(mask, Mapping)

    def _masks_by_part(self, mask: Any) -> Iterator[np.ndarray]:
        """A discrete part that is left out, or None, may take any of its choices."""
        if isinstance(mask, Mapping) and (unknown := mask.keys() - {part.path[0] for part in self.parts}):
            raise ValueError(f"an action mask has the key {unknown.pop()!r}, which is no part of the action")
        for part in (part for part in self.parts if part.start < len(self.choices)):
            count, given = sum(self.choices[part.place]), pydash.get(mask, list(part.path))
            row = np.ones(count) if given is None else np.concatenate([np.ravel(one) for one in _flatten(given)])
            if len(row) != count:
                raise ValueError(f"the mask of {part.name} needs {count} entries, one for each choice, not {len(row)}")
            yield row

    def allows_an_action(self, mask: np.ndarray) -> bool:
        return bool(self.rows_with_an_action(mask))

    def rows_with_an_action(self, masks: np.ndarray) -> np.ndarray:
        return np.asarray(np.logical_or.reduceat(masks, np.cumsum((0, *self.choices[:-1])), axis=-1).all(-1))


def _flatten(nest: Any) -> list[Any]:
    if isinstance(nest, tuple | list):
        return [leaf for item in nest for leaf in _flatten(item)]
    return [] if nest is None else [nest]


def _nested(leaves: dict[Keys, Any], tuples: tuple[Keys, ...], path: Keys = ()) -> Any:
    if path in leaves:
        return leaves[path]
    keys = dict.fromkeys(own[len(path)] for own in leaves if own[: len(path)] == path)
    inner = {key: _nested(leaves, tuples, (*path, key)) for key in keys}
    return tuple(inner.values()) if path in tuples else inner
