"""Checks and converts what a batched environment returns: arrays or tensors with a row for each instance."""

import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from slm_lab.env.contract import BrokenContract
from slm_lab.lib.spaces import Leaf, Spaces, bag_of_words, text_of

FINAL_KEYS = ("final_obs", "final_observation")


def as_array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def share_memory(first: Any, second: Any) -> bool:
    """Returns whether two arrays or tensors overlap. Copies on the host would not show that of tensors on a GPU."""
    if not all(getattr(value, "is_cpu", True) is False for value in (first, second)):
        return bool(np.shares_memory(as_array(first), as_array(second)))
    if first.untyped_storage().data_ptr() != second.untyped_storage().data_ptr():
        return False
    block = np.empty(first.untyped_storage().nbytes(), np.uint8)  # which takes no memory, since it is never touched
    return bool(np.shares_memory(_laid_out_like(first, block), _laid_out_like(second, block)))


def _laid_out_like(tensor: Any, block: np.ndarray) -> np.ndarray:
    size = tensor.element_size()
    strides = [stride * size for stride in tensor.stride()]
    return np.ndarray(tuple(tensor.shape), f"V{size}", block, tensor.storage_offset() * size, strides)


def describe_value(value: Any) -> str:
    """Returns a value's type and shape in words, for an error message."""
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        return f"a {type(value).__name__}, {reprlib.repr(value)}"[:120]
    kind = "a tensor" if hasattr(value, "detach") else "an array"
    return f"{kind} of {str(value.dtype).removeprefix('torch.')} with the shape {tuple(value.shape)}"


def bad_result(call: str, value: Any, what: str, wanted: str) -> BrokenContract:
    """Returns the error for a `call` that returned `value` as `what`, where `wanted` was expected."""
    return BrokenContract(f"{call}() returned {describe_value(value)} as {what}, which should be {wanted}")


def checked_array(value: Any, shape: tuple[int, ...], call: str, what: str) -> np.ndarray:
    """Returns a value as a numeric array of this shape, or raises a `BrokenContract`."""
    try:
        array = as_array(value)
    except (TypeError, ValueError):
        array = np.empty(0, object)
    if array.shape != shape or array.dtype.kind not in "biuf":
        raise bad_result(call, value, what, f"numbers with the shape {shape}")
    return array


def checked_entry(entry: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    """Returns an entry of a batched info as numbers. Its rows may be objects, of which None is read as NaN."""
    if isinstance(entry, list) or (isinstance(entry, np.ndarray) and entry.dtype == object and entry.ndim):
        with suppress(TypeError, ValueError):  # `checked_array` then says what is wrong
            entry = np.stack([np.full(shape[1:], np.nan) if row is None else as_array(row) for row in entry])
    if tuple(getattr(entry, "shape", ())) == (*shape, 1):
        entry = entry[..., 0]
    return checked_array(entry, shape, "step", what)


def part_of(leaf: Leaf, obs: Any, count: int, call: str, what: str = "the observations") -> Any:
    """Returns one part of a batch of observations, still as the environment gave it."""
    wanted = f"numbers with the shape {(count, *leaf.shape)}"
    try:
        part = leaf.within(obs)
    except (LookupError, TypeError):
        raise bad_result(call, obs, what, f"{wanted} at {leaf.name}") from None
    if leaf.text:
        part = np.stack([bag_of_words(text_of(row)) for row in part])
    shape = tuple(part.shape) if hasattr(part, "shape") else ()
    if shape[:1] != (count,) or (shape[1:] != leaf.shape and not leaf.takes(shape[1:])):
        raise bad_result(call, part, f"{leaf.name} of {what}" if leaf.path else what, wanted)
    return part


def obs_row(obs: Any, count: int, call: str, env: int = 0) -> Any:
    """Returns the observation of one environment."""
    if isinstance(obs, Mapping):
        return {key: obs_row(part, count, call, env) for key, part in obs.items()}
    if isinstance(obs, tuple) and len(obs) == count and isinstance(obs[0], str):
        return obs[env]
    if isinstance(obs, tuple):
        return tuple(obs_row(part, count, call, env) for part in obs)
    if tuple(getattr(obs, "shape", ()))[:1] != (count,):
        raise bad_result(call, obs, "the observations", f"numbers with a row for each of {count} environments")
    return as_array(obs)[env].copy()


def info_row(info: Mapping[str, Any], count: int, env: int = 0) -> dict[str, Any]:
    """Returns the info of one environment. Gymnasium's `_key` says which environments gave `key`."""
    row: dict[str, Any] = {}
    for key, value in info.items():
        if str(key).startswith(("_", "final_")) or not as_array(info.get(f"_{key}", [True] * count))[env]:
            continue
        if isinstance(value, Mapping):
            row[key] = info_row(value, count, env)
        elif isinstance(value, tuple):
            row[key] = tuple(info_row(dict(enumerate(value)), count, env).values())  # type: ignore[arg-type]
        else:
            row[key] = as_array(value)[env] if tuple(getattr(value, "shape", ()))[:1] == (count,) else value
    return row


def join_infos(rows: Sequence[Any]) -> dict[str, Any]:
    """Returns one batched info from a dict or None for each environment."""
    info: dict[str, Any] = {}
    for key in dict.fromkeys(key for row in rows for key in row or ()):
        values = [(row or {}).get(key) for row in rows]
        like = next((value for value in values if value is not None), None)
        info[f"_{key}"] = np.array([value is not None for value in values])
        shapes = {value.shape for value in values if isinstance(value, np.ndarray | np.generic)}
        if isinstance(like, Mapping) and key not in FINAL_KEYS:
            info[key] = join_infos(values)
        elif isinstance(like, Real | np.generic | np.ndarray) and len(shapes) < 2:
            info[key] = np.array([like if value is None else value for value in values])
        else:
            info[key] = np.fromiter(values, object)
    return info


def entry_of(info: Any, path: str) -> tuple[Any, Any]:
    """Returns the value at a key or a dotted path, or None, and any flags that say which environments gave it."""
    value = info
    flags = None
    for key in [path] if path in info else path.split("."):
        if not isinstance(value, Mapping) or key not in value:
            return None, None
        flags = value.get(f"_{key}")
        value = value[key]
    return value, flags


def mask_columns(spaces: Spaces) -> slice:
    """Returns the place in a frame of a mask that is part of the observation."""
    mask_path = spaces.action.mask_path
    start = next(place.start for path, place in spaces.obs.places.items() if path[: len(mask_path)] == mask_path)
    return slice(start, start + spaces.action.mask_size)
