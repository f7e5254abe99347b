"""The unit of work, and the loop of a process that does such units."""

import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from slm_lab.experiment.observer import Key, Progress, notices_to
from slm_lab.kernel import BuildError, TraceError
from slm_lab.lib.alerts import alerts_to
from slm_lab.lib.errors import InputError, RunError
from slm_lab.process.failures import describe, is_from_machine, user_traceback
from slm_lab.process.machine import keep_freed_memory
from slm_lab.process.signals import handling
from slm_lab.process.streams import printable
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary
from slm_lab.session import Interrupted, LiveSession, SessionConfig
from slm_lab.spec.resolve import PackedSpec


@dataclass(frozen=True)
class Task:
    """Advance one session to `frame`, and there finish it if it is the `last`."""

    spec: PackedSpec
    folder: RunFolder
    config: SessionConfig
    frame: int
    last: bool = True
    evaluated: bool = True  # whether to evaluate it there, even if it goes on
    shared_memory: int | None = None  # a descriptor, in a distributed trial
    cell: int | None = None  # in a study, where every folder has a trial 0

    @property
    def key(self) -> Key:
        """Tells it from the other sessions that the scheduler has."""
        return self.config.trial if self.cell is None else self.cell, self.config.session

    @property
    def place(self) -> Key:
        """Its trial and session in its own folder."""
        return self.config.trial, self.config.session

    @property
    def name(self) -> str:
        return self.folder.prefix(*self.place)

    @property
    def distributed(self) -> bool:
        return bool(self.spec.saved["meta"]["distributed"])

    def for_another_machine(self) -> Self:
        """An id that a user's module registers is looked up again there, once that module's file has arrived."""
        by_module = ":" in self.spec.saved["env"]["name"]
        return replace(self, spec=self.spec._replace(registered=None)) if by_module else self


class Host:
    """The sessions that live in one process. One stays between tasks, since not every environment can be restored."""

    def __init__(self) -> None:
        self.sessions: dict[Key, LiveSession] = {}
        self.baselines: dict[str, float] = {}  # random play's return, which all the trials of a search share

    def do(self, task: Task, on_progress: Callable[[Progress], None]) -> SessionSummary:
        """A session's failure is a result, never an exception."""
        session = self.sessions.pop(task.key, None)
        try:
            if session is None:
                session = LiveSession(task.spec.unpack(), task.folder, task.config, self.baselines)
                if task.shared_memory is not None:
                    session.join(task.shared_memory)
            session.on_progress = on_progress
            try:
                summary = session.advance(task.frame)
                if task.last:
                    return session.finish()
                if task.evaluated:
                    summary = session.evaluate()
            except Interrupted:
                session.save()
                return _ended(task, session, status="interrupted")
            session.save()
            if not session.spec.exclusive:  # or its environment would keep the next session's from opening
                self.sessions[task.key] = session
            return summary
        except (Exception, SystemExit) as error:
            message, own = _explain(error, task.folder.log(*task.place)), user_traceback(error)
            with suppress(Exception):  # nothing may hide the first error
                if session:
                    session.fail()
            failure = {"error": message, "traceback": own and printable(own), "lost": is_from_machine(error)}
            return _ended(task, session, status="failed", **failure)
        finally:
            if session and task.key not in self.sessions:
                session.close()


def _ended(task: Task, session: LiveSession | None, **outcome: Any) -> SessionSummary:
    summary = session.summarise() if session else SessionSummary(index=task.config.session, seed=task.config.seed)
    return summary.model_copy(update=outcome)


def _explain(error: BaseException, log: Path) -> str:
    message = str(error) if isinstance(error, RunError | InputError | BuildError | TraceError) else describe(error)
    try:
        with log.open("a", encoding="utf-8", errors="backslashreplace") as file:
            traceback.print_exception(error, file=file)
    except OSError:  # the disk may be what failed
        pass
    return printable(message)


def serve(connection: Connection) -> None:
    """Do tasks until the parent hangs up. Sends progress, notices as strings, and a summary for each task.

    Any message during a task, or SIGTERM, asks the session to stop.
    """
    terminated: list[int] = []

    def on_progress(progress: Progress) -> None:
        connection.send(progress)
        if terminated or connection.poll():
            raise Interrupted

    keep_freed_memory()
    host = Host()
    with (
        handling(signal.SIGTERM, terminated.append),
        notices_to(connection.send),
        alerts_to(lambda alert: connection.send(alert.line)),
    ):
        while True:
            if isinstance(task := connection.recv(), Task):
                connection.send(host.do(task, on_progress))
