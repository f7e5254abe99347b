"""The child processes of one session. If one fails or dies, the session ends with its name and error."""

import logging
import os
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from slm_lab.algorithm import Algorithm
from slm_lab.kernel import Compiler
from slm_lab.lib.alerts import Alert, alerts_to, once_each, warn
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import GlobalStreams, derive
from slm_lab.process.child import Child, ChildDied
from slm_lab.process.signals import handling
from slm_lab.process.user_code import carry_traceback, describe
from slm_lab.spec.model import Spec
from slm_lab.spec.resolve import PackedSpec

# Gets its connection, the spec, its own copy of the algorithm, its seed and the shared memory's descriptor.
Job = Callable[[Connection, Spec, Algorithm, int, int], None]
_PATIENCE = 1.0  # seconds
IN_OTHER_PROCESSES = "they were in the processes of an asynchronous run"  # why environments cannot be restored


class Children:
    """Its processes start on first use, and share the memory `fd`, which `close` closes."""

    def __init__(self, role: str, job: Job, spec: Spec, compiled: bool, fd: int) -> None:
        self.role, self.size, self.fd = role, spec.helpers, fd
        self.members: list[Child] = []
        self._arguments = (job, PackedSpec.of(spec), compiled, fd)
        self._turn = 0

    def start(self, seed: int) -> None:
        for i in range(self.size):
            arguments = (*self._arguments, derive(seed, self.role, i))
            self.members.append(Child(f"{self.role} {i}", _work, *arguments, fds=[self.fd]))

    def receive(self, timeout: float = 0.1) -> tuple[Child, Any] | None:
        """The next message from any member, taking them in turn when several are ready."""
        for child in self.members:
            if news := child.stall():
                logging.getLogger(__name__).warning("%s %s", child.name, news)
        ready = wait(self.members, timeout)  # type: ignore[arg-type]
        if not ready:
            return None
        self._turn += 1
        member: Any = ready[self._turn % len(ready)]
        try:
            message = member.receive()
        except ChildDied as death:
            raise RunError(str(death)) from None
        if isinstance(message, RunError):
            message.args = (f"{member.name}: {message}",)
            raise message
        if isinstance(message, Alert):
            warn(*message)
            return None
        return member, message

    def close(self) -> None:
        """Hang up on every member, and end those that have not closed their environments within a second."""
        for member in self.members:
            member.connection.close()
        deadline = time.monotonic() + _PATIENCE
        for member in self.members:
            member.close(max(deadline - time.monotonic(), 0))
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1


@handling(signal.SIGTERM)  # sent to a whole job, it is the session's to answer
def _work(connection: Connection, job: Job, packed: PackedSpec, compiled: bool, fd: int, seed: int) -> None:
    logging.getLogger("slm_lab").addHandler(logging.NullHandler())
    try:
        spec = packed.unpack()
        torch.set_num_threads(spec.meta.num_threads)
        with GlobalStreams(seed).active(), alerts_to(once_each(connection.send)):
            job(connection, spec, spec.make_algorithm(seed, Compiler(compiled)), seed, fd)
    except (Exception, SystemExit) as error:
        # An environment can raise the same errors as a hang-up. After a real one, this fails and the process ends.
        carry_traceback(failure := RunError(str(error) if isinstance(error, RunError) else describe(error)), error)
        connection.send(failure)
