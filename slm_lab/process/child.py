"""A child process that runs one function, talks over a socket, and never outlives its parent.

Unlike multiprocessing's, it does not import the user's main script again, and it may have children of its own.
This file is also the child's program, so at the top it imports the standard library alone.
"""

import contextlib
import fcntl
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

_lifelines: set[int] = set()  # the ends that this process holds


class ChildDied(RuntimeError):
    """A child ended without being asked to."""


class Child:
    """Runs `function(connection, *args)`. File descriptors in `fds` keep their numbers in the child."""

    def __init__(self, name: str, function: Callable[..., None], *args: Any, fds: Sequence[int] = ()) -> None:
        from slm_lab.process import shared_memory, stalls

        self.name = name
        self.connection, theirs = Pipe()
        lifeline, self._lifeline = os.pipe()
        _lifelines.add(self._lifeline)
        self.pulse = stalls.Pulse(pulse := shared_memory.open_shared())
        own, output = [theirs.fileno(), lifeline, pulse, stalls.ANSWERS], 2 if sys.stderr else subprocess.DEVNULL
        self.process = subprocess.Popen(
            [sys.executable, "-P", __file__, *map(str, own)],
            pass_fds=[*own, *fds],
            env={"PYTHONHASHSEED": "0"} | dict(os.environ),  # or a set of strings has another order in each run
            stdin=subprocess.DEVNULL,
            stdout=output,  # whatever an environment prints must not mix with results
            stderr=output,
            start_new_session=True,  # Ctrl-C goes to the parent alone, which decides how its children stop
        )
        theirs.close()
        os.close(lifeline)
        os.close(pulse)
        self.send([os.path.abspath(folder) for folder in sys.path])  # noqa: PTH100
        self.send((function, args))

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, message: Any) -> None:
        """Sending to a dead child does nothing: its death is reported by `receive`."""
        import cloudpickle

        with contextlib.suppress(ConnectionError):
            self.connection.send_bytes(cloudpickle.dumps(message))

    def receive(self) -> Any:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            raise ChildDied(f"{self.name} (process {self.process.pid}) {self._fate()}") from None

    def stall(self) -> str | None:
        """What to say after its name, once, when it has been in one call to an environment for too long."""
        return self.pulse.news(self.process.pid)

    def close(self, patience: float = 0.0) -> None:
        """End the child and its own children, giving it `patience` seconds to return by itself."""
        if self._lifeline not in _lifelines:
            return
        self.connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        _lifelines.remove(self._lifeline)
        os.close(self._lifeline)
        self._lifeline = -1

    def _fate(self) -> str:
        try:
            code = self.process.wait(5)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if code >= 0:
            return f"exited with status {code}"
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
        return f"was killed by {signal.Signals(-code).name}{hint}"


def _drop_lifelines() -> None:
    """A fork must not keep the children of the process that it came from alive."""
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_drop_lifelines)


def _end_with_parent(lifeline: int) -> None:
    if sys.platform == "linux":  # the system itself sends the signal, since this thread may never get the GIL again
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    os.read(lifeline, 1)  # nothing is ever written, so this returns when the parent is gone
    os.killpg(0, signal.SIGKILL)


def _main(socket: int, lifeline: int, pulse: int, answers: int) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray's processes block SIGINT
    os.set_inheritable(socket, False)  # or a program that an environment starts would hide this process's death
    os.register_at_fork(after_in_child=lambda: connection.close())
    threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()
    connection = Connection(socket)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # a child is killed, which flushes nothing
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has hung up
        sys.path[:] = connection.recv()
        from slm_lab.process import stalls, streams

        os.dup2(answers, stalls.ANSWERS, inheritable=False)
        with streams.sturdy_streams(results=False), stalls.Pulse(pulse).beating():
            gc.disable()  # it would walk torch's modules many times while they load
            function, args = pickle.loads(connection.recv_bytes())
            gc.freeze()
            gc.enable()
            function(connection, *args)
    os._exit(0)  # unloading torch takes longer than anything that is left to do


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
