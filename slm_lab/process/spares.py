"""Children that are forked before they are needed, and so do not import torch again.

A spare is forked once the lab is imported, and before any of the user's code, thread or GPU is in the process. So it is
what a new process would be after the same imports. Where that cannot be had, there is none, and a new process starts.
"""

import importlib
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import psutil

from slm_lab.process import child_main
from slm_lab.process.child import Child, close_all, import_path
from slm_lab.process.streams import leave_to_parent


class _Fork:
    """A forked process, with what a `Child` uses of `subprocess.Popen`."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._process = psutil.Process(pid)

    def wait(self, timeout: float | None = None) -> int:
        try:
            return int(self._process.wait(timeout) or 0)
        except psutil.TimeoutExpired as error:
            raise subprocess.TimeoutExpired("a fork", error.seconds) from None


class _Spare(Child):
    def __init__(self) -> None:
        self.inherited = _inherited()
        super().__init__("a spare", _await_function)

    def _start(self, protocol_fds: list[int], fds: Sequence[int], variables: dict[str, str]) -> _Fork:
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        if pid:
            return _Fork(pid)
        try:
            os.setsid()
            for spare in (*_spares, self):
                spare.connection.close()  # the parent's ends
            leave_to_parent()
            del sys.argv[1:]  # which trackers would record, secrets and all
            _reseed()
            child_main.main(*protocol_fds)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)  # never into the parent's code, which is further up this stack


_spares: list[_Spare] = []


@contextmanager
def forking_spares(count: int) -> Iterator[None]:
    """Keeps up to `count` spares for `take_spare`. The caller must know that none of the user's code has run yet."""
    has_streams = all((sys.__stdin__, sys.__stdout__, sys.__stderr__))  # or another file has the closed one's number
    try:
        with suppress(OSError):  # a limit on processes or files, which a new process meets and reports
            for _ in range(count if has_streams else 0):
                _spares.append(_Spare())
                # Only now, since OpenBLAS ends its threads at a fork. OpenMP's and CUDA's stay, and break the copy.
                if psutil.Process().num_threads() > 1:
                    dismiss_spares()
                    break
        yield
    finally:
        dismiss_spares()


def take_spare(name: str, function: Callable[[Connection], None]) -> Child | None:
    """Returns a child that runs `function(connection)`, if there is a spare that is as good as a new process."""
    if not _spares or _spares[0].inherited != _inherited():
        return None
    spare = _spares.pop(0)
    spare.name = spare.job_name = name
    spare.send(import_path())
    spare.send(function)
    return spare


def dismiss_spares() -> None:
    close_all(_spares)
    _spares.clear()


def _inherited() -> tuple[object, ...]:
    """Returns what a new process would get from this one, and the user's code may have changed since the fork."""
    return dict(os.environb), Path("/proc/self/cwd").readlink(), os.sched_getaffinity(0), os.nice(0)


def _reseed() -> None:
    """Gives the global generators streams of their own, as they have in a new process. Python sees to `random`."""
    np.random.seed()
    torch = sys.modules.get("torch")
    if torch:
        torch.default_generator.seed()


def _await_function(connection: Connection) -> None:
    sys.path[:] = connection.recv()
    importlib.invalidate_caches()
    function = connection.recv()
    function(connection)
