"""Asking a process where it is. faulthandler answers from C, so it does even while native code holds the GIL."""

import faulthandler
import fcntl
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from slm_lab.lib.process.shared_memory import open_shared

_QUESTION = signal.SIGURG  # which a process that is not listening ignores
_LAB = f"{Path(__file__).parents[2]}{os.sep}"
_PYTHON = (f"{Path(os.__file__).parent}{os.sep}", "<")
_answers: int | None = None


class _Frame(NamedTuple):
    file: str
    line: str
    function: str

    @property
    def distance(self) -> int:
        """From the user: their own code, then an installed package, then the lab, then Python itself."""
        if self.file.startswith(_LAB):
            return 2
        if re.search("/(site|dist)-packages/", self.file):
            return 1
        return 3 if self.file.startswith(_PYTHON) else 0


def answers(inherited: int | None = None) -> int:
    """The descriptor to which this process and all those under it write their stacks."""
    global _answers
    if _answers is None:
        _answers = open_shared() if inherited is None else inherited
    return _answers


@contextmanager
def answering() -> Iterator[None]:
    faulthandler.register(_QUESTION, answers(), all_threads=False)
    try:
        yield
    finally:
        faulthandler.unregister(_QUESTION)


def place_of(pid: int) -> str:
    """The innermost line of the user's code in that process, or in a child of the lab's that it may be waiting for."""
    import psutil

    frames = _stack(pid)
    with suppress(psutil.Error, ProcessLookupError):
        for child in psutil.Process(pid).children(recursive=True):
            if all(frame.distance for frame in frames) and os.getsid(child.pid) == child.pid != os.getpid():
                frames += _stack(child.pid)
    nearest = min(frames, key=lambda frame: frame.distance, default=None)
    return f"{Path(nearest.file).name}, line {nearest.line}, in {nearest.function}" if nearest else "an unknown place"


def _stack(pid: int) -> list[_Frame]:
    """Innermost first, and without the script that called the lab."""
    found = re.findall(r'File "(.*)", line (\d+) in (.*)', _ask(pid))
    frames = [_Frame(*(part.encode().decode("unicode_escape", "replace") for part in one)) for one in found]
    return frames[: max((i + 1 for i, frame in enumerate(frames) if frame.file.startswith(_LAB)), default=None)]


def _ask(pid: int) -> str:
    fcntl.lockf(fd := answers(), fcntl.LOCK_EX)
    try:
        start, answer = os.fstat(fd).st_size, b""
        with suppress(ProcessLookupError):
            os.kill(pid, _QUESTION)
        for _ in range(40):  # until an answer has come, and has stopped growing
            time.sleep(0.05)
            before, answer = answer, os.pread(fd, 1 << 17, start)
            if answer == before and answer.endswith(b"\n"):
                break
        return answer.decode(errors="replace")
    finally:
        fcntl.lockf(fd, fcntl.LOCK_UN)


os.register_at_fork(after_in_child=lambda: faulthandler.unregister(_QUESTION))
