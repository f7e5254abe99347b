"""Supervised worker processes on this machine. One worker's death loses its own task and no other."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from multiprocessing.connection import wait
from typing import Any, NamedTuple, Protocol

from slm_lab.experiment.executors.worker import Host, Task, serve
from slm_lab.experiment.observer import Key, Observer, Progress
from slm_lab.process.child import Child, ChildDied
from slm_lab.process.shared_memory import open_shared
from slm_lab.process.watchdog import watched
from slm_lab.runs.summary import SessionSummary
from slm_lab.session import Interrupted


class Lost(NamedTuple):
    """A task whose process or machine went away before it answered, or ran out of disk or memory."""

    cause: str
    frames: int  # when it was last heard from
    retries: int = 1  # how often a task that is lost this way is worth another try


Outcome = tuple[Task, SessionSummary | Lost]


class Executor(Protocol):
    def run(self, tasks: Sequence[Task], observer: Observer, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        """Do the tasks, giving each outcome as it comes. Once `stopping`, start no more and stop those running."""

    def again(self, task: Task) -> None:
        """While `run` is under way, do a task that it has just given as lost."""

    def close(self) -> None: ...


class InProcess:
    """Runs tasks in turn, here, where a debugger can see them."""

    def __init__(self) -> None:
        self.host = Host()

    def run(self, tasks: Sequence[Task], observer: Observer, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        def on_progress(progress: Progress) -> None:
            observer.progressed(task.key, progress)
            if stopping():
                raise Interrupted

        for task in tasks:
            if not stopping():
                observer.began(task.key)
                with watched(task.name):
                    outcome = self.host.do(task, on_progress)
                yield task, outcome

    def again(self, task: Task) -> None:
        raise AssertionError("nothing is lost in one process")

    def close(self) -> None:
        for session in self.host.sessions.values():
            session.close()


class Pool:
    def __init__(self, size: int, fds: Sequence[int] = ()) -> None:
        self.size, self.fds = size, fds
        self.workers: list[Child] = []
        self.homes: dict[Key, Child] = {}  # where each unfinished session lives
        self._waiting: list[Task] = []
        self._started = 0

    def run(self, tasks: Sequence[Task], observer: Observer, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        yield from self._run_apart([task for task in tasks if not task.distributed], observer, stopping)
        for group in groups_of([task for task in tasks if task.distributed]):
            fd = open_shared()
            try:
                with closing(Pool(len(group), fds=[fd])) as pool:
                    pool._waiting = self._waiting  # so a session that is retried joins the model that the others train
                    yield from pool._run_apart([replace(task, shared_memory=fd) for task in group], observer, stopping)
            finally:
                os.close(fd)

    def _run_apart(self, tasks: Sequence[Task], observer: Observer, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        waiting = self._waiting
        waiting[:] = tasks
        busy, frames, asked_to_stop = dict[Any, Task](), dict[Key, int](), False
        while busy or (waiting and not stopping()):
            if not stopping():
                self._hand_out(waiting, busy, observer)
            elif not asked_to_stop:
                asked_to_stop = True
                for worker in busy:
                    worker.send("stop")
            for ready in wait(list(busy), timeout=0.1):
                task, message = busy[ready], self._receive(ready, busy[ready], frames)
                if isinstance(message, Progress):
                    frames[task.key] = message.frame
                    observer.progressed(task.key, message)
                elif isinstance(message, str):
                    observer.heard(task.key, message)
                else:
                    del busy[ready]
                    if not goes_on(message):
                        self.homes.pop(task.key, None)
                    yield task, message
            for worker, task in list(busy.items()):
                if news := worker.stall():
                    observer.notice(f"{task.name} {news}")
                if asked_to_stop and worker.heartbeat.stalled:  # it cannot save, so its last checkpoint must do
                    self._drop(worker)
                    yield busy.pop(worker), Lost("it had stalled", frames.get(task.key, 0))

    def again(self, task: Task) -> None:
        self._waiting.insert(0, task)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()
        self.workers, self.homes = [], {}

    def _hand_out(self, waiting: list[Task], busy: dict[Any, Task], observer: Observer) -> None:
        for task in list(waiting):
            if len(busy) == self.size:
                return
            worker = self.homes.get(task.key) or next((idle for idle in self.workers if idle not in busy), None)
            if worker is None:
                self._started += 1
                self.workers.append(worker := Child(f"worker {self._started}", serve, fds=self.fds))
            if worker not in busy:
                waiting.remove(task)
                busy[worker], self.homes[task.key] = task, worker
                worker.send(task)
                observer.began(task.key)

    def _receive(self, worker: Any, task: Task, frames: dict[Key, int]) -> Any:
        try:
            message = worker.receive()
        except ChildDied as death:
            self._drop(worker)
            return Lost(str(death), frames.get(task.key, 0))
        if isinstance(message, SessionSummary) and message.lost:
            return Lost(str(message.error), message.frames)
        return message

    def _drop(self, worker: Child) -> None:
        worker.close()
        self.workers.remove(worker)
        self.homes = {key: home for key, home in self.homes.items() if home is not worker}


def goes_on(outcome: SessionSummary | Lost) -> bool:
    """Whether the session is still alive in its worker, waiting for its next task."""
    return isinstance(outcome, SessionSummary) and outcome.status == "running"


def groups_of(tasks: Sequence[Task]) -> list[list[Task]]:
    """What must run at once on one machine: the sessions of a distributed trial, or else each task alone."""
    return [list(group) for _, group in groupby(tasks, lambda task: task.key[: 1 if task.distributed else 2])]
