"""Noticing from outside that a process is stuck in an environment, and where, at no cost to its steps.

A thread looks at the main thread twice a second, and notes the time in shared memory unless that is still in the
same call of `slm_lab.env`. Native code that holds the GIL stops the thread, with the same effect. The watcher then
asks for the stack with a signal, which faulthandler answers from C.
"""

import faulthandler
import fcntl
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from slm_lab.process.shared_memory import map_parts, open_shared

PATIENCE = 30.0  # seconds
TICK = 0.5
_QUESTION = signal.SIGURG  # which a process that is not listening ignores
_LAB = f"{Path(__file__).parents[1]}/"
_PYTHON = (f"{Path(os.__file__).parent}/", "<")
_DEBUGGERS = ("/bdb.py", "/pydevd.py")
ANSWERS = open_shared()  # where this process and every `Child` under it write their stacks


class Pulse:
    """When a process was last seen to move on. It and its watcher each make one, on the same shared memory."""

    def __init__(self, fd: int) -> None:
        self._time = map_parts(fd, [8])[0].cast("d")
        self._patience, self._stalled_since = PATIENCE, 0.0

    @contextmanager
    def beating(self) -> Iterator[None]:
        """For the process that is watched."""
        done = threading.Event()
        threading.Thread(target=self._beat, args=(done,), daemon=True).start()
        faulthandler.register(_QUESTION, ANSWERS, all_threads=False)
        try:
            yield
        finally:
            faulthandler.unregister(_QUESTION)
            done.set()

    @property
    def stalled(self) -> bool:
        """As of the last `news`."""
        return bool(self._stalled_since)

    def news(self, pid: int) -> str | None:
        """Where the process is, once for each stall. One that has got over a stall is given thrice as long."""
        last = self._time[0]
        if self.stalled and last != self._stalled_since:
            self._patience, self._stalled_since = 3 * (last - self._stalled_since), 0.0
        if self.stalled or not last or (still := time.monotonic() - last) < self._patience:
            return None
        self._stalled_since = last
        return f"has stalled for {still:.0f} s at {place_of(pid)}. It is left to go on; Ctrl-C or SIGTERM ends the run."

    def _beat(self, done: threading.Event) -> None:
        call = None
        while True:
            before, call = call, _call_of_env()
            if call is None or call is not before:
                self._time[0] = time.monotonic()
            if done.wait(TICK):
                return


def _call_of_env() -> FrameType | None:
    """The main thread's innermost frame in `slm_lab.env`, unless a debugger holds it there."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and not frame.f_code.co_filename.endswith(_DEBUGGERS):
        if frame.f_code.co_filename.startswith(f"{_LAB}env/"):
            return frame
        frame = frame.f_back
    return None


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


def place_of(pid: int) -> str:
    """As in "env.py, line 12, in step": the user's innermost line in that process, or in a `Child` that it awaits."""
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
    fcntl.lockf(ANSWERS, fcntl.LOCK_EX)
    try:
        start, answer = os.fstat(ANSWERS).st_size, b""
        with suppress(ProcessLookupError):
            os.kill(pid, _QUESTION)
        for _ in range(40):  # until an answer has come, and has stopped growing
            time.sleep(0.05)
            before, answer = answer, os.pread(ANSWERS, 1 << 17, start)
            if answer == before and answer.endswith(b"\n"):
                break
        return answer.decode(errors="replace")
    finally:
        fcntl.lockf(ANSWERS, fcntl.LOCK_UN)


os.register_at_fork(after_in_child=lambda: faulthandler.unregister(_QUESTION))
