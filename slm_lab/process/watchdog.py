"""A child that watches this process for stalls, since a process that is stuck in native code can do nothing itself."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection, wait

import psutil

from slm_lab.lib.notices import printable
from slm_lab.process.child import Child
from slm_lab.process.shared_memory import open_shared
from slm_lab.process.stalls import TICK, Heartbeat

_GRACE = 3.0  # seconds to answer an interrupt


@contextmanager
def watched(name: str) -> Iterator[None]:
    """Starts a watchdog that reports stalls of this process, and kills it if it is stalled when asked to stop."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # signals reach no other
            signals, wakeup = os.pipe()
            memory = open_shared()
            for fd in (signals, wakeup, memory):
                stack.callback(os.close, fd)
            os.set_blocking(wakeup, False)
            previous_wakeup = signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
            stack.callback(signal.set_wakeup_fd, previous_wakeup)
            stack.enter_context(Heartbeat(memory).beating())
            stack.enter_context(closing(Child("the watchdog", _watch, name, signals, memory, fds=[signals, memory])))
        yield


def _watch(_connection: Connection, name: str, signals: int, memory: int) -> None:
    parent = psutil.Process(os.getppid())
    heartbeat = Heartbeat(memory)
    asked_to_stop = False
    while True:
        if wait([signals], TICK):
            received = os.read(signals, 1024)
            asked_to_stop |= signal.SIGINT in received or signal.SIGTERM in received
        if parent.status() != psutil.STATUS_STOPPED:
            stall = heartbeat.new_stall(parent.pid)
            if stall:
                print(printable(f"{name} {stall}"), file=sys.stderr)
        if asked_to_stop and heartbeat.stalled:
            time.sleep(1)  # so that this counts as a second request, which does not wait
            parent.send_signal(signal.SIGINT)
            time.sleep(_GRACE)
            heartbeat.new_stall(parent.pid)
            if heartbeat.stalled:
                print(
                    printable(f"{name} does not respond, so it is being killed. The run can be resumed."),
                    file=sys.stderr,
                )
                parent.kill()
