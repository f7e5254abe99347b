"""Noticing from outside that a process is stuck in an environment, and where, at no cost to its steps.

A thread looks at the main thread twice a second, and notes the time in shared memory unless that is still in the
same call of `ENV_PACKAGE`. Native code that holds the GIL stops the thread, with the same effect. The watcher then
asks for the stack with a signal, which faulthandler answers from C.
"""

import faulthandler
import fcntl
import gc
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

from slm_lab.process.failures import LAB_FOLDER
from slm_lab.process.shared_memory import map_parts, open_shared

ENV_PACKAGE = "slm_lab.env"  # every call to an environment is made from a module of this package
PATIENCE = 30.0  # seconds
TICK = 0.5
STACKS = open_shared()  # where this process and every `Child` under it write their stacks
_STACK_SIGNAL = signal.SIGURG  # which a process that is not listening ignores
_PYTHON_FOLDERS = (f"{Path(os.__file__).parent}/", "<")
_DEBUGGERS = ("/bdb.py", "/pydevd.py")


class Heartbeat:
    """When a process was last seen to move on. The process and its watcher each make one, on the same shared memory."""

    def __init__(self, fd: int) -> None:
        self._last_beat = map_parts(fd, [8])[0].cast("d")
        self._patience = PATIENCE
        self._stalled_since = 0.0

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Keeps the heartbeat going, in the process that is watched."""
        done = threading.Event()
        threading.Thread(target=self._beat, args=(done,), daemon=True).start()
        faulthandler.register(_STACK_SIGNAL, STACKS, all_threads=False)
        try:
            yield
        finally:
            faulthandler.unregister(_STACK_SIGNAL)
            done.set()

    @property
    def stalled(self) -> bool:
        """Returns whether the process was stalled at the last call of `new_stall`."""
        return bool(self._stalled_since)

    def new_stall(self, pid: int) -> str | None:
        """Returns what to say after the process's name if it has newly stalled, and otherwise None."""
        last_beat = self._last_beat[0]
        if self.stalled and last_beat != self._stalled_since:  # it has recovered, so such a pause is normal for it
            self._patience = 3 * (last_beat - self._stalled_since)
            self._stalled_since = 0.0
        seconds = time.monotonic() - last_beat
        if self.stalled or not last_beat or seconds < self._patience:
            return None
        self._stalled_since = last_beat
        place = _place_of(pid)
        return (
            f"has stalled for {seconds:.0f} s at {place}. The run keeps waiting for it. To stop the run, press Ctrl-C "
            "or send SIGTERM."
        )

    def _beat(self, done: threading.Event) -> None:
        previous_call = None
        while True:
            call = current_env_call()
            if call is None or call is not previous_call:
                self._last_beat[0] = time.monotonic()
            previous_call = call
            if done.wait(TICK):
                return


def current_env_call() -> FrameType | None:
    """Returns the main thread's innermost frame in `ENV_PACKAGE`, unless a debugger holds the thread there."""
    # A collection while Python makes a frame object can let the main thread run on, and free the frame that is read.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        while frame and not frame.f_code.co_filename.endswith(_DEBUGGERS):
            if f"{frame.f_globals.get('__name__')}.".startswith(f"{ENV_PACKAGE}."):
                return frame
            frame = frame.f_back
        return None
    finally:
        if was_collecting:
            gc.enable()


class _Frame(NamedTuple):
    file: str
    line: str
    function: str

    @property
    def distance(self) -> int:
        """Returns 0 for the user's code, 1 for an installed package, 2 for the lab and 3 for Python itself."""
        if self.file.startswith(LAB_FOLDER):
            return 2
        if re.search("/(site|dist)-packages/", self.file):
            return 1
        return 3 if self.file.startswith(_PYTHON_FOLDERS) else 0


def _place_of(pid: int) -> str:
    """Returns the user's innermost line in a process, or in a `Child` that it awaits, as "env.py, line 12, in step"."""
    import psutil

    frames = _stack(pid)
    with suppress(psutil.Error, ProcessLookupError):
        for child in psutil.Process(pid).children(recursive=True):
            if any(frame.distance == 0 for frame in frames):
                break
            leads_session = os.getsid(child.pid) == child.pid  # as every `Child` does
            if leads_session and child.pid != os.getpid():
                frames += _stack(child.pid)
    if not frames:
        return "an unknown place"
    nearest = min(frames, key=lambda frame: frame.distance)
    return f"{Path(nearest.file).name}, line {nearest.line}, in {nearest.function}"


def _stack(pid: int) -> list[_Frame]:
    """Returns a process's frames, innermost first, without those of the script that called the lab."""
    frames = []
    for fields in re.findall(r'File "(.*)", line (\d+) in (.*)', _ask_for_stack(pid)):
        frames.append(_Frame(*(field.encode().decode("unicode_escape", "replace") for field in fields)))
        if frames[-1].function == "run_in_child":  # in a fork, the frames beyond it are the parent's
            break
    if any(frame.file.startswith(LAB_FOLDER) for frame in frames):
        while not frames[-1].file.startswith(LAB_FOLDER):
            frames.pop()
    return frames


def _ask_for_stack(pid: int) -> str:
    fcntl.lockf(STACKS, fcntl.LOCK_EX)
    try:
        start = os.fstat(STACKS).st_size
        with suppress(ProcessLookupError):
            os.kill(pid, _STACK_SIGNAL)
        answer = b""
        for _ in range(40):  # until an answer has come, and has stopped growing
            time.sleep(0.05)
            previous = answer
            answer = os.pread(STACKS, 1 << 17, start)
            if answer == previous and answer.endswith(b"\n"):
                break
        return answer.decode(errors="replace")
    finally:
        fcntl.lockf(STACKS, fcntl.LOCK_UN)


os.register_at_fork(after_in_child=lambda: faulthandler.unregister(_STACK_SIGNAL))
