"""Reading the blocks of a raw spec before their classes are known."""

from collections.abc import Iterable, Mapping
from typing import Any

from slm_lab.lib.errors import SpecError, match_name, suggest
from slm_lab.lib.keys import as_flag


def block_at(value: Any, path: str, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Returns a copy of a block that may be absent, with keys respelt as in `names`, or else in lower case."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise SpecError(path, f"should be a block of keys, not {value!r}"[:100])
    block: dict[str, Any] = {}
    for written, item in value.items():
        key = written.strip().lower() if names is None else match_name(written, names) or written
        if key in block:
            raise SpecError(f"{path}.{key}".lstrip("."), "is given twice, in different letter cases")
        block[key] = item
    return block


def refuse_unknown_keys(block: Mapping[str, Any], path: str, names: tuple[str, ...]) -> None:
    """Raises a `SpecError` for the first key of a block that is not one of `names`."""
    for key in block:
        if key not in names:
            raise SpecError(f"{path}.{key}".lstrip("."), f"unknown key. {suggest(key, names)}")


def flag_at(block: Mapping[str, Any], path: str, key: str) -> bool:
    """Returns a flag, which is false when absent."""
    value = block.get(key) or False
    flag = True if value == 1 else as_flag(value)
    if flag is None:
        raise SpecError(f"{path}.{key}", f"should be true or false, not {value!r}"[:100])
    return flag


def with_critic_net(agent: dict[str, Any]) -> dict[str, Any]:
    """Returns a stored `agent` block with its `critic_net`, which is not stored if it equals the actor's `net`."""
    if "net" not in agent or "critic_net" in agent:
        return agent
    return agent | {"critic_net": agent["net"]}


def spelt(value: Any) -> str:
    """Returns a name in a form that can be compared however it was written."""
    return str(value).strip().lower()
