"""Handing out the sessions of a run, and keeping its summary true while they go."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from slm_lab.experiment.observer import Observer
from slm_lab.experiment.record import save_trial_spec
from slm_lab.experiment.session import Seat
from slm_lab.experiment.workers.pool import Executor
from slm_lab.experiment.workers.worker import Task
from slm_lab.lib.runs.folder import RunFolder
from slm_lab.lib.runs.summary import SessionSummary, Status, Summary, TrialSummary
from slm_lab.lib.seeds import derive
from slm_lab.spec.model import Spec
from slm_lab.spec.resolve import PackedSpec


class Run:
    """A run folder that is being written, and the workers that fill it."""

    def __init__(self, folder: RunFolder, summary: Summary, executor: Executor, observer: Observer) -> None:
        self.folder, self.summary, self.executor, self.observer = folder, summary, executor, observer
        self.stopping: Callable[[], bool] = lambda: False
        self.on_trial_end: Callable[[TrialSummary], None] = lambda trial: None

    @contextmanager
    def open(self) -> Iterator[None]:
        """However the block ends, summary.json says what happened."""
        self.summary.status = "running"
        self.observer.run_started(self.folder, self.summary)
        try:
            with _stop_requests() as self.stopping:
                yield
        except KeyboardInterrupt:
            self.summary.status = "interrupted"
        finally:
            if self.summary.status == "running":
                self.summary.status = "interrupted" if self.stopping() else "failed"
            for trial in (*self.summary.trials, *self.summary.checks):
                for session in trial.sessions:
                    session.status = "interrupted" if session.status == "running" else session.status
                trial.status = "interrupted" if trial.status == "running" else trial.status
            self.save()

    def save(self) -> None:
        self.folder.write_summary(self.summary)

    def set_up(self, trial: TrialSummary, spec: Spec, compiled: bool) -> None:
        seeds = [derive(spec.meta.random_seed or 0, "session", i) for i in range(spec.meta.max_session)]
        trial.compiled, trial.sessions = compiled, [SessionSummary(index=i, seed=seed) for i, seed in enumerate(seeds)]
        save_trial_spec(self.folder, trial.index, spec)

    def tasks(self, trial: TrialSummary, spec: Spec, frame: int | None = None, last: bool = True) -> list[Task]:
        """What takes the trial's sessions to `frame`, or to their end. A search gives up on a session that failed."""
        packed, frame = PackedSpec.of(spec), frame or spec.session_frames
        return [
            Task(packed, self.folder, Seat(trial.index, session.index, session.seed, trial.compiled), frame, last)
            for session in trial.sessions
            if session.status != "finished" or session.frames < frame
            if session.status != "failed" or self.summary.mode != "search"
        ]

    def execute(self, tasks: Sequence[Task]) -> None:
        if not tasks or self.stopping():
            return
        for task in tasks:
            trial = self.summary.trial(task.seat.trial)
            trial.status = trial.sessions[task.seat.session].status = "running"
            self.observer.session_started(task.key, task.frame)
        self.save()
        for task, outcome in self.executor.run(tasks, self.observer, lambda: self.stopping()):
            if outcome.status == "interrupted":  # SIGTERM may have reached its worker alone
                self.stopping = lambda: True
            trial = self.summary.trial(task.seat.trial)
            trial.sessions[task.seat.session] = outcome
            trial.status = combined([session.status for session in trial.sessions])
            trial.error = next((session.error for session in trial.sessions if session.error), None)
            self.observer.session_ended(task.key, outcome)
            if outcome.error:
                self.observer.notice(f"{self.folder.prefix(*task.key)} failed: {outcome.error}")
            if trial.status in ("finished", "failed"):
                self.on_trial_end(trial)
            self.save()


def combined(statuses: Sequence[str]) -> Status:
    order: tuple[Status, ...] = ("running", "interrupted", "failed")
    return next((status for status in order if status in statuses), "finished")


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """The first Ctrl-C or SIGTERM asks sessions to stop where they are whole. A second Ctrl-C does not wait."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
