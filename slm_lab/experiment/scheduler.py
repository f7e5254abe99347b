"""The one loop that hands out tasks and takes results. A trial, a search and a study are policies over it."""

import signal
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from slm_lab.experiment.executors.pool import Executor, Lost
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.observer import Key, Observer, Progress
from slm_lab.experiment.run import Run
from slm_lab.lib.alerts import Alert, AlertLine, alerts_to
from slm_lab.process.signals import handling
from slm_lab.runs.summary import SessionSummary, Status, TrialSummary

Stages = Iterator[Sequence[Task]]


class RunPolicy(ABC):
    """Decides what trains. It keeps its whole state in the run's summary, so resuming is running it again."""

    seconds_between_saves = 0.0  # that tell only of sessions having begun

    def __init__(self, run: Run, observer: Observer) -> None:
        self.run, self.observer = run, observer

    @abstractmethod
    def stages(self) -> Stages:
        """Tasks that may run side by side, and once their results are in the summary, the next.

        After the last it sets the run's status. If the run is stopped, it is not asked for more.
        """

    def trial_ended(self, trial: TrialSummary) -> None:  # noqa: B027
        """Every session of a trial has finished or failed."""

    def part(self, task: Task) -> "RunPolicy":
        """The policy whose run records a task."""
        return self

    def began(self, task: Task) -> None:
        self.run.began(task)

    def warn(self, alert: Alert) -> None:
        if self.run.warn(alert):
            self.observer.notice(alert.line)

    def close(self, unfinished: Status) -> None:
        self.run.close(unfinished)


class _Relay(Observer):
    """Passes on what sessions say, and keeps with the run their warnings and that they have begun."""

    def __init__(self, policy: RunPolicy, tasks: Sequence[Task]) -> None:
        self.policy, self.observer, self.tasks = policy, policy.observer, {task.key: task for task in tasks}
        self._begun: set[Key] = set()
        self._unsaved: set[Run] = set()
        self._next_save = 0.0

    def notice(self, text: str) -> None:
        self.observer.notice(text)

    def heard(self, key: Key, text: str) -> None:
        if isinstance(text, AlertLine):
            self.policy.part(self.tasks[key]).warn(text.alert)
        else:
            self.observer.notice(text)

    def began(self, key: Key) -> None:
        if key not in self._begun:
            self._begun.add(key)
            (part := self.policy.part(self.tasks[key])).began(self.tasks[key])
            self._unsaved.add(part.run)
        if self._unsaved and time.monotonic() >= self._next_save:
            while self._unsaved:
                self._unsaved.pop().save()
            self._next_save = time.monotonic() + self.policy.seconds_between_saves

    def progressed(self, key: Key, progress: Progress) -> None:
        self.began(key)  # from Ray, this is the first that is heard of it
        self.observer.progressed(key, progress)

    def ended(self, key: Key) -> None:
        self._begun.add(key)  # progress may still be on its way


class Scheduler:
    """Stops on request, retries lost tasks, and tells the observer how sessions fare."""

    def __init__(self, executor: Executor, observer: Observer) -> None:
        self.executor, self.observer = executor, observer
        self.stopping: Callable[[], bool] = lambda: False
        self._losses: Counter[Key] = Counter()

    def complete(self, policy: RunPolicy) -> None:
        """However this ends, summary.json says what happened."""
        run, interrupted = policy.run, False
        run.summary.status = "running"
        self.observer.run_started(run.folder, run.summary)
        try:
            with _stop_requests() as self.stopping, alerts_to(policy.warn):
                for tasks in policy.stages():
                    if tasks and not self.stopping():
                        self._execute(policy, tasks)
                    if self.stopping():
                        break
        except KeyboardInterrupt:
            interrupted = True
        finally:
            policy.close("interrupted" if interrupted or self.stopping() else "failed")

    def _execute(self, policy: RunPolicy, tasks: Sequence[Task]) -> None:
        for task in tasks:
            policy.part(task).run.queued(task)
            self.observer.session_started(task.key, task.frame)
        for run in dict.fromkeys([*(policy.part(task).run for task in tasks), policy.run]):
            run.save()
            for alert in run.summary.warnings.items():  # those from setting a trial up, and from before a resume
                self.observer.notice(Alert(*alert).line)
        relay = _Relay(policy, tasks)
        for task, result in self.executor.run(tasks, relay, lambda: self.stopping()):
            if (outcome := self._retry(task, result) if isinstance(result, Lost) else result) is None:
                continue
            if outcome.status == "failed" and self.stopping():  # the signal may have ended its simulator too
                outcome = outcome.model_copy(update={"status": "interrupted", "error": None, "lost": False})
            if outcome.status == "interrupted":  # SIGTERM may have reached its worker alone
                self.stopping = lambda: True
            relay.ended(task.key)
            trial = (part := policy.part(task)).run.ended(task, outcome)
            self.observer.session_ended(task.key, outcome)
            if outcome.error:
                self.observer.notice(f"{task.name} failed: {outcome.error}")
            if trial.status in ("finished", "failed"):
                part.trial_ended(trial)
            part.run.save()

    def _retry(self, task: Task, lost: Lost) -> SessionSummary | None:
        """Hand the task out again, or else give its outcome."""
        outcome = SessionSummary(index=task.config.session, seed=task.config.seed, frames=lost.frames)
        if self.stopping():
            return outcome.model_copy(update={"status": "interrupted"})
        self._losses[task.key] += 1
        if (losses := self._losses[task.key]) <= lost.retries:
            self.observer.notice(f"{task.name} goes on from its last checkpoint: {lost.cause}")
            self.executor.again(task)
            return None
        error = f"{lost.cause}; the session was lost {losses} times" if losses > 1 else lost.cause
        return outcome.model_copy(update={"status": "failed", "error": error, "lost": True})


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """The first Ctrl-C or SIGTERM asks sessions to stop where they are whole. A second does not wait."""
    received: dict[int, float] = {}

    def note(number: int) -> None:
        # `timeout` and its like send one SIGTERM twice: to the process, and at once to its group.
        again = number == signal.SIGINT and number in received
        received.setdefault(number, time.monotonic())
        if again or time.monotonic() - min(received.values()) >= 1:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    with ExitStack() as stack:
        for number in numbers:
            stack.enter_context(handling(number, note))
        yield lambda: bool(received)
