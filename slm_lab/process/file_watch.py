"""Tracks which files the user's code opens and which folders it lists, through Python's audit events."""

import glob
import inspect
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from slm_lab.process.failures import LAB_FOLDER, LIBRARY_FOLDERS

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share/", "/System/")
_OWN_FOLDERS = (f"{Path.home()}/.cache/", f"{Path.home()}/.config/")  # libraries' own, but for downloaded tables
_DOWNLOADED = (".csv", ".tsv", ".parquet", ".arrow", ".npy", ".npz", ".h5", ".hdf5", ".nc")
_HOOKS = "session/callbacks/hooks.py"
# The parts of the lab that call an environment, a rule or a hook, or import their code.
_CALLERS = ("env/", "policy/", "build/rules.py", "process/user_code.py", _HOOKS)
_GLOBS = ("glob.glob/2", "pathlib.Path.glob", "pathlib.Path.rglob")
_LISTINGS = ("os.listdir", "os.scandir")
_EVENTS = frozenset({"open", "sqlite3.connect", *_GLOBS, *_LISTINGS})


class FileWatch:
    """The base class of objects that are told of the user's file accesses, inside `watching`."""

    def __init__(self) -> None:
        self.since = time.time_ns()
        self.listed: set[Path] = set()
        self.globs: set[str] = set()

    def on_read(self, name: str, path: Path, may_write: bool) -> None:
        """Is called before a file is read. `name` is the path as the user's code gave it."""

    def on_write(self, name: str, path: Path, by_a_hook: bool) -> None:
        """Is called before a file is overwritten or appended to."""

    def on_listing(self) -> None:
        """Is called when the user's code lists a folder in `listed`, or a pattern in `globs`."""

    def is_fresh(self, path: Path) -> bool:
        """Returns whether a file was written while this watched, as a simulator's output is."""
        return self.since <= path.stat().st_mtime_ns <= time.time_ns()

    def pattern_of(self, path: Path) -> str | None:
        """Returns the pattern of the files among which the code found this one, if it listed a folder to find it."""
        for pattern in sorted(self.globs):
            if fnmatch(str(path), pattern.replace("**/", "*")):
                return pattern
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


def is_user_defined(value: Any) -> bool:
    """Returns whether a class or a function was defined outside the lab, Python and the installed packages."""
    file = getattr(inspect.getmodule(value), "__file__", None)
    return not (file and is_library_file(file))


def is_library_file(file: str) -> bool:
    """Returns whether a path is inside the lab, Python or an installed package."""
    return file.startswith(LIBRARY_FOLDERS) or "/site-packages/" in file or "/dist-packages/" in file


@cache
def _add_hook() -> None:
    """Adds the hook when it is first needed, since it cannot be taken away."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watches or not isinstance(arguments[0], str | os.PathLike | None):
        return
    frame = sys._getframe().f_back
    caller = _lab_caller(frame)
    if frame is None or not caller.startswith(_CALLERS):
        return
    if event in _GLOBS:
        _hear_glob(event, arguments)
        return
    name = os.fsdecode(arguments[0] or ".")
    path = Path(os.path.abspath(name))  # noqa: PTH100 - which follows no link
    if event in _LISTINGS:
        _hear_listing(path, frame)
    elif _may_be_data(path):
        flags = arguments[2] if event == "open" else os.O_RDWR
        for watch in _watches:
            if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
                watch.on_write(name, path, by_a_hook=caller == _HOOKS)
            elif path.is_file():
                watch.on_read(name, path, may_write=bool(flags & os.O_RDWR))


def _hear_glob(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "glob.glob/2":
        folder = arguments[2] or "."
        pattern = os.fsdecode(arguments[0])
    else:
        folder = arguments[0]
        pattern = ("**/" if event.endswith("rglob") else "") + os.fsdecode(arguments[1])
    whole = os.path.normpath(Path(glob.escape(str(Path(folder).absolute())), pattern))
    for watch in _watches:
        watch.globs.add(whole)
        watch.on_listing()


def _hear_listing(folder: Path, frame: FrameType) -> None:
    is_for_a_glob = frame.f_globals.get("__name__", "").partition(".")[0] in ("glob", "pathlib")
    if (frame.f_code.co_name == "iterdir" or not is_for_a_glob) and not is_library_file(f"{folder}/"):
        for watch in _watches:
            watch.listed.add(folder)
            watch.on_listing()


def _may_be_data(path: Path) -> bool:
    name = str(path)
    if is_library_file(name) or name.startswith(_SYSTEM_FOLDERS) or path.suffix in (".py", ".pyc"):
        return False
    return path.suffix in _DOWNLOADED or not name.startswith(_OWN_FOLDERS)


def _lab_caller(frame: FrameType | None) -> str:
    """Returns the innermost of the lab's files on the stack, or nothing for the work of imports themselves."""
    if frame is None or frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
        return ""
    file = _innermost_lab_file(frame)
    main = threading.main_thread()
    if file is None and threading.current_thread() is not main:  # a thread that the user's code may have started
        file = _innermost_lab_file(sys._current_frames().get(main.ident or 0))
    return file or ""


def _innermost_lab_file(frame: FrameType | None) -> str | None:
    while frame and not frame.f_code.co_filename.startswith(LAB_FOLDER):
        frame = frame.f_back
    return frame.f_code.co_filename.removeprefix(LAB_FOLDER) if frame else None
