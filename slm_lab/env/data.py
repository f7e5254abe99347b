"""The data files that an environment reads: finding those that its arguments name, and noticing when any changes."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from slm_lab.process.user_code import is_a_librarys
from slm_lab.runs.kept_data import far_copy

_MOST_FILES = 1000
_MOST_MEGABYTES = 256  # a larger file is known by its size and its first bytes
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/System/")
_NOT_DATA = (*_SYSTEM_FOLDERS, f"{Path.home()}/.cache/", f"{Path.home()}/.config/")


def locate(value: Any, folder: Path) -> Any:
    """Returns arguments with each path made absolute that leads elsewhere from the spec's folder than from here."""
    if isinstance(value, dict):
        return {key: locate(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [locate(item, folder) for item in value]
    for place in (far_copy(value), value) if _looks_like_a_path(value) else ():
        path = os.path.join(folder, place)  # noqa: PTH118 - which keeps a final slash
        if os.path.exists(path):  # noqa: PTH110
            return value if os.path.realpath(path) == os.path.realpath(value) else path
    return value


def named_in(value: Any) -> Iterator[str]:
    """Yields the arguments that may name files."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from named_in(item)
    elif _looks_like_a_path(value):
        yield value


def record_reads() -> Callable[[Iterable[str], Path], list[str]]:
    """Notes every file that this process opens. Returns a function that lists those named or read, and not written."""
    read: dict[str, None] = {}
    written: set[str] = set()

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(arguments[0])  # noqa: PTH100
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                written.add(path)
            else:
                read[path] = None

    sys.addaudithook(hear)

    def inputs(named: Iterable[str], folder: Path) -> list[str]:
        users = [path for path in list(read) if not (is_a_librarys(path) or path.startswith(_NOT_DATA))]
        names = [*named, *(path for path in users if not path.endswith((".py", ".pyc")))]
        return [name for name in names if os.path.abspath(locate(name, folder)) not in written]  # noqa: PTH100

    return inputs


def digests(names: Iterable[str], folder: Path) -> dict[str, str]:
    """Returns a digest of each file that these names lead to now."""
    by_name: dict[str, str] = {}
    for name in names:
        path = locate(name, folder)
        if len(by_name) < _MOST_FILES and name.isprintable() and os.path.isfile(path):  # noqa: PTH113
            with Path(path).open("rb") as file:
                digest = hashlib.sha256(str(os.fstat(file.fileno()).st_size).encode())
                for block in islice(iter(lambda: file.read(1 << 20), b""), _MOST_MEGABYTES):
                    digest.update(block)
            by_name[name] = digest.hexdigest()[:32]
    return by_name


def changed(recorded: dict[str, str], folder: Path) -> list[str]:
    """Returns the files whose contents differ from their digests. One that is gone is the environment's to miss."""
    return [name for name, digest in digests(recorded, folder).items() if digest != recorded[name]]


def _looks_like_a_path(value: Any) -> bool:
    """A bare word such as `train` may be a mode, even where a folder has that name."""
    return isinstance(value, str) and "\0" not in value and ("/" in value or "." in value.strip("."))
