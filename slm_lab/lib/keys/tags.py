"""What JSON lacks, written in JSON: keys that are not text, tuples and NumPy arrays.

{5: (1, 2)} is kept as {"!!key 5": {"!!tuple": [1, 2]}}, and an array as {"!!array int8": [1, 2]}.
"""

import ast
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from slm_lab.lib.errors import InputError

KEY = "!!key "
TUPLE = "!!tuple"
ARRAY = "!!array "


def tagged(value: Any) -> Any:
    """Returns a copy that JSON can hold."""
    if isinstance(value, Mapping):
        return {_key_as_text(key): tagged(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [tagged(item) for item in value]
        return {TUPLE: items} if isinstance(value, tuple) else items
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biufU":
        return {f"{ARRAY}{value.dtype}": value.tolist()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"a spec can hold only JSON values, because it is saved with the run. Refer to {value!r} by name, as "
        "'file.py:Class'."
    )


def as_written(value: Any) -> Any:
    """Returns a copy with its tuples, arrays and non-text keys restored. It is the inverse of `tagged`."""
    tag = sequence_tag(value)
    if tag:
        items = as_written(value[tag])
        return tuple(items) if tag == TUPLE else np.array(items, tag.removeprefix(ARRAY))
    if type(value) is dict:
        return {_key_as_written(key): as_written(item) for key, item in value.items()}
    return [as_written(item) for item in value] if type(value) is list else value


def without_tags(value: Any) -> Any:
    """Returns a copy in which every key is its text, and every sequence a list."""
    tag = sequence_tag(value)
    if tag:
        return without_tags(value[tag])
    if isinstance(value, dict):
        return {key.removeprefix(KEY): without_tags(item) for key, item in value.items()}
    return [without_tags(item) for item in value] if isinstance(value, list) else value


def sequence_tag(value: Any) -> str | None:
    """Returns the only key of a block that stands for a tuple or an array, and None for any other value."""
    key = next(iter(value)) if isinstance(value, dict) and len(value) == 1 else ""
    return key if str(key).startswith((TUPLE, ARRAY)) and isinstance(value[key], list) else None


def key_among(text: str, block: Mapping[str, Any]) -> str:
    """Returns a part of a dotted path as a key of `block`: `5` is the number if the block's keys are not text."""
    try:
        key = ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text
    return _key_as_text(key) if any(other.startswith(KEY) for other in block) else text


def _key_as_text(key: Any) -> str:
    plain = _plain_key(key)
    return plain if isinstance(plain, str) else f"{KEY}{plain!r}"


def _plain_key(key: Any) -> Any:
    """Returns the built-in value that equals a NumPy number, a named tuple or a member of an IntEnum."""
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    if isinstance(key, np.generic | os.PathLike):
        return tagged(key)
    return int(key) if isinstance(key, int) and not isinstance(key, bool) else key


def _key_as_written(key: Any) -> Any:
    if not str(key).startswith(KEY):
        return key
    try:
        written = ast.literal_eval(key.removeprefix(KEY))
        hash(written)
    except (SyntaxError, TypeError, ValueError):
        cause = "cannot be saved with a run. Use text, finite numbers, true, false, null or tuples of them."
        raise ValueError(f"the key {key.removeprefix(KEY)} {cause}") from None
    return written
