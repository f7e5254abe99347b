"""Standard streams that survive a closed pipe and characters that they cannot encode."""

import codecs
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from typing import Any, TextIO

from slm_lab.lib.notices import printable

codecs.register_error("as_in_json", lambda error: (json.dumps(error.object[error.start : error.end])[1:-1], error.end))


class _Stream:
    def __init__(self, stream: Any, forgiven: type[OSError], shown: Callable[[str], str] = str) -> None:
        self._stream = stream
        self._forgiven = forgiven
        self._shown = shown

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        with self._forgiving():
            self._stream.write(self._shown(text).encode(encoding, "as_in_json").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:  # nobody will read again, and native code and other programs write there too
            _discard(self._stream.fileno())
        except self._forgiven:
            pass


class _Results(_Stream):
    """Standard output for a command's results, which only its main thread prints."""

    def write(self, text: str) -> int:
        if threading.current_thread() is threading.main_thread():
            return super().write(text)
        return sys.stderr.write(text)


@contextmanager
def sturdy_streams(results: bool) -> Iterator[None]:
    """Wraps standard output and standard error, so that a failed write does not end the run.

    With `results`, standard output is reserved for the command's results: control codes in them are escaped, a full
    disk is an error, and other output goes to standard error until the process ends.
    """
    for fd, name in (1, "stdout"), (2, "stderr"):
        if getattr(sys, name) is None:  # it was closed, so the next file to be opened would take its place
            _discard(fd)
            setattr(sys, name, os.fdopen(fd, "w", closefd=False))
    out: Any = _Stream(sys.stdout, OSError)
    if results:
        out = _Results(_reserve_stdout() if sys.stdout is sys.__stdout__ else sys.stdout, BrokenPipeError, printable)
    err: Any = _Stream(sys.stderr, OSError)
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            err.flush()
            out.flush()


def verbatim() -> AbstractContextManager[object]:
    """Lets control codes through standard output, for an environment that draws in the terminal."""
    return redirect_stdout(getattr(sys.stdout, "_stream", sys.stdout))


def leave_to_parent() -> None:
    """Gives a fork the streams of a child: no input, and standard error for all that it prints."""
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    if _reserve_stdout.cache_info().currsize:
        os.dup2(2, _reserve_stdout().fileno(), inheritable=False)
    os.dup2(2, 1)
    sys.stdout = sys.__stdout__
    sys.stderr = sys.__stderr__


@cache
def _reserve_stdout() -> TextIO:
    """Returns standard output on a new descriptor. Native code and child processes get standard error in its place."""
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, buffering=1, closefd=False)
    os.dup2(2, 1)
    return reserved


def _discard(fd: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    if null != fd:
        os.dup2(null, fd)
        os.close(null)
    os.set_inheritable(fd, True)
