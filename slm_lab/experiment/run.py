"""Running the sessions of one spec to their end, and keeping the run folder true while they go."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from slm_lab.experiment.observer import Observer
from slm_lab.experiment.pool import Executor
from slm_lab.experiment.record import save_trial_spec
from slm_lab.experiment.session import Seat
from slm_lab.experiment.worker import Task
from slm_lab.lib.run_folder import RunFolder
from slm_lab.lib.seeds import derive
from slm_lab.lib.summary import SessionSummary, Status, Summary, TrialSummary
from slm_lab.spec.model import Spec
from slm_lab.spec.resolve import PackedSpec


class Run:
    """A run folder that is being written, and the workers that fill it."""

    def __init__(self, folder: RunFolder, summary: Summary, executor: Executor, observer: Observer) -> None:
        self.folder, self.summary, self.executor, self.observer = folder, summary, executor, observer
        self.stopping: Callable[[], bool] = lambda: False

    @contextmanager
    def open(self) -> Iterator[None]:
        """However the block ends, the workers are gone and summary.json says what happened."""
        self.summary.status = "running"
        self.save()
        self.observer.run_started(self.folder)
        try:
            with closing(self.executor), _stop_requests() as self.stopping:
                yield
        except KeyboardInterrupt:
            self.summary.status = "interrupted"
        finally:
            if self.summary.status == "running":
                self.summary.status = "interrupted" if self.stopping() else "failed"
            for trial in self.summary.trials:
                for session in trial.sessions:
                    session.status = "interrupted" if session.status == "running" else session.status
                trial.status = "interrupted" if trial.status == "running" else trial.status
            self.save()

    def save(self) -> None:
        self.folder.write_summary(self.summary)

    def add_trial(self, spec: Spec, compiled: bool) -> TrialSummary:
        index, root = len(self.summary.trials), spec.meta.random_seed or 0
        sessions = [SessionSummary(index=i, seed=derive(root, "session", i)) for i in range(spec.meta.max_session)]
        self.summary.trials.append(trial := TrialSummary(index=index, compiled=compiled, sessions=sessions))
        save_trial_spec(self.folder, index, spec)
        return trial

    def tasks(self, trial: TrialSummary, spec: Spec) -> list[Task]:
        """The work that the trial has left."""
        packed, frames = PackedSpec.of(spec), spec.session_frames
        return [
            Task(packed, self.folder, Seat(trial.index, session.index, session.seed, trial.compiled), frames)
            for session in trial.sessions
            if session.status != "finished" or session.frames < frames
        ]

    def execute(self, tasks: Sequence[Task]) -> None:
        trials = self.summary.trials
        for task in tasks:
            trials[task.seat.trial].status = trials[task.seat.trial].sessions[task.seat.session].status = "running"
            self.observer.session_started(task.key, task.frame)
        self.save()
        for task, outcome in self.executor.run(tasks, self.observer, self.stopping):
            trial = trials[task.seat.trial]
            trial.sessions[task.seat.session] = outcome
            trial.status = combined([session.status for session in trial.sessions])
            self.save()
            self.observer.session_ended(task.key, outcome)
            if outcome.error:
                self.observer.notice(f"{self.folder.prefix(*task.key)} failed: {outcome.error}")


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
