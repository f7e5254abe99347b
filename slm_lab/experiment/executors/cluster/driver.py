"""The process that talks to Ray: it places tasks on workers and brings their files home.

A task goes out in slices that end at its checkpoints, so a lost node costs no more than one slice.
"""

import signal
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

from slm_lab.experiment.executors.cluster.connect import ClusterRequest, capacity, connect
from slm_lab.experiment.executors.cluster.node import Node, TaskResult, read_files, write_files
from slm_lab.experiment.executors.pool import Lost, groups_of, is_unfinished
from slm_lab.experiment.executors.worker import Key, Task
from slm_lab.lib.errors import LabError, RunError
from slm_lab.process.failures import describe
from slm_lab.process.signals import handling
from slm_lab.runs.summary import SessionSummary
from slm_lab.spec.meta import checkpoint_period

_PATIENCE = 60.0  # seconds without any worker, on a cluster that is busy or has lost its nodes
_RETRIES = 3  # of a task whose node is lost, as cheap nodes often are


@dataclass(eq=False)
class _Worker:
    actor: Any
    poll: Any  # the answer to the poll that is under way; the first shows that the worker has started
    ready: bool = False
    group: list[Task] = field(default_factory=list)  # what it is doing
    sliced: bool = False  # whether it is doing only a slice of that
    result: Any = None


def drive(connection: Connection, request: ClusterRequest) -> None:
    """Connects to Ray, and answers each list of tasks with their events and outcomes until the parent hangs up."""
    try:
        ray = connect(request)
        with handling(signal.SIGTERM), closing(_Driver(ray, connection, request)) as driver:  # the run answers SIGTERM
            connection.send("connected")
            while True:
                driver.take(connection.recv())
                driver.run()
                if driver.stopping:
                    connection.send("stopped")
    except LabError:
        raise
    except Exception as error:
        raise RunError(f"Ray failed: {describe(error)}") from error
    finally:
        import ray

        ray.shutdown()


class _Driver:
    def __init__(self, ray: Any, connection: Connection, request: ClusterRequest) -> None:
        self.ray = ray
        self.connection = connection
        self.has_gpu = request.gpu > 0
        self.size = capacity(ray, request)
        self.actors = ray.remote(Node).options(num_cpus=request.cpu, num_gpus=request.gpu, max_concurrency=2)
        self.workers: list[_Worker] = []
        self.homes: dict[Key, _Worker] = {}  # where each unfinished session lives
        self.saved: dict[Key, SessionSummary] = {}  # each session as of its files at home
        self.waiting: list[list[Task]] = []
        self.stopping = False

    def take(self, message: list[Task] | str) -> None:
        if isinstance(message, list):
            self.waiting[:0] = groups_of(message)
        else:
            self.stopping = True

    def run(self) -> None:
        """Does the tasks that are waiting, and any more that arrive meanwhile."""
        errors = self.ray.exceptions
        last_busy = time.monotonic()
        while True:
            busy = sum(bool(worker.group) for worker in self.workers)
            if busy:
                last_busy = time.monotonic()
            elif self.stopping or not self.waiting:
                return
            elif time.monotonic() - last_busy > _PATIENCE:
                raise RunError(
                    f"Ray has had no room for a worker for {_PATIENCE:.0f} s. Resume the run when the cluster has room."
                )
            if self.connection.poll(0.02):
                self.take(self.connection.recv())
            while len(self.workers) < min(self.size, len(self.waiting) + busy):
                actor = self.actors.remote(self.has_gpu)
                self.workers.append(_Worker(actor, actor.poll.remote(False)))
            for worker in list(self.workers):
                try:
                    self._attend(worker)
                except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
                    self._lose(worker, error)

    def close(self) -> None:
        calls = [worker.actor.close.remote() for worker in self.workers if worker.ready]
        with suppress(Exception):
            self.ray.wait(calls, num_returns=len(calls), timeout=5)

    def _attend(self, worker: _Worker) -> None:
        if self._has_arrived(worker.poll):
            self._relay_events(worker)
        if worker.group and self._has_arrived(worker.result):
            result = self.ray.get(worker.result)
            self._relay_events(worker)  # of the poll that began before the task ended
            self._relay_events(worker)  # and of one that began after, which has all the rest
            self._collect(worker, result)
        if worker.ready and not worker.group and not self.stopping:
            for group in self.waiting:
                if self.homes.get(group[0].key, worker) is worker:
                    self.waiting.remove(group)
                    self._send(worker, group)
                    return

    def _has_arrived(self, reference: Any) -> bool:
        return bool(self.ray.wait([reference], timeout=0)[0])

    def _relay_events(self, worker: _Worker) -> None:
        for key, event in self.ray.get(worker.poll):
            self.connection.send(("event", key, event))
        worker.ready = True
        worker.poll = worker.actor.poll.remote(self.stopping)

    def _send(self, worker: _Worker, group: list[Task]) -> None:
        first = group[0]
        paths = list(filter(Path.is_file, first.folder.code.rglob("*")))
        if first.key not in self.homes:
            for task in group:
                paths += task.folder.session_files(*task.place)
        end = self._end_of_slice(first)
        worker.group = group
        worker.sliced = end < first.frame
        if worker.sliced:
            group = [replace(task, frame=end, last=False, evaluated=False) for task in group]
        if ":" in first.spec.saved["env"]["name"]:  # the id is looked up again there, once its module has arrived
            group = [replace(task, spec=task.spec._replace(registered=None)) for task in group]
        worker.result = worker.actor.work.remote(cloudpickle.dumps(group), read_files(first.folder.path, paths))

    def _end_of_slice(self, task: Task) -> int:
        session = self.saved.get(task.key, task.blank_summary())
        period = checkpoint_period(task.spec.saved["meta"]["checkpoint_frequency"], task.spec.saved["env"]["num_envs"])
        if not period or task.distributed or session.stopped_by:  # one more task ends a stopped session, at any frame
            return task.frame
        return (session.frames // period + 1) * period

    def _collect(self, worker: _Worker, result: TaskResult) -> None:
        group = worker.group
        worker.group = []
        folder = group[0].folder
        write_files(folder.path, result.changed)
        for task in group:
            for path in folder.resume_files(*task.place) + folder.event_files(*task.place):
                if path.relative_to(folder.path).as_posix() not in result.present:
                    path.unlink()
            self.homes.pop(task.key, None)
        for key, outcome in result.outcomes.items():
            if not isinstance(outcome, Lost):
                self.saved[key] = outcome
            if is_unfinished(outcome):
                self.homes[key] = worker
        if worker.sliced and group[0].key in self.homes and not self.stopping:
            self.waiting.insert(0, group)
        else:  # in one message, so that a distributed trial is handed out again whole
            self.connection.send(("outcomes", result.outcomes))

    def _lose(self, worker: _Worker, error: Exception) -> None:
        self.workers.remove(worker)
        self.homes = {key: home for key, home in self.homes.items() if home is not worker}
        lines = str(error).strip().splitlines()
        if not worker.ready and getattr(error, "actor_init_failed", False):
            raise RunError(f"a Ray worker could not start. Is slm-lab on every node? {lines[-1]}")
        outcomes = {}
        for task in worker.group:
            frames = self.saved.get(task.key, task.blank_summary()).frames
            outcomes[task.key] = Lost(f"it lost its Ray worker ({lines[0]})", frames, _RETRIES)
        self.connection.send(("outcomes", outcomes))
