"""`Batch`, the container of transitions that rollouts and replay both use, and functions on it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.columns import Column
from slm_lab.lib.spaces import Spaces

Array = TypeVar("Array")  # Tensor or np.ndarray


class _Extras(dict[str, Array]):
    def __missing__(self, name: str) -> Array:
        names = ", ".join(self) or "none"
        raise KeyError(
            f"the batch has no extra named {name} (it has {names}). Add the extra with add_info_column or "
            "add_transform."
        )


class _Fields(NamedTuple, Generic[Array]):
    obs: Array  # [T, B, D]
    mask: Array  # [T, B, A], True where an action is allowed
    first: Array  # [T, B], True where an episode starts
    state: Array  # [T, B, H], the nets' state before reading obs; replay gives the first row only
    action: Array  # [T, B, ...]
    log_prob: Array  # [T, B], under the policy that acted
    reward: Array  # [T, B]
    next_obs: Array  # [T, B, D], the final observation where an episode ends
    next_mask: Array  # [T, B, A]
    terminated: Array  # [T, B]
    truncated: Array  # [T, B], True at a time limit
    steps: Array  # [T, B], how many transitions `reward` sums: more than 1 only in n-step replay
    weight: Array  # [T, B], importance weight; 0 on padding


class Batch(_Fields[Array]):
    """T steps of B environments or replayed sequences. Every row is one real transition, or has weight 0.

    Sources and memories hold NumPy arrays, and algorithms get tensors. Without action masks A is 0,
    and without recurrence H is 0. Row t's value continues from `next_obs[min(t + steps[t], T) - 1]`.

    It unpacks to the fields above. Named `extras`, each [T, B, ...], ride beside them.
    """

    extras: Mapping[str, Array] = MappingProxyType(_Extras())
    stays_put = False  # whether it is handed out again and again, with new values in the same contiguous tensors

    def with_extras(self, /, **extras: Array) -> "Batch[Array]":
        batch = Batch(*self)
        if extras or self.extras:
            batch.extras = _Extras({**self.extras, **extras})
        return batch

    def _replace(self, /, **fields: Any) -> "Batch[Array]":
        batch = super()._replace(**fields)
        return batch.with_extras(**self.extras) if self.extras else batch

    def arrays(self) -> list[Array]:
        """Returns the fields, and then the extras."""
        return [*self, *self.extras.values()]

    def like(self, arrays: Iterable[Any]) -> "Batch[Any]":
        """Returns a batch with the same names, from one value for each of `arrays()`."""
        if not self.extras:
            return Batch(*arrays)
        values = list(arrays)
        extras = dict(zip(self.extras, values[len(self) :], strict=True))
        return Batch(*values[: len(self)]).with_extras(**extras)

    def map(self, function: Callable[[Any], Any]) -> "Batch[Any]":
        return self.like(map(function, self.arrays()))

    def tensors(self, device: torch.device) -> "Batch[Tensor]":
        if not isinstance(self.obs, np.ndarray):
            return self.map(lambda field: torch.as_tensor(field, device=device))
        batch = self.map(torch.from_numpy)
        return batch if device.type == "cpu" else batch.map(lambda field: field.to(device))

    def state_dict(self) -> dict[str, Any]:
        return self._asdict() | {"extras": dict(self.extras)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Batch[Any]":
        return cls(*(state[name] for name in cls._fields)).with_extras(**state["extras"])


def staying(values: Tensor | np.ndarray) -> Tensor:
    """Returns a tensor on the same memory, marked as never moved or replaced, so that no kernel need check."""
    tensor: Any = torch.as_tensor(values)
    tensor.stays_put = True
    return tensor


def blank_batch(
    spaces: Spaces, state_size: int, rows: int, columns: int, extras: Mapping[str, Column] = MappingProxyType({})
) -> Batch[np.ndarray]:
    """Returns a batch [rows, columns] of zeros, in which `steps` and `weight` are 1."""

    def field(dtype: Any, *shape: int) -> np.ndarray:
        return np.zeros((rows, columns, *shape), dtype)

    return Batch(
        obs=field(spaces.obs.dtype, spaces.obs.size),
        mask=field(bool, spaces.action.mask_size),
        first=field(bool),
        state=field(np.float32, state_size),
        action=field(spaces.action.dtype, *spaces.action.shape),
        log_prob=field(np.float32),
        reward=field(np.float32),
        next_obs=field(spaces.obs.dtype, spaces.obs.size),
        next_mask=field(bool, spaces.action.mask_size),
        terminated=field(bool),
        truncated=field(bool),
        steps=field(np.int64) + 1,
        weight=field(np.float32) + 1,
    ).with_extras(**{name: field(extra.dtype, *extra.shape) for name, extra in extras.items()})


def join(batches: Sequence[Batch[np.ndarray]]) -> Batch[np.ndarray]:
    """Concatenates batches in time."""
    return batches[0].like(map(np.concatenate, zip(*(batch.arrays() for batch in batches), strict=True)))


def to_windows(field: Tensor, length: int) -> Tensor:
    """Reshapes [T, B, ...] to [length, W * B, ...]: W consecutive windows of each column, padded with its last row."""
    rows, columns, *rest = field.shape
    length = min(length, rows)
    count = ceil_div(rows, length)
    if count * length > rows:
        field = torch.cat([field, field[-1:].expand(count * length - rows, columns, *rest)])
    return field.reshape(count, length, columns, *rest).transpose(0, 1).reshape(length, count * columns, *rest)


def from_windows(field: Tensor, rows: int, columns: int) -> Tensor:
    """Undoes `to_windows`, and returns [rows, columns, ...]."""
    length, width, *rest = field.shape
    count = width // columns
    return field.reshape(length, count, columns, *rest).transpose(0, 1).reshape(count * length, columns, *rest)[:rows]


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    """Returns the mean of weight * values over the rows that are not padding."""
    if values.shape != weight.shape:
        raise ValueError(f"values {list(values.shape)} and weights {list(weight.shape)} must have the same shape")
    return (values * weight).sum() / (weight > 0).sum(dtype=values.dtype).clamp_min(1)
