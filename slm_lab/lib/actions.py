"""What an agent does, described without Gymnasium. An action is one flat row, whatever the environment takes."""

from collections.abc import Iterator, Mapping
from functools import cached_property, reduce
from math import prod
from operator import getitem
from typing import Any, Literal, Self

import numpy as np
import pydash
from pydantic import BaseModel

KeyPath = tuple[str | int, ...]  # into nested dicts and tuples
Value = int | float | str  # of a choice in a table


class ActionPart(BaseModel, frozen=True):
    """One array of a Dict or Tuple action."""

    path: KeyPath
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
    scaled_for: tuple[tuple[float, ...], tuple[float, ...]] | None = None  # a fine-tuning's first bounds, if others
    narrowed: bool = False  # whether its bounds are those of logs, inside the environment's own
    masked: bool = False
    mask_from: Literal["info", "info_if_given", "obs", "method"] = "info"
    mask_path: KeyPath = ("action_mask",)  # keys into the info or the observation, or the method's name
    parts: tuple[ActionPart, ...] = ()  # of a Dict or a Tuple, which `env_shape` and `env_dtype` describe as one row
    tuples: tuple[KeyPath, ...] = ()  # which of its containers are tuples
    values: tuple[Value, ...] = ()  # of a table's discrete column; inside the lab, a choice is its index in these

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
        """Whether any part of the action is continuous."""
        return self.kind in ("continuous", "mixed")

    @property
    def has_words(self) -> bool:
        """Whether the choices are a table's words, which an exported file can only number."""
        return any(isinstance(value, str) for value in self.values)

    @property
    def mask_size(self) -> int:
        return sum(self.choices) if self.masked else 0

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite([*self.low, *self.high]).all())

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Centre, radius, low and high: an environment's action is clip(centre + radius * action, low, high)."""
        low, high = np.array(self.scaled_for or (self.low, self.high))
        has_both = np.isfinite(low) & np.isfinite(high)
        centre = (np.where(np.isfinite(low), low, 0) + np.where(np.isfinite(high), high, 0)) / np.where(has_both, 2, 1)
        radius = np.where(has_both, (high - low) / 2, 1)
        if self.kind == "mixed":
            centre[: len(self.choices)] = low[: len(self.choices)]
            radius[: len(self.choices)] = 1
        return centre, radius, np.array(self.low), np.array(self.high)

    def scaled_like(self, other: "ActionSpace") -> Self:
        """Returns the space in which an agent's numbers mean what they do in `other`, within this one's bounds."""
        bounds = other.scaled_for or (other.low, other.high)
        is_needed = self.has_numbers and (other.kind, other.size) == (self.kind, self.size)
        scaled_for = bounds if is_needed and bounds != (self.low, self.high) else None
        return self.model_validate(self.model_dump() | {"scaled_for": scaled_for})

    def with_mask(self, mask_from: str, mask_path: KeyPath) -> Self:
        return self.model_copy(update={"masked": True, "mask_from": mask_from, "mask_path": mask_path})

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """Returns the agent's actions, a row for each environment, in the environment's units."""
        if self.has_numbers:
            centre, radius, low, high = self.scaling
            actions = np.minimum(np.maximum(centre + radius * actions, low), high)
            if "float" not in self.env_dtype:
                actions = np.rint(actions)
        elif any(self.low):
            actions = actions + np.array(self.low, np.int64)
        return actions.astype(self.env_dtype).reshape(len(actions), *self.env_shape)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Returns the environment's actions in the agent's units. It is the inverse of `decode`."""
        centre, radius = self.scaling[:2] if self.has_numbers else (np.array(self.low), np.ones(1))
        rows = (actions.reshape(len(actions), self.size) - centre) / np.where(radius > 0, radius, 1)
        return rows.astype(self.dtype).reshape(len(actions), *self.shape)

    def number_for(self, value: Any) -> float:
        """Returns a table's action as a number or a choice's index, or NaN if it is neither. Case is ignored."""
        if not self.values:
            return np.nan if isinstance(value, str) else float(value)
        return self._indices.get(value.casefold() if isinstance(value, str) else value, np.nan)

    @cached_property
    def _indices(self) -> dict[Value, int]:
        """The index of each value, also as text and as float32 rounds it."""
        indices: dict[Value, int] = {str(value).casefold(): index for index, value in enumerate(self.values)}
        if not self.has_words:
            indices |= {float(np.float32(value)): index for index, value in enumerate(self.values)}
        return indices | {value: index for index, value in enumerate(self.values)}

    def nest(self, action: Any) -> Any:
        """Returns one decoded action as a member of the environment's space."""
        if not self.parts:
            return action
        leaves = {}
        for part in self.parts:
            values = action[part.place] if "float" in part.dtype else np.rint(action[part.place])
            values = values.astype(part.dtype).reshape(part.shape)
            leaves[part.path] = values[()] if part.start < len(self.choices) else values  # a Box wants an array
        return _nested(leaves, self.tuples)

    def unnest(self, action: Any, lead: tuple[int, ...] = ()) -> np.ndarray:
        """Returns the environment's actions, whose arrays have the axes `lead` in front, as rows [*lead, size]."""
        if not self.parts:
            return np.asarray(action, float).reshape(*lead, self.size)
        rows = np.empty((*lead, self.size))
        for part in self.parts:
            values = reduce(getitem, part.path, action)
            rows[..., part.place] = np.asarray(values, float).reshape(*lead, prod(part.shape))
        return rows

    def holds(self, rows: np.ndarray) -> np.ndarray:
        """Returns, for each row from `unnest`, whether its numbers are finite and its choices are in the space."""
        picks = rows[..., : len(self.choices)] - self.low[: len(self.choices)]
        exists = (picks >= 0) & (picks < self.choices) & (picks == picks.round())
        return np.asarray(np.isfinite(rows).all(-1) & exists.all(-1))

    def allowed_by(self, masks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns, for each of `unnest`'s rows, whether its mask allows it."""
        picks = (rows[..., : len(self.choices)] - self.low[: len(self.choices)]).astype(int)
        return np.asarray(np.take_along_axis(masks, picks + np.cumsum((0, *self.choices[:-1])), -1).all(-1))

    def encode_mask(self, mask: Any) -> np.ndarray:
        """Returns a mask from the environment as one flat row of bools."""
        mask = list(self._masks_by_part(mask)) if self._is_by_part(mask) else mask
        row = np.concatenate(_flatten(mask)) if isinstance(mask, tuple | list) else np.ravel(mask)
        if row.dtype.kind in "if" and row.min() < 0:
            raise ValueError(
                "an action mask must use 1 for allowed and 0 for forbidden actions, but this mask contains "
                f"{row.min():g}"
            )
        if len(row) != sum(self.choices):
            raise ValueError(f"an action mask needs {sum(self.choices)} entries, one for each choice, not {len(row)}")
        return np.asarray(row != 0)

    def _is_by_part(self, mask: Any) -> bool:
        if self.parts and isinstance(mask, tuple | list):
            return len(mask) == len({part.path[0] for part in self.parts}) and not all(map(np.isscalar, mask))
        return bool(self.parts) and isinstance(mask, Mapping)

    def _masks_by_part(self, mask: Any) -> Iterator[np.ndarray]:
        """Yields each discrete part's mask. A part that is left out, or None, may take any of its choices."""
        unknown = mask.keys() - {part.path[0] for part in self.parts} if isinstance(mask, Mapping) else set()
        if unknown:
            raise ValueError(f"an action mask has the key {unknown.pop()!r}, which is not a key of the action space")
        for part in (part for part in self.parts if part.start < len(self.choices)):
            count = sum(self.choices[part.place])
            part_mask = pydash.get(mask, list(part.path))
            row = np.ones(count) if part_mask is None else np.concatenate(_flatten(part_mask))
            if len(row) != count:
                raise ValueError(f"the mask of {part.name} needs {count} entries, one for each choice, not {len(row)}")
            yield row

    def allows_an_action(self, mask: np.ndarray) -> bool:
        return bool(np.count_nonzero(mask) if len(self.choices) == 1 else self.rows_with_an_action(mask))

    def rows_with_an_action(self, masks: np.ndarray) -> np.ndarray:
        return np.asarray(np.logical_or.reduceat(masks, np.cumsum((0, *self.choices[:-1])), axis=-1).all(-1))


def _flatten(nest: Any) -> list[Any]:
    if isinstance(nest, tuple | list):
        return [leaf for item in nest for leaf in _flatten(item)]
    return [] if nest is None else [np.ravel(nest)]


def _nested(leaves: dict[KeyPath, Any], tuples: tuple[KeyPath, ...], path: KeyPath = ()) -> Any:
    if path in leaves:
        return leaves[path]
    keys = dict.fromkeys(leaf[len(path)] for leaf in leaves if leaf[: len(path)] == path)
    inner = {key: _nested(leaves, tuples, (*path, key)) for key in keys}
    return tuple(inner.values()) if path in tuples else inner
