"""What a batched environment returns, checked: arrays or tensors with a row for each environment."""

import reprlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from slm_lab.env.contract import BrokenContract
from slm_lab.lib.spaces import Leaf, Spaces


def as_array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def described(value: Any) -> str:
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        return f"a {type(value).__name__}, {reprlib.repr(value)}"[:120]
    kind = "a tensor" if hasattr(value, "detach") else "an array"
    return f"{kind} of {str(value.dtype).removeprefix('torch.')} with the shape {tuple(value.shape)}"


def misfit(call: str, value: Any, what: str, wanted: str) -> BrokenContract:
    return BrokenContract(f"{call}() returned {described(value)} as {what}, which should be {wanted}")


def numbers(value: Any, shape: tuple[int, ...], call: str, what: str) -> np.ndarray:
    try:
        array = as_array(value)
    except (TypeError, ValueError):
        array = np.empty(0, object)
    if array.shape != shape or array.dtype.kind not in "biuf":
        raise misfit(call, value, what, f"numbers with the shape {shape}")
    return array


def part_of(leaf: Leaf, obs: Any, count: int, call: str, what: str = "the observations") -> Any:
    """One part of a batch of observations, still as the environment gave it."""
    wanted, part = f"numbers with the shape {(count, *leaf.shape)}", obs
    try:
        for key in leaf.path:
            part = part[key]
    except (LookupError, TypeError):
        raise misfit(call, obs, what, f"{wanted} at {leaf.name}") from None
    shape = tuple(part.shape) if hasattr(part, "shape") else ()
    if shape[:1] != (count,) or (shape[1:] != leaf.shape and not leaf.takes(shape[1:])):
        raise misfit(call, part, f"{leaf.name} of {what}" if leaf.path else what, wanted)
    return part


def first_row(obs: Any, count: int, call: str) -> Any:
    if isinstance(obs, Mapping):
        return {key: first_row(part, count, call) for key, part in obs.items()}
    if isinstance(obs, tuple):
        return tuple(first_row(part, count, call) for part in obs)
    if tuple(getattr(obs, "shape", ()))[:1] != (count,):
        raise misfit(call, obs, "the observations", f"numbers with a row for each of {count} environments")
    return as_array(obs)[0].copy()


def info_row(info: Mapping[str, Any], count: int) -> dict[str, Any]:
    """The first environment's info. Gymnasium's `_key` says which environments gave `key`."""
    row: dict[str, Any] = {}
    for key, value in info.items():
        if str(key).startswith(("_", "final_")) or not as_array(info.get(f"_{key}", [True]))[0]:
            continue
        if isinstance(value, Mapping):
            row[key] = info_row(value, count)
        elif isinstance(value, tuple):
            row[key] = tuple(info_row(dict(enumerate(value)), count).values())  # type: ignore[arg-type]
        else:
            row[key] = as_array(value)[0] if tuple(getattr(value, "shape", ()))[:1] == (count,) else value
    return row


def joined(rows: Sequence[Any]) -> dict[str, Any]:
    """One info, in Gymnasium's form, from a dict or None for each environment, as Gymnasium gave before 1.0."""
    info: dict[str, Any] = {}
    for key in dict.fromkeys(key for row in rows for key in row or ()):
        values = [(row or {}).get(key) for row in rows]
        like = next((value for value in values if value is not None), None)
        info[f"_{key}"] = np.array([value is not None for value in values])
        if isinstance(like, Mapping):
            info[key] = joined(values)
        elif isinstance(like, Real | np.generic | np.ndarray):
            info[key] = np.array([like if value is None else value for value in values])
        else:
            info[key] = np.fromiter(values, object)
    return info


def entry_of(info: Any, path: str) -> tuple[Any, Any]:
    """The value at a key or a dotted path, or None, and any flags that say which environments gave it."""
    value, flags = info, None
    for key in [path] if path in info else path.split("."):
        if not isinstance(value, Mapping) or key not in value:
            return None, None
        value, flags = value[key], value.get(f"_{key}")
    return value, flags


def mask_columns(spaces: Spaces) -> slice:
    """Where, in a frame, a mask that is part of the observation lies."""
    path, leaves = spaces.action.mask_path, spaces.obs.leaves
    first = next(i for i, leaf in enumerate(leaves) if leaf.path[: len(path)] == path)
    start = sum(leaf.size for leaf in leaves[:first])
    return slice(start, start + spaces.action.mask_size)
