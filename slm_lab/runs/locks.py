"""Locks between processes, which end with their holder. They work without `flock`, which some shared disks lack."""

import fcntl
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

_BEAT = 5.0  # seconds between a holder's signs of life
_SILENCE = 120.0  # seconds without one, after which a holder on another machine counts as dead


@contextmanager
def holding(path: Path, wait: bool = True, across_nodes: bool = False) -> Iterator[None]:
    """Holds the lock at `path`. If another process has it, this waits, or else raises `BlockingIOError`.

    On some clusters' disks `flock` succeeds, but binds only its own node. `across_nodes` does not rely on it.
    """
    with path.open("a") as file, ExitStack() as stack:
        try:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            stack.enter_context(_claiming(_claim_of(path), wait))
        else:
            _wait_for(_claim_of(path), wait)  # from a machine that mounts the same disk without flock
            if across_nodes:
                stack.enter_context(_claiming(_claim_of(path), wait))
        yield


def is_held(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:  # there is no lock, or no flock
        pass
    with suppress(OSError):
        return _is_alive(_claim_of(path))
    return False


def _claim_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.holder")


@contextmanager
def _claiming(claim: Path, wait: bool) -> Iterator[None]:
    """Makes a file that names this process, keeps it fresh, and removes it at the end."""
    while True:
        _wait_for(claim, wait)
        with suppress(FileExistsError), claim.open("x") as file:
            json.dump([socket.gethostname(), os.getpid(), psutil.Process().create_time()], file)
            break
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_BEAT):
            with suppress(OSError):
                os.utime(claim)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        claim.unlink(missing_ok=True)


def _wait_for(claim: Path, wait: bool) -> None:
    """Returns once no living process has a claim, and removes that of a dead one."""
    with suppress(FileNotFoundError):
        while _is_alive(claim):
            if not wait:
                raise BlockingIOError
            time.sleep(0.05)
        claim.unlink()


def _is_alive(claim: Path) -> bool:
    """Returns whether a claim's process lives. Raises `FileNotFoundError` if there is no claim."""
    is_fresh = time.time() - claim.stat().st_mtime < _SILENCE
    try:
        host, pid, started = json.loads(claim.read_bytes())
    except ValueError:  # it is being written
        return is_fresh
    if host != socket.gethostname():
        return is_fresh
    try:
        process = psutil.Process(pid)
        is_same = is_fresh or abs(process.create_time() - started) < 2  # an id is used again in time
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
