"""The limits and messages that the JSON and YAML readers share."""

import re

from slm_lab.lib.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000  # after YAML aliases are expanded

VARIABLE = re.compile(r"\$\{(\w+)\}")


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def repeated_key(key: str, first: int, second: int) -> InputError:
    return InputError(f"line {second}: the key '{key}' is already given on line {first}. Remove one of them.")


def too_deep(line: int) -> InputError:
    return InputError(f"line {line}: nested more than {MAX_DEPTH} deep")
