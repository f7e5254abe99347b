"""The process that talks to Ray: it places tasks on workers and brings their files home.

A task goes out in slices that end at its checkpoints, so a lost node costs no more than one slice.
"""

import contextlib
import signal
import time
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

from slm_lab.experiment.executors.cluster.connect import Request, capacity, connect
from slm_lab.experiment.executors.cluster.node import Node, Shipment, read_files, write_files
from slm_lab.experiment.executors.pool import Lost, goes_on, groups_of
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.observer import Key
from slm_lab.lib.errors import InputError, RunError
from slm_lab.process.signals import handling
from slm_lab.process.user_code import describe
from slm_lab.spec.meta import checkpoint_period

_PATIENCE = 60.0  # seconds without any worker, on a cluster that is busy or has lost its nodes
_RETRIES = 3  # of a task whose node is lost, as cheap nodes often are


@dataclass(eq=False)
class _Worker:
    actor: Any
    answer: Any  # to the poll that is under way; the first one shows that the worker has started
    ready: bool = False
    group: list[Task] | None = None
    sliced: bool = False
    result: Any = None


def drive(connection: Connection, request: Request) -> None:
    """Answers each list of tasks with (key, progress or notice) and (None, outcomes), and then (None, None)."""
    driver = None
    try:
        connect(request)
        with handling(signal.SIGTERM):  # sent to a whole job, it is the run's to answer
            driver = _Driver(connection, request)
            connection.send((None, None))
            while True:
                if isinstance(tasks := connection.recv(), list):
                    for _ in range(driver.run(tasks)):
                        connection.send((None, None))
    except (EOFError, BrokenPipeError):
        pass
    except Exception as error:
        connection.send(
            error if isinstance(error, InputError | RunError) else RunError(f"Ray failed: {describe(error)}")
        )
    finally:
        import ray

        if driver:
            driver.close()
        ray.shutdown()


class _Driver:
    def __init__(self, connection: Connection, request: Request) -> None:
        import ray

        self.ray, self.connection, self.request, self.size = ray, connection, request, capacity(request)
        self.actors = ray.remote(Node).options(num_cpus=request.cpu, num_gpus=request.gpu, max_concurrency=2)
        self.workers: list[_Worker] = []
        self.homes: dict[Key, _Worker] = {}  # where each unfinished session lives
        self.frames: dict[Key, int] = {}  # as of its files at home
        self.stopped: set[Key] = set()  # by a rule or a hook: one more task ends each, whatever its frame
        self.waiting: list[list[Task]] = []
        self.stopping = False

    def run(self, tasks: list[Task]) -> int:
        """Do these tasks, and any more that arrive meanwhile. Returns how many lists of them that was."""
        errors = self.ray.exceptions
        self.waiting, last_busy, lists = groups_of(tasks), time.monotonic(), 1
        while (busy := any(worker.group for worker in self.workers)) or (self.waiting and not self.stopping):
            if self.connection.poll(0.02):
                if (message := self.connection.recv()) == "stop":
                    self.stopping = True
                else:
                    self.waiting, lists = groups_of(message) + self.waiting, lists + 1
            last_busy = time.monotonic() if busy else last_busy
            if time.monotonic() - last_busy > _PATIENCE:
                raise RunError(f"Ray has had no room for a worker for {_PATIENCE:.0f} s. Resume the run when it has.")
            while len(self.workers) < min(self.size, len(self.waiting) + sum(bool(w.group) for w in self.workers)):
                actor: Any = self.actors.remote(self.request.gpu > 0)
                self.workers.append(_Worker(actor, actor.poll.remote(False)))
            for worker in list(self.workers):
                try:
                    self._attend(worker)
                except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
                    self._lost(worker, error)
        return lists

    def close(self) -> None:
        closing = [worker.actor.close.remote() for worker in self.workers if worker.ready]
        with contextlib.suppress(Exception):
            self.ray.wait(closing, num_returns=len(closing), timeout=5)

    def _attend(self, worker: _Worker) -> None:
        if self._done(worker.answer):
            for message in self.ray.get(worker.answer):
                self.connection.send(message)
            worker.ready, worker.answer = True, worker.actor.poll.remote(self.stopping)
        if worker.group and self._done(worker.result):
            self._collect(worker, worker.group, self.ray.get(worker.result))
        if worker.ready and not worker.group and not self.stopping:
            suited = (group for group in self.waiting if self.homes.get(group[0].key, worker) is worker)
            if group := next(suited, None):
                self.waiting.remove(group)
                self._send(worker, group)

    def _done(self, reference: Any) -> bool:
        return bool(self.ray.wait([reference], timeout=0)[0])

    def _send(self, worker: _Worker, group: list[Task]) -> None:
        first, folder = group[0], group[0].folder
        arriving = [] if first.key in self.homes else group
        paths = [path for task in arriving for path in folder.session_files(*task.place)]
        files = read_files(folder.path, [*paths, *filter(Path.is_file, folder.code.rglob("*"))])
        saved, frame = first.spec.saved, self.frames.get(first.key, 0)
        every = checkpoint_period(saved["meta"]["checkpoint_frequency"], saved["env"]["num_envs"])
        whole = first.distributed or first.key in self.stopped
        end = (frame // every + 1) * every if every and not whole else first.frame
        worker.group, worker.sliced = group, end < first.frame
        tasks = [replace(task, frame=end, last=False, evaluated=False) for task in group] if worker.sliced else group
        worker.result = worker.actor.work.remote(
            cloudpickle.dumps([task.for_another_machine() for task in tasks]), files
        )

    def _collect(self, worker: _Worker, group: list[Task], shipment: Shipment) -> None:
        folder, worker.group = group[0].folder, None
        write_files(folder.path, shipment.changed)
        places = {task.key: task.place for task in group}
        for key, outcome in shipment.outcomes:
            for path in folder.resume_files(*places[key]):
                if path.relative_to(folder.path).as_posix() not in shipment.present:
                    path.unlink()
            if not isinstance(outcome, Lost):
                self.frames[key] = outcome.frames
                self.stopped = self.stopped | {key} if outcome.stopped_by else self.stopped - {key}
            self.homes.pop(key, None)
            if goes_on(outcome):
                self.homes[key] = worker
        if worker.sliced and group[0].key in self.homes and not self.stopping:
            self.waiting.insert(0, group)
        else:  # in one message, so that a distributed trial is handed out again whole
            self.connection.send((None, shipment.outcomes))

    def _lost(self, worker: _Worker, error: Exception) -> None:
        self.workers.remove(worker)
        self.homes = {key: home for key, home in self.homes.items() if home is not worker}
        if not worker.ready and getattr(error, "actor_init_failed", False):
            raise RunError(
                f"a Ray worker could not start. Is slm-lab on every node? {str(error).strip().splitlines()[-1]}"
            )
        if worker.group:
            cause = f"it lost its Ray worker ({str(error).strip().splitlines()[0]})"
            lost = [(task.key, Lost(cause, self.frames.get(task.key, 0), _RETRIES)) for task in worker.group]
            self.connection.send((None, lost))
