"""The limits and messages that the JSON and YAML readers share."""

import re
from typing import Any

from slm_lab.lib.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000  # after YAML aliases are expanded

CTRL_Z = "\x1a"  # with which some Windows tools end a file
BLANK = f" \t\n\xa0\ufeff{CTRL_Z}"
_REPEATED = "\0repeated\0"
VARIABLE = re.compile(r"\$\{(\w+)\}")


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def repeated_key(key: str, first: int, second: int) -> str:
    """Returns the marker that replaces a repeated key's value, so that only the spec that holds it is refused."""
    return f"{_REPEATED}line {second}: the key '{key}' is already given on line {first}. Remove one of them."


def is_repeat(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_REPEATED)


def children(value: Any) -> list[Any]:
    """Returns a block's values or a list's items, and nothing for any other value."""
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def refuse_repeats(value: Any) -> None:
    if is_repeat(value):
        raise InputError(value.removeprefix(_REPEATED))
    for item in children(value):
        refuse_repeats(item)


def too_deep(line: int) -> InputError:
    return InputError(f"line {line}: nested more than {MAX_DEPTH} deep")
