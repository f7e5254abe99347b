"""The one loop that hands out tasks and takes results. A trial, a search and a study are strategies over it."""

import signal
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from slm_lab.experiment.executors.pool import Event, Executor, Lost
from slm_lab.experiment.executors.worker import Key, Task
from slm_lab.experiment.run import Run
from slm_lab.lib.notices import Notice, listening, notify
from slm_lab.process.signals import handling
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Cell, SessionSummary, Status, Summary, TrialSummary
from slm_lab.session import Progress

Stages = Iterator[Sequence[Task]]


class Observer:
    """Receives a run's progress. The command line uses a subclass to draw progress bars."""

    def run_started(self, folder: RunFolder, summary: Summary) -> None: ...

    def session_queued(self, key: Key, frames: int) -> None: ...

    def progressed(self, key: Key, progress: Progress) -> None: ...

    def session_ended(self, key: Key, summary: SessionSummary) -> None: ...

    def trial_ended(self, trial: TrialSummary, done: int, total: int, seconds_left: float | None) -> None: ...

    def cell_ended(self, cell: Cell, score: float | None) -> None: ...


class Strategy(ABC):
    """Decides what trains. It keeps its whole state in the run's summary, so resuming is running it again."""

    seconds_between_saves = 0.0  # of those that record only that sessions have started

    def __init__(self, run: Run, observer: Observer) -> None:
        self.run = run
        self.observer = observer

    @abstractmethod
    def stages(self) -> Stages:
        """Yields tasks that may run side by side, and the next ones once their results are in the summary.

        After the last stage it sets the run's status. If the run is stopped, it is not asked for more.
        """

    @abstractmethod
    def trial_ended(self, index: int) -> None:
        """Is called when every session of a trial, or of a study's cell, has finished or failed."""

    def run_of(self, task: Task) -> Run:
        """Returns the run that records a task."""
        return self.run

    def started(self, task: Task) -> None:
        self.run_of(task).summary.trial(task.config.trial).sessions[task.config.session].status = "running"

    def close(self, unfinished: Status) -> None:
        self.run.close(unfinished)


class Scheduler:
    """Stops on request, retries lost tasks, and tells the observer how sessions fare.

    It calls `meanwhile` once, with the first task that starts, for work that can be done while the workers train.
    """

    def __init__(self, strategy: Strategy, executor: Executor, meanwhile: Callable[[Task], None] | None = None) -> None:
        self.strategy = strategy
        self.executor = executor
        self.observer = strategy.observer
        self.stopping = False
        self._meanwhile = meanwhile
        self._may_interrupt = True
        self._signals: dict[int, float] = {}  # when each was first received
        self._losses: Counter[Key] = Counter()
        self._unsaved: set[Run] = set()
        self._next_save = 0.0

    def complete(self) -> None:
        """Runs every stage. However that ends, summary.json says what happened."""
        run = self.strategy.run
        run.summary.status = "running"
        self.observer.run_started(run.folder, run.summary)
        try:
            with listening(run.tell), ExitStack() as stack:
                if threading.current_thread() is threading.main_thread():
                    stack.enter_context(handling(signal.SIGINT, self._stop))
                    stack.enter_context(handling(signal.SIGTERM, self._stop))
                for tasks in self.strategy.stages():
                    if tasks and not self.stopping:
                        self._execute(tasks)
                    if self.stopping:
                        break
        except KeyboardInterrupt:
            self.stopping = True
        finally:
            self.strategy.close("interrupted" if self.stopping else "failed")

    def _stop(self, number: int) -> None:
        """Asks sessions to stop where they can be saved. A second request does not wait for them."""
        self.stopping = True
        # `timeout` and its like send one SIGTERM twice: to the process, and at once to its group.
        is_second_interrupt = number == signal.SIGINT and number in self._signals
        self._signals.setdefault(number, time.monotonic())
        is_second_request = is_second_interrupt or time.monotonic() - min(self._signals.values()) >= 1
        if is_second_request and self._may_interrupt:
            raise KeyboardInterrupt

    def _execute(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self.strategy.run_of(task).queued(task)
            self.observer.session_queued(task.key, task.frame)
        for run in dict.fromkeys([*map(self.strategy.run_of, tasks), self.strategy.run]):
            run.save()
            for kind, text in run.summary.warnings.items():  # from setting a trial up, or from before a resume
                run.tell(Notice(text, kind))
        for task, result in self.executor.run(tasks, self._hear, lambda: self.stopping):
            if isinstance(result, Lost):
                self._retry(task, result)
            else:
                self._record(task, result)

    def _hear(self, task: Task, event: Event) -> None:
        if isinstance(event, Notice):
            self.strategy.run_of(task).tell(event)
        elif isinstance(event, Progress):
            self.observer.progressed(task.key, event)
        else:
            self.strategy.started(task)
            self._unsaved.add(self.strategy.run_of(task))
        if self._unsaved and time.monotonic() >= self._next_save:
            while self._unsaved:
                self._unsaved.pop().save()
            self._next_save = time.monotonic() + self.strategy.seconds_between_saves
        if self._meanwhile:
            self._may_interrupt = False  # an import that is cut short leaves its library broken
            self._meanwhile(task)
            self._meanwhile = None
            self._may_interrupt = True

    def _retry(self, task: Task, lost: Lost) -> None:
        """Hands a task out again, or records its failure if it has been lost too often."""
        self._losses[task.key] += 1
        losses = self._losses[task.key]
        if losses <= lost.retries and not self.stopping:
            notify(f"{task.name} resumes from its last checkpoint: {lost.cause}")
            self.executor.again(task)
            return
        error = f"{lost.cause.rstrip('.')}; the session was lost {losses} times" if losses > 1 else lost.cause
        failure = {"status": "failed", "frames": lost.frames, "error": error, "lost": True}
        self._record(task, task.blank_summary().model_copy(update=failure))

    def _record(self, task: Task, outcome: SessionSummary) -> None:
        if outcome.status == "failed" and self.stopping:  # the signal may have ended its simulator too
            outcome = outcome.model_copy(update={"status": "interrupted", "error": None, "lost": False})
        if outcome.status == "interrupted":  # SIGTERM may have reached its worker alone
            self.stopping = True
        run = self.strategy.run_of(task)
        trial = run.ended(task, outcome)
        self.observer.session_ended(task.key, outcome)
        if outcome.error:
            notify(f"Error: {task.name} failed: {outcome.error}")
        if trial.status in ("finished", "failed"):
            self.strategy.trial_ended(task.key[0])
        run.save()
