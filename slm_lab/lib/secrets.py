"""Passwords and keys among a spec's arguments. `secret:NAME` stands for the environment variable NAME."""

import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from slm_lab.lib.errors import InputError

_HIDDEN = "hidden-"
_REFERENCE = re.compile(r"secret:([A-Za-z_]\w*)")
_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase)s?|secrets?|credentials?|authorization|(?<![a-z])(?:token|pwd|auth|bearer)"
    r"|(?:api|access|auth|private|secret|licen[cs]e|client|subscription|account)[-_ ]?(?:key|token)s?)[-_]?\d*$",
    re.IGNORECASE,
)
_IN_A_URL = re.compile(r"(?<=://)([^/:@\s]*:)([^/@\s]+)(?=@)")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)(["']?\s*[=:]\s*)("[^"]*"|[^\s"'&,{}]+)""")
_SHORTEST = 6  # characters, or a value would be found in texts that have nothing to do with it
_revealed: set[str] = set()  # the values that this process has handed to the user's code


def is_secret_name(name: object) -> bool:
    """Returns whether a name ends with a word such as password or token, as `db_password` and `apiKey` do."""
    return bool(_SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name))))


def revealed(value: Any) -> Any:
    """Returns arguments in which each `secret:NAME` is replaced by the value of that environment variable."""
    if type(value) is dict:
        _revealed.update(item for key, item in value.items() if _is_written_out(key, item))
        return {key: revealed(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(revealed, value))
    reference = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
    if not reference:
        return value
    if reference[1] not in os.environ:
        raise InputError(f"{value} needs the environment variable {reference[1]}, which is not set")
    _revealed.add(os.environ[reference[1]])
    return os.environ[reference[1]]


def hidden(value: Any) -> Any:
    """Returns a spec, or a part of one, without the passwords and keys that are written out in it."""
    if isinstance(value, Mapping):
        return {key: masked(item) if _is_written_out(key, item) else hidden(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [hidden(item) for item in value]
    return hidden_text(value) if isinstance(value, str) else value


def hidden_text(text: str) -> str:
    """Returns a command or an address without the passwords and keys that are written out in it."""
    text = _IN_A_URL.sub(lambda match: match[1] + masked(match[2]), text)
    for match in reversed(list(_assignments(text))):
        text = text[: match.start(3)] + masked(match[3]) + text[match.end(3) :]
    return text


def written_out(value: Any, path: str = "") -> Iterator[str]:
    """Yields the path of each password or key that is written out in a spec."""
    if isinstance(value, Mapping | list):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in items:
            inner = f"{path}.{key}".lstrip(".")
            if _is_written_out(key, item):
                yield inner
            else:
                yield from written_out(item, inner)
    elif isinstance(value, str) and hidden_text(value) != value:
        yield path


def scrubbed(text: str) -> str:
    """Returns a message in which each secret that was passed to the user's code is masked."""
    for secret in _revealed:
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, masked(secret))
    return text


def note_secrets_in(file: Path) -> None:
    """Notes the values in a file of secrets that the user's code is about to read."""
    with suppress(OSError), file.open(errors="replace") as text:
        _revealed.update(re.findall(r"""[^\s"'=:,{}]{8,}+(?!["']?\s*[=:])""", text.read(100_000)))


def possible_secrets() -> re.Pattern[str]:
    """Returns a pattern that matches the known secrets, and the values of environment variables other than paths."""
    variables = [value for value in os.environ.values() if len(value) >= 8 and not value.startswith("/")]
    values = [*variables, *(secret for secret in _revealed if len(secret) >= _SHORTEST)]
    return re.compile("|".join(map(re.escape, sorted(values))) or r"(?!)")


def masked(secret: str) -> str:
    """Returns what is shown in a secret's place. Its few digits tell runs with different values apart."""
    if secret.startswith(_HIDDEN):
        return secret
    digits = zlib.crc32(secret.encode(errors="replace")) % 10**4
    return f"{_HIDDEN}{digits:04}"


def _assignments(text: str) -> Iterator[re.Match[str]]:
    start = 0
    while match := _ASSIGNMENT.search(text, start):
        if match[1] != "secret" and _is_written_out(match[1], match[3].strip('"')):
            yield match
            start = match.end()
        else:
            start = match.end(2)


def _is_written_out(name: object, value: Any) -> bool:
    """Returns whether a value is a secret itself, and not the name of a variable that holds one."""
    return isinstance(value, str) and bool(value) and is_secret_name(name) and not _REFERENCE.fullmatch(value)
