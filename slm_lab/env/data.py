"""The data files that an environment reads: finding those that its arguments name, and noticing when any changes."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from slm_lab.process.user_code import is_a_librarys
from slm_lab.runs.kept_data import far_copy

_MOST_FILES, _MOST_BYTES = 1000, 1 << 28  # a larger file is known by its size and its first bytes
_NOT_DATA = (
    "/proc/",
    "/sys/",
    "/dev/",
    "/etc/",
    "/usr/",
    "/System/",
    *(f"{Path.home()}/{own}/" for own in (".cache", ".config")),
)


def locate(value: Any, folder: Path) -> Any:
    """Arguments, with each path that leads from the spec's folder to something else than from here made absolute."""
    if isinstance(value, dict):
        return {key: locate(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [locate(item, folder) for item in value]
    for place in (far_copy(value), value) if _looks_like_a_path(value) else ():
        if os.path.exists(path := os.path.join(folder, place)):  # noqa: PTH110, PTH118 - which keeps a final slash
            return value if os.path.realpath(path) == os.path.realpath(value) else path
    return value


def named_in(value: Any) -> Iterator[str]:
    """The arguments that may name files."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from named_in(item)
    elif _looks_like_a_path(value):
        yield value


def record_reads() -> Callable[[Iterable[str], Path], list[str]]:
    """From now until this process ends. Returns what lists the named files and those read, less any written."""
    read: dict[str, None] = {}
    written: set[str] = set()

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(arguments[0])  # noqa: PTH100
            (written.add if arguments[2] & (os.O_WRONLY | os.O_RDWR) else read.setdefault)(path)

    sys.addaudithook(hear)

    def inputs(named: Iterable[str], folder: Path) -> list[str]:
        own = [path for path in list(read) if not (is_a_librarys(path) or path.startswith(_NOT_DATA))]
        names = [*named, *(path for path in own if not path.endswith((".py", ".pyc")))]
        return [name for name in names if os.path.abspath(locate(name, folder)) not in written]  # noqa: PTH100

    return inputs


def digests(names: Iterable[str], folder: Path) -> dict[str, str]:
    """Of the files that these names lead to now."""
    found: dict[str, str] = {}
    for name in names:
        if len(found) < _MOST_FILES and name.isprintable() and os.path.isfile(path := locate(name, folder)):  # noqa: PTH113
            with Path(path).open("rb") as file:
                hashed, left = hashlib.sha256(str(os.fstat(file.fileno()).st_size).encode()), _MOST_BYTES
                while left and (block := file.read(1 << 20)):
                    hashed.update(block)
                    left -= 1 << 20
            found[name] = hashed.hexdigest()[:32]
    return found


def changed(recorded: dict[str, str], folder: Path) -> list[str]:
    """A file that is gone is left for the environment to miss."""
    return [name for name, digest in digests(recorded, folder).items() if digest != recorded[name]]


def _looks_like_a_path(value: Any) -> bool:
    """A bare word such as `train` may be a mode, even where a folder has that name."""
    return isinstance(value, str) and "\0" not in value and ("/" in value or "." in value.strip("."))
