"""What a job does on its node: it runs its tasks in the same supervised workers as a local run."""

import hashlib
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

import cloudpickle
import numpy as np

from slm_lab.experiment.executors.pool import Event, Lost, WorkerPool
from slm_lab.experiment.executors.slurm.messages import MessageFile, is_an_outcome
from slm_lab.experiment.executors.worker import Task
from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import Notice
from slm_lab.lib.secrets import revealed, scrubbed
from slm_lab.process.signals import handling
from slm_lab.runs.summary import SessionSummary
from slm_lab.session import Progress

_KEY = "SLM_LAB_JOB_KEY"
_SAFE_PATH = "PYTHONSAFEPATH"  # or a file in the working folder could take a library's place
_PERIOD = 1.0  # seconds between a session's reports of progress, and between looks at its ticket


def job_variables(key: str) -> dict[str, str]:
    """Returns the environment variables that a job needs."""
    return {_KEY: key, _SAFE_PATH: "1"}


def job_call(tasks: Sequence[Task], token: str, key: str) -> Callable[[], None]:
    """Returns what submitit is to store in a file and call on the node.

    A spec or the user's code may hold a password. So the tasks are encrypted, with a key that is in no file of ours.
    """
    import_path = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100
    return partial(_main, _ciphered(cloudpickle.dumps(tasks), key, token), token, import_path)


def _ciphered(data: bytes, key: str, token: str) -> bytes:
    """Encrypts or decrypts, with a SHAKE-256 key stream that no other job has."""
    stream = hashlib.shake_256(f"{key} {token}".encode()).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()


def _main(encrypted: bytes, token: str, import_path: list[str]) -> None:
    os.environ.pop(_SAFE_PATH, None)
    sys.path[:] = import_path
    tasks = pickle.loads(_ciphered(encrypted, os.environ.pop(_KEY), token))
    NodeJob(tasks, token).run()
    os._exit(0)  # the outcomes have been sent, so submitit need not store a result


class NodeJob:
    """Does one session's task, or those of one distributed trial. Slurm may start it again after a preemption."""

    def __init__(self, tasks: Sequence[Task], token: str) -> None:
        self.tasks = tasks
        self.token = token
        self.tickets = [task.folder.ticket(*task.place) for task in tasks]
        self.messages = MessageFile(tasks[0].folder, token)
        self._signals: list[int] = []
        self._must_stop = False
        self._next_look = 0.0
        self._next_report: dict[int, float] = {}

    def run(self) -> None:
        if not self._has_tickets():
            return
        with suppress(InputError):  # which the session itself will report
            revealed(self.tasks[0].spec.saved)  # so that this process knows what to leave out of messages
        with ExitStack() as stack:
            for ticket in self.tickets:
                stack.enter_context(ticket.locked())
            for number in (signal.SIGURG, signal.SIGTERM, signal.SIGUSR2):  # submitit would ignore SIGTERM
                stack.enter_context(handling(number, self._signals.append))
            for session, outcome in self._train().items():
                self.messages.send(session, outcome)

    def _train(self) -> dict[int, SessionSummary | Lost]:
        done = {session for session, message in self.messages.receive() if is_an_outcome(message)}
        tasks = [task for task in self.tasks if task.config.session not in done]
        outcomes = {}
        with closing(WorkerPool(1)) as pool:
            for task, outcome in pool.run(tasks, self._hear, self._stopping):
                is_lost = isinstance(outcome, Lost)
                self._must_stop |= is_lost  # a distributed trial goes on as a whole, in one job
                has_failed = isinstance(outcome, Lost) or outcome.status == "failed"
                if not (has_failed and self._signals):  # the signal may have ended its simulator too
                    outcomes[task.config.session] = outcome
        return outcomes

    def _hear(self, task: Task, event: Event) -> None:
        session = task.config.session
        if isinstance(event, Notice):
            event = event._replace(text=scrubbed(event.text))
        elif isinstance(event, Progress):
            if time.monotonic() < self._next_report.get(session, 0):
                return
            self._next_report[session] = time.monotonic() + _PERIOD
        self.messages.send(session, event)

    def _stopping(self) -> bool:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _PERIOD
            with suppress(OSError):  # a network disk may fail for a moment
                self._must_stop |= not self._has_tickets()
        return self._must_stop or bool(self._signals)

    def _has_tickets(self) -> bool:
        tickets = [file.read() for file in self.tickets]
        return all(ticket and ticket.token == self.token for ticket in tickets)
