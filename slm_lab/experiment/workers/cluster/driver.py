"""The process that talks to Ray: it places tasks on workers, brings their files home, and redoes lost work.

A task goes out in slices that end at its checkpoints, so a lost node costs no more than one slice.
"""

import contextlib
import signal
import time
from collections import Counter
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from slm_lab.experiment.observer import Key
from slm_lab.experiment.workers.cluster.connect import Request, capacity, connect
from slm_lab.experiment.workers.cluster.node import Node, Shipment, read_files, write_files
from slm_lab.experiment.workers.pool import groups_of
from slm_lab.experiment.workers.worker import Task
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.process.user_code import describe
from slm_lab.lib.runs.summary import SessionSummary

_PATIENCE = 60.0  # seconds without any worker, on a cluster that is busy or has lost its nodes
_MOST_LOSSES = 3  # of one session's worker


@dataclass(eq=False)
class _Worker:
    actor: Any
    answer: Any  # to the poll that is under way; the first one shows that the worker has started
    ready: bool = False
    group: list[Task] | None = None
    sliced: bool = False
    result: Any = None


def drive(connection: Connection, request: Request) -> None:
    """Answers each list of tasks with (key, progress, notice or outcome) pairs, and then (None, None)."""
    driver = None
    try:
        connect(request)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # sent to a whole job, it is the run's to answer
        driver = _Driver(connection, request)
        connection.send((None, None))
        while True:
            if isinstance(tasks := connection.recv(), list):
                driver.run(tasks)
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
        self.losses: Counter[Key] = Counter()
        self.waiting: list[list[Task]] = []
        self.stopping = False

    def run(self, tasks: list[Task]) -> None:
        self.waiting, last_busy = groups_of(tasks), time.monotonic()
        while (busy := any(worker.group for worker in self.workers)) or (self.waiting and not self.stopping):
            if self.connection.poll(0.02):
                self.stopping = self.connection.recv() == "stop"
            last_busy = time.monotonic() if busy else last_busy
            if time.monotonic() - last_busy > _PATIENCE:
                raise RunError(f"Ray has had no room for a worker for {_PATIENCE:.0f} s. Resume the run when it has.")
            while len(self.workers) < min(self.size, len(self.waiting) + sum(bool(w.group) for w in self.workers)):
                actor: Any = self.actors.remote()
                self.workers.append(_Worker(actor, actor.poll.remote(False)))
            for worker in list(self.workers):
                try:
                    self._attend(worker)
                except (self.ray.exceptions.RayActorError, self.ray.exceptions.ObjectLostError) as error:
                    self._lost(worker, error)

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
        paths = [] if first.key in self.homes else [path for task in group for path in folder.session_files(*task.key)]
        files = read_files(folder.path, [*paths, *folder.code.rglob("*.py")])
        every, frame = first.spec.saved["meta"]["checkpoint_frequency"], self.frames.get(first.key, 0)
        end = (frame // every + 1) * every if every and not first.distributed else first.frame
        worker.group, worker.sliced = group, end < first.frame
        tasks = [replace(task, frame=end, last=False, judged=False) for task in group] if worker.sliced else group
        worker.result = worker.actor.work.remote(
            cloudpickle.dumps([task.for_another_machine() for task in tasks]), files
        )

    def _collect(self, worker: _Worker, group: list[Task], shipment: Shipment) -> None:
        folder, worker.group = group[0].folder, None
        write_files(folder.path, shipment.changed)
        for key, outcome in shipment.outcomes:
            for path in folder.resume_files(*key):
                if path.relative_to(folder.path).as_posix() not in shipment.present:
                    path.unlink()
            self.frames[key] = outcome.frames
            self.homes.pop(key, None)
            if outcome.status == "running":
                self.homes[key] = worker
            if outcome.status == "running" and worker.sliced and not self.stopping:
                self.waiting.insert(0, group)
            else:
                self.connection.send((key, outcome))

    def _lost(self, worker: _Worker, error: Exception) -> None:
        self.workers.remove(worker)
        self.homes = {key: home for key, home in self.homes.items() if home is not worker}
        if not worker.ready and getattr(error, "actor_init_failed", False):
            raise RunError(
                f"a Ray worker could not start. Is slm-lab on every node? {str(error).strip().splitlines()[-1]}"
            )
        if not (group := worker.group):
            return
        key, name = group[0].key, group[0].folder.prefix(*group[0].key)
        self.losses[key] += 1
        if self.losses[key] <= _MOST_LOSSES:
            self.connection.send((None, f"{name} lost its Ray worker, and goes on from its last checkpoint"))
            self.waiting.insert(0, group)
            return
        for task in group:
            cause = f"its Ray worker was lost {self.losses[key]} times: {str(error).strip().splitlines()[0]}"
            failed = SessionSummary(index=task.seat.session, seed=task.seat.seed, status="failed", error=cause)
            self.connection.send((task.key, failed))
