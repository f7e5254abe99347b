"""The unit of work, and the loop of a process that does such units."""

import signal
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from slm_lab.kernel import BuildError, TraceError
from slm_lab.lib.errors import Diverged, LabError
from slm_lab.lib.notices import printable
from slm_lab.lib.secrets import scrubbed
from slm_lab.process.failures import describe, is_from_machine, user_traceback
from slm_lab.process.machine import keep_freed_memory
from slm_lab.process.signals import handling
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary
from slm_lab.session import Interrupted, LiveSession, Progress, SessionConfig
from slm_lab.session.evaluators import Evaluation
from slm_lab.spec.stored import PackedSpec

Key = tuple[int, int]  # the index of a trial or of a study's cell, and that of a session


@dataclass(frozen=True)
class Task:
    """Advance one session to `frame`, and there finish it if this task is its `last`."""

    spec: PackedSpec
    folder: RunFolder
    config: SessionConfig
    frame: int
    last: bool = True
    evaluated: bool = True  # whether to evaluate it there, even if it continues
    shared_memory: int | None = None  # a descriptor, in a distributed trial
    cell: int | None = None  # tells apart the folders of a study, each of which has a trial 0
    env_steps: dict[str, int] = field(default_factory=dict)  # that the session is known to have taken

    @property
    def key(self) -> Key:
        """Returns what tells the session from all others that the scheduler has."""
        return self.config.trial if self.cell is None else self.cell, self.config.session

    @property
    def place(self) -> Key:
        """Returns the trial and the session within their own folder."""
        return self.config.trial, self.config.session

    @property
    def name(self) -> str:
        return self.folder.prefix(*self.place)

    @property
    def distributed(self) -> bool:
        return bool(self.spec.saved["meta"]["distributed"])

    def blank_summary(self) -> SessionSummary:
        return SessionSummary(index=self.config.session, seed=self.config.seed)


class Host:
    """The sessions that live in one process. Each stays between tasks, since not every environment can be restored."""

    def __init__(self) -> None:
        self.sessions: dict[Key, LiveSession] = {}
        self.baselines: dict[str, Evaluation] = {}  # the random baselines, which all the trials of a search share

    def do(self, task: Task, on_progress: Callable[[Progress], None]) -> SessionSummary:
        """Does a task and returns its outcome. A session's failure is an outcome, never an exception."""
        session = self.sessions.pop(task.key, None)
        try:
            if session is None:
                session = LiveSession(task.spec.within(task.folder).unpack(), task.folder, task.config, self.baselines)
                # Its checkpoint may be older than its last evaluations and its test.
                session.summary.env_steps = dict(Counter(session.summary.env_steps) | Counter(task.env_steps))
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
                return session.summarise().model_copy(update={"status": "interrupted"})
            session.save()
            if not session.spec.exclusive:  # or its environment would keep the next session's from opening
                self.sessions[task.key] = session
            return summary
        except (Exception, SystemExit) as error:
            failure = _log_failure(task, error)
            if session is None:
                return task.blank_summary().model_copy(update=failure)
            with suppress(Exception):  # nothing may hide the first error
                session.fail()
            return session.summarise().model_copy(update=failure)
        finally:
            if session and task.key not in self.sessions:
                session.close()


def _log_failure(task: Task, error: BaseException) -> dict[str, Any]:
    """Writes an error to the session's log, and returns the fields of its summary that describe the error."""
    log = task.folder.log(*task.place)
    with suppress(OSError), log.open("a", encoding="utf-8", errors="backslashreplace") as file:  # the disk may be full
        file.write(scrubbed("".join(traceback.format_exception(error))))
    message = str(error) if isinstance(error, LabError | BuildError | TraceError) else describe(error)
    frames = printable(user_traceback(error) or "") or None
    causes = {"lost": is_from_machine(error), "diverged": isinstance(error, Diverged)}
    return {"status": "failed", "error": printable(message), "traceback": frames, **causes}


def serve(connection: Connection) -> None:
    """Answers each task with progress and then a summary. Any message during a task, or SIGTERM, stops the session."""
    signals: list[int] = []

    def on_progress(progress: Progress) -> None:
        connection.send(progress)
        if signals or connection.poll():
            raise Interrupted

    keep_freed_memory()
    host = Host()
    with handling(signal.SIGTERM, signals.append):
        while True:
            message = connection.recv()
            if isinstance(message, Task):
                connection.send(host.do(message, on_progress))
