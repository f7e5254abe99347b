"""Running tasks on this machine: in this process, or in workers, where a death loses one task and no other."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Literal, NamedTuple, Protocol

from slm_lab.experiment.executors.worker import Host, Key, Task, serve
from slm_lab.lib.errors import LabError
from slm_lab.lib.notices import Notice, listening
from slm_lab.process.child import Child, close_all, receive_any
from slm_lab.process.shared_memory import open_shared
from slm_lab.process.spares import dismiss_spares, take_spare
from slm_lab.process.watchdog import watched
from slm_lab.runs.summary import SessionSummary
from slm_lab.session import Interrupted, Progress

# PyTorch's threads otherwise spin for milliseconds, which on a busy machine makes two many times slower than one.
_BRIEF_SPIN = {"GOMP_SPINCOUNT": "1000"}


class Lost(NamedTuple):
    """The outcome of a task whose process or machine went away before it answered, or ran out of disk or memory."""

    cause: str
    frames: int  # when it was last heard from
    retries: int = 1  # how often a task that is lost this way is worth another try


Outcome = tuple[Task, SessionSummary | Lost]
Event = Literal["started"] | Progress | Notice
EventHandler = Callable[[Task, Event], None]


class Executor(Protocol):
    def run(self, tasks: Sequence[Task], on_event: EventHandler, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        """Yields each task's outcome, after all its events. Once `stopping`, it starts no more and stops the rest."""

    def again(self, task: Task) -> None:
        """Queues a task that `run` has just yielded as lost."""

    def close(self) -> None: ...


class InProcess:
    """Runs tasks in turn, here, where a debugger can see them."""

    def __init__(self) -> None:
        self.host = Host()

    def run(self, tasks: Sequence[Task], on_event: EventHandler, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        def on_progress(progress: Progress) -> None:
            on_event(task, progress)
            if stopping():
                raise Interrupted

        for task in tasks:
            if not stopping():
                on_event(task, "started")
                with watched(task.name), listening(partial(on_event, task)):
                    outcome = self.host.do(task, on_progress)
                yield task, outcome

    def again(self, task: Task) -> None:
        raise AssertionError("nothing is lost in one process")

    def close(self) -> None:
        for session in self.host.sessions.values():
            session.close()


class WorkerPool:
    """Runs tasks in up to `size` worker processes. An unfinished session stays in its worker between tasks."""

    def __init__(self, size: int, fds: Sequence[int] = ()) -> None:
        self.size = size
        self.fds = fds
        self.workers: list[Child] = []
        self.homes: dict[Key, Child] = {}  # where each unfinished session lives
        self._numbers: dict[Child, int] = {}  # a new worker takes the number of one that was lost, and so its GPU
        self._waiting: list[Task] = []
        self._busy: dict[Child, Task] = {}
        self._frames: dict[Key, int] = {}  # how far each session had got when it was last heard from
        self._workers_started = 0

    def run(self, tasks: Sequence[Task], on_event: EventHandler, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        yield from self._run_apart([task for task in tasks if not task.distributed], on_event, stopping)
        for group in groups_of([task for task in tasks if task.distributed]):
            fd = open_shared()
            try:
                with closing(WorkerPool(len(group), fds=[fd])) as pool:
                    pool._waiting = self._waiting  # so a session that is retried joins the model that the others train
                    yield from pool._run_apart([replace(task, shared_memory=fd) for task in group], on_event, stopping)
            finally:
                os.close(fd)

    def again(self, task: Task) -> None:
        self._waiting.insert(0, task)

    def close(self) -> None:
        close_all(self.workers)

    def _run_apart(
        self, tasks: Sequence[Task], on_event: EventHandler, stopping: Callable[[], bool]
    ) -> Iterator[Outcome]:
        self._waiting[:] = tasks
        while (self._busy or self._waiting) and not stopping():
            self._hand_out(on_event)
            yield from self._receive(on_event)
        for worker in self._busy:
            worker.send("stop")
        while self._busy:
            yield from self._receive(on_event)
            for worker in list(self._busy):
                if worker.heartbeat.stalled:  # it cannot save, so its last checkpoint must do
                    yield self._lose(worker, "it had stalled")

    def _hand_out(self, on_event: EventHandler) -> None:
        started = []
        for task in list(self._waiting):
            if len(self._busy) == self.size:
                break
            worker = self.homes.get(task.key) or self._idle_worker(task)
            if worker not in self._busy:
                self._waiting.remove(task)
                self._busy[worker] = task
                self.homes[task.key] = worker
                worker.job_name = task.name
                worker.listener = partial(on_event, task)
                worker.send(replace(task, config=task.config._replace(worker=self._numbers[worker])))
                started.append(task)
        dismiss_spares()
        for task in started:  # only now, so that no worker waits for whoever hears this
            on_event(task, "started")

    def _idle_worker(self, task: Task) -> Child:
        for worker in self.workers:
            if worker not in self._busy:
                return worker
        self._workers_started += 1
        has_pytorch_threads = task.spec.saved["meta"]["num_threads"] not in (1, "auto")
        variables = _BRIEF_SPIN if has_pytorch_threads and "OMP_WAIT_POLICY" not in os.environ else None
        name = f"worker {self._workers_started}"
        spare = None if self.fds or variables else take_spare(name, serve)  # only a new process can be given those
        self.workers.append(spare or Child(name, serve, fds=self.fds, variables=variables))
        self._numbers[self.workers[-1]] = min(set(range(len(self.workers))) - set(self._numbers.values()))
        return self.workers[-1]

    def _receive(self, on_event: EventHandler) -> Iterator[Outcome]:
        """Waits briefly for a message from any worker, and yields the outcome if that ends a task."""
        try:
            received = receive_any(self._busy, timeout=0.1)
        except LabError as error:
            workers = {worker.name: worker for worker in self._busy}
            yield self._lose(workers[str(error.child_name)], str(error))
            return
        if received is None:
            return
        worker, message = received
        if isinstance(message, Progress):
            self._frames[self._busy[worker].key] = message.frame
            on_event(self._busy[worker], message)
            return
        task = self._busy.pop(worker)
        if not is_unfinished(message):
            del self.homes[task.key]
        yield task, Lost(message.error, message.frames) if message.lost else message

    def _lose(self, worker: Child, cause: str) -> Outcome:
        worker.close()
        self.workers.remove(worker)
        del self._numbers[worker]
        self.homes = {key: home for key, home in self.homes.items() if home is not worker}
        task = self._busy.pop(worker)
        return task, Lost(cause, self._frames.get(task.key, 0))


def is_unfinished(outcome: SessionSummary | Lost) -> bool:
    """Returns whether the session is still alive in its worker, waiting for its next task."""
    return isinstance(outcome, SessionSummary) and outcome.status == "running"


def groups_of(tasks: Sequence[Task]) -> list[list[Task]]:
    """Returns what must run at once on one machine: the sessions of a distributed trial, or else each task alone."""
    return [list(group) for _, group in groupby(tasks, lambda task: task.key[0] if task.distributed else task.key)]
