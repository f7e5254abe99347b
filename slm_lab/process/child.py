"""A child process that runs one function, talks over a socket, and never outlives its parent.

Unlike multiprocessing's, it does not import the user's main script again, and it may have children of its own.
Beside the function's own messages, three things reach the parent when it receives:

- A notice that is told in the child is told in the parent.
- An exception in the child is raised. A `LabError` keeps its class, and any other becomes a `RunError`.
- The child's death raises `ChildDied`.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

from slm_lab.lib.errors import LabError, RunError
from slm_lab.lib.notices import Listener, Notice, listening, tell
from slm_lab.process import stalls
from slm_lab.process.failures import describe, is_from_machine, user_traceback
from slm_lab.process.shared_memory import open_shared
from slm_lab.process.streams import sturdy_streams

_PROGRAM = str(Path(__file__).with_name("child_main.py"))
_lifelines: set[int] = set()  # the write ends of pipes whose closing kills this process's children


class ChildDied(RunError):
    """A child ended without being asked to."""

    from_machine = True


class Process(Protocol):
    pid: int

    def wait(self, timeout: float | None = None) -> int: ...


class Child:
    """Runs `function(connection, *args)`. File descriptors in `fds` keep their numbers in the child.

    It has this process's environment variables, and any of `variables` that are not among those.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., None],
        *args: Any,
        fds: Sequence[int] = (),
        variables: dict[str, str] | None = None,
    ) -> None:
        self.name = name
        self.job_name = name  # what a notice of a stall calls it
        self.listener: Listener = tell  # gets its notices
        self.last_heard = 0.0  # by `receive_any`
        self.connection, child_end = Pipe()
        lifeline, self._lifeline = os.pipe()
        _lifelines.add(self._lifeline)
        heartbeat = open_shared()
        self.heartbeat = stalls.Heartbeat(heartbeat)
        protocol_fds = [child_end.fileno(), lifeline, heartbeat, stalls.STACKS]
        self.process = self._start(protocol_fds, fds, variables or {})
        child_end.close()
        os.close(lifeline)
        os.close(heartbeat)
        self.send(import_path())
        self.send((function, args))

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, message: Any) -> None:
        """Sends a message. If the child is dead it does nothing, and `receive` reports the death."""
        with suppress(ConnectionError):
            self.connection.send_bytes(cloudpickle.dumps(message))

    def receive(self) -> Any:
        """Waits for the function's next message, and returns it."""
        while True:
            message = self._read()
            if type(message) is not Notice:
                return message

    def close(self, patience: float = 0.0) -> None:
        """Ends the child and its own children, giving it `patience` seconds to return by itself."""
        if self._lifeline not in _lifelines:
            return
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        _lifelines.remove(self._lifeline)
        os.close(self._lifeline)
        self._lifeline = -1

    def _start(self, protocol_fds: list[int], fds: Sequence[int], variables: dict[str, str]) -> Process:
        output = 2 if sys.stderr else subprocess.DEVNULL
        defaults = {"PYTHONHASHSEED": "0"} | variables  # or a set of strings has another order in each run
        return subprocess.Popen(
            [sys.executable, "-P", _PROGRAM, *map(str, protocol_fds)],
            pass_fds=[*protocol_fds, *fds],
            env=defaults | dict(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=output,  # whatever an environment prints must not mix with results
            stderr=output,
            start_new_session=True,  # Ctrl-C goes to the parent alone, which decides how its children stop
        )

    def _read(self) -> Any:
        """Returns the next thing that arrives. If that is a notice, it has been told."""
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            message = ChildDied(f"{self.name} (process {self.process.pid}) {self._fate()}")
        if isinstance(message, LabError):
            message.child_name = self.name
            raise message
        if type(message) is Notice:
            self.listener(message)
        return message

    def _fate(self) -> str:
        try:
            code = self.process.wait(5)
        except subprocess.TimeoutExpired:
            return "stopped responding"
        if code >= 0:
            return f"exited with status {code}"
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
        return f"was killed by {signal.Signals(-code).name}{hint}"


def import_path() -> list[str]:
    """Returns `sys.path` as a child gets it."""
    return [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100


def receive_any(
    children: Collection[Child], timeout: float | None = None, tell_stalls: bool = True
) -> tuple[Child, Any] | None:
    """Returns the next message of any child, with that child, or None once `timeout` seconds have passed.

    Children that are ready together are taken in turn. An error's `child_name` says which child it came from.
    """
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        if tell_stalls:
            _tell_stalls(children)
        ready: list[Any] = wait(children, min(deadline - time.monotonic(), stalls.TICK))  # type: ignore[arg-type]
        if ready:
            child = min(ready, key=lambda child: child.last_heard)
            child.last_heard = time.monotonic()
            message = child._read()
            if type(message) is not Notice:
                return child, message
        elif time.monotonic() >= deadline:
            return None


def receive_all(children: Sequence[Child]) -> list[Any]:
    """Returns one message from each child. An error is raised only after all have answered, to keep them in step."""
    messages = []
    errors = []
    for child in children:
        try:
            messages.append(child.receive())
        except ChildDied:
            raise
        except LabError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return messages


def close_all(children: Collection[Child], patience: float = 0.0) -> None:
    """Hangs up on every child, and ends those that have not returned within `patience` seconds in all."""
    for child in children:
        child.connection.close()
    deadline = time.monotonic() + patience
    for child in children:
        child.close(max(deadline - time.monotonic(), 0))


@contextmanager
def errors_to_parent(connection: Connection) -> Iterator[None]:
    """Sends an exception to be raised in the parent. A child that goes on after an error puts each request in this."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, ChildDied):  # a grandchild's death, which the parent must not take for this process's
            failure: LabError = RunError(str(error))
        elif isinstance(error, LabError):
            failure = error
        else:
            failure = RunError(describe(error))
        failure.user_traceback = user_traceback(error)  # since frames and causes do not reach another process
        failure.from_machine = is_from_machine(error)
        failure.add_note("".join(traceback.format_exception(error)))
        # An environment can raise the same errors as a hang-up. After a real one, this fails and the process ends.
        connection.send(failure)


def run_in_child(connection: Connection, heartbeat: int, stacks: int) -> None:
    """Receives the function and runs it. This is the child's side of the protocol, which child_main.py calls."""
    if stacks != stalls.STACKS:  # in a fork they are one
        os.dup2(stacks, stalls.STACKS, inheritable=False)
    with (
        sturdy_streams(results=False),
        stalls.Heartbeat(heartbeat).beating(),
        listening(connection.send),
        errors_to_parent(connection),
    ):
        function, args = pickle.loads(connection.recv_bytes())
        gc.freeze()
        gc.enable()
        function(connection, *args)


def _tell_stalls(children: Collection[Child]) -> None:
    for child in children:
        stall = child.heartbeat.new_stall(child.process.pid)
        if stall:
            child.listener(Notice(f"{child.job_name} {stall}"))


def _drop_lifelines() -> None:
    """Closes a fork's copies of the lifelines, which would keep the original process's children alive."""
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_drop_lifelines)
