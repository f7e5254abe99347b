"""Hearing which files the user's code opens and which folders it lists, through Python's audit events."""

import glob
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from slm_lab.process.failures import LAB_FOLDER, LIBRARY_FOLDERS

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share/", "/System/")
_NOT_DATA = (*_SYSTEM_FOLDERS, f"{Path.home()}/.cache/", f"{Path.home()}/.config/")
# The parts of the lab that call an environment, a rule or a hook, or import their code.
_CALLERS = ("env/", "policy/", "build/rules.py", "process/user_code.py", "session/callbacks/hooks.py")
_EVENTS = frozenset({"open", "os.listdir", "os.scandir"})


class FileWatch:
    """Hears of the user's files while it is `watching`."""

    def __init__(self) -> None:
        self.since = time.time_ns()
        self.listed: set[Path] = set()

    def on_read(self, name: str, path: Path) -> None:
        """Hears that a file is about to be read. `name` is its path as the code gave it."""

    def on_write(self, name: str, path: Path) -> None:
        """Hears that a file is about to be written."""

    def on_listing(self, folder: Path) -> None:
        self.listed.add(folder)

    def is_fresh(self, path: Path) -> bool:
        """Returns whether a file was written while this watched, as a simulator's output is."""
        return self.since <= path.stat().st_mtime_ns <= time.time_ns()

    def pattern_of(self, path: Path) -> str | None:
        """Returns the pattern of the files among which the code found this one, if it listed a folder to find it."""
        above = [folder for folder in reversed(path.parents) if folder in self.listed]
        if not above:
            return None
        top = above[0]
        between = [folder for folder in path.parents if folder.is_relative_to(top)]
        name = f"*{glob.escape(path.suffix)}" if path.parent in self.listed else glob.escape(path.name)
        if len(between) > 1 and self.listed.issuperset(between):
            return f"{glob.escape(str(top))}/**/{name}"
        parts = ["*" if folder.parent in self.listed else glob.escape(folder.name) for folder in between[-2::-1]]
        return "/".join([glob.escape(str(top)), *parts, name])


_watches: list[FileWatch] = []


def start_watching(watch: FileWatch) -> None:
    _add_hook()
    _watches.append(watch)


def stop_watching(watch: FileWatch) -> None:
    _watches.remove(watch)


@contextmanager
def watching(watch: FileWatch) -> Iterator[None]:
    start_watching(watch)
    try:
        yield
    finally:
        stop_watching(watch)


def is_a_librarys(file: str) -> bool:
    return file.startswith(LIBRARY_FOLDERS) or "/site-packages/" in file or "/dist-packages/" in file


@cache
def _add_hook() -> None:
    """Adds the hook when it is first needed, since it cannot be taken away."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watches or not isinstance(arguments[0], str | os.PathLike | None):
        return
    caller = sys._getframe().f_back
    if not _is_the_users_doing(caller):
        return
    name = os.fsdecode(arguments[0] or ".")
    path = Path(os.path.abspath(name))  # noqa: PTH100 - which follows no link
    if is_a_librarys(str(path)) or str(path).startswith(_NOT_DATA) or path.suffix in (".py", ".pyc"):
        return
    for watch in _watches:
        if event != "open":
            watch.on_listing(path)
        elif arguments[2] & (os.O_WRONLY | os.O_RDWR):
            watch.on_write(name, path)
        elif path.is_file():
            watch.on_read(name, path)


def _is_the_users_doing(frame: FrameType | None) -> bool:
    """Returns whether the lab's innermost frame is one that calls the user's code. Imports' own work is not theirs."""
    if frame is None or frame.f_code.co_filename.startswith("<frozen importlib"):
        return False
    if "/importlib/metadata/" in frame.f_code.co_filename:  # which lists each folder of sys.path
        return False
    file = _innermost_lab_file(frame)
    main = threading.main_thread()
    if file is None and threading.current_thread() is not main:  # a thread that the user's code may have started
        file = _innermost_lab_file(sys._current_frames().get(main.ident or 0))
    return file is not None and file.startswith(_CALLERS)


def _innermost_lab_file(frame: FrameType | None) -> str | None:
    while frame and not frame.f_code.co_filename.startswith(LAB_FOLDER):
        frame = frame.f_back
    return frame.f_code.co_filename.removeprefix(LAB_FOLDER) if frame else None
