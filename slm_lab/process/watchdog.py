"""A child that watches this process for stalls, since a process that is stuck in native code can do nothing itself."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection, wait

from slm_lab.process.child import Child
from slm_lab.process.shared_memory import open_shared
from slm_lab.process.stalls import TICK, Heartbeat
from slm_lab.process.streams import printable

_GRACE = 3.0  # seconds to answer an interrupt


@contextmanager
def watched(name: str) -> Iterator[None]:
    """Report a stall on standard error, and end it if the process has been asked to stop."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # signals reach no other
            heard, told, memory = fds = *os.pipe(), open_shared()
            for fd in fds:
                stack.callback(os.close, fd)
            os.set_blocking(told, False)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(told, warn_on_full_buffer=False))
            stack.enter_context(Heartbeat(memory).beating())
            stack.enter_context(closing(Child("the watchdog", _watch, name, heard, memory, fds=[heard, memory])))
        yield


def _watch(_connection: Connection, name: str, signals: int, memory: int) -> None:
    import psutil

    parent, heartbeat, asked_to_stop = psutil.Process(os.getppid()), Heartbeat(memory), False
    while True:
        if wait([signals], TICK):
            asked_to_stop |= not {signal.SIGINT, signal.SIGTERM}.isdisjoint(os.read(signals, 1024))
        if parent.status() != psutil.STATUS_STOPPED and (news := heartbeat.new_stall(parent.pid)):
            print(printable(f"{name} {news}"), file=sys.stderr)
        if asked_to_stop and heartbeat.stalled:
            time.sleep(1)  # so that this counts as a second request, which does not wait
            parent.send_signal(signal.SIGINT)
            time.sleep(_GRACE)
            heartbeat.new_stall(parent.pid)
            if heartbeat.stalled:
                print(printable(f"{name} does not answer, and is killed. The run can be resumed."), file=sys.stderr)
                parent.kill()
