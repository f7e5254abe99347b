"""Noticing from outside that a process is stuck in an environment, at no cost to its steps.

A thread looks at the main thread twice a second, and notes the time in shared memory unless that is still in the
same call into `slm_lab.env`. Native code that holds the GIL stops the thread, with the same effect.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from slm_lab.lib.process.shared_memory import map_parts
from slm_lab.lib.process.stacks import answering, place_of

PATIENCE = 30.0  # seconds
TICK = 0.5
_ENV = f"{Path(__file__).parents[2] / 'env'}/"
_DEBUGGERS = ("/bdb.py", "/pydevd.py")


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
        try:
            with answering():
                yield
        finally:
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
            before, call = call, _call_into_env()
            if call is None or call is not before:
                self._time[0] = time.monotonic()  # type: ignore[call-overload]
            if done.wait(TICK):
                return


def _call_into_env() -> FrameType | None:
    call, frame = None, sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        if frame.f_code.co_filename.endswith(_DEBUGGERS):
            return None
        call, frame = frame if frame.f_code.co_filename.startswith(_ENV) else call, frame.f_back
    return call
