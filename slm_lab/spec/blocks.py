"""Reading the blocks of a draft before their classes are known."""

from collections.abc import Iterable, Mapping
from typing import Any

from slm_lab.lib.errors import SpecError, match_name, suggest


def block_at(value: Any, path: str, names: Iterable[str] | None = None) -> dict[str, Any]:
    """A copy of a block that may be absent, with keys respelt as in `names`, or else in lower case."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise SpecError(path, f"should be a block of keys, not {value!r}"[:100])
    block: dict[str, Any] = {}
    for given, item in value.items():
        key = given.strip().lower() if names is None else match_name(given, names) or given
        if key in block:
            raise SpecError(f"{path}.{key}".lstrip("."), "is given twice, in different letter cases")
        block[key] = item
    return block


def only(block: Mapping[str, Any], path: str, names: tuple[str, ...]) -> None:
    for key in (key for key in block if key not in names):
        raise SpecError(f"{path}.{key}".lstrip("."), f"unknown key. {suggest(key, names)}")


def spelt(value: Any) -> str:
    """A name or a flag, in a form that can be compared however it was written."""
    return str(value).strip().lower()
