"""The run's side of a Ray cluster: it starts the driver process and relays what that says."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from slm_lab.algorithm.keys import Workers
from slm_lab.experiment.executors.cluster.connect import Request
from slm_lab.experiment.executors.cluster.driver import drive
from slm_lab.experiment.executors.pool import Outcome
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.observer import Observer, Progress
from slm_lab.lib.errors import InputError, RunError
from slm_lab.process.child import Child, ChildDied
from slm_lab.spec.model import Spec


class Cluster:
    """Connects when it is made, so that a bad address or an impossible request leaves no run folder behind."""

    def __init__(self, address: str, spec: Spec, most_workers: int) -> None:
        if not find_spec("ray"):
            raise InputError("--ray needs Ray. Install it with: pip install ray")
        # A distributed trial is one group on one machine.
        wanted, group = spec.meta.search_resources, spec.meta.max_session if spec.meta.distributed else 1
        gpu = 0 if spec.meta.distributed or isinstance(spec.driver, Workers) else wanted.gpu  # these train on the CPU
        self._forgoes_gpu = not gpu and spec.device().type == "cuda"
        self.scratch = tempfile.mkdtemp(prefix="slm-", dir="/tmp")  # short, since Ray's sockets are named under it
        request = Request(address, wanted.cpu * group, gpu, most_workers, self.scratch)
        self._unsent: list[Task] = []
        self.driver = Child("the Ray driver", drive, request)
        try:
            self._receive()
        except BaseException:
            self.close()
            raise

    def run(self, tasks: Sequence[Task], observer: Observer, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        if self._forgoes_gpu:
            observer.notice("Sessions train on the CPU: on Ray they see only the GPUs of meta.search_resources.gpu.")
        by_key, asked_to_stop = {task.key: task for task in tasks}, False
        self._unsent, unanswered = list(tasks), 0
        while self._unsent or unanswered:
            if self._unsent:
                self.driver.send(self._unsent)
                self._unsent, unanswered = [], unanswered + 1
            if stopping() and not asked_to_stop:
                asked_to_stop = True
                self.driver.send("stop")
            if not self.driver.connection.poll(0.1):
                continue
            key, message = self._receive()
            if message is None:
                unanswered -= 1
            elif isinstance(message, str):
                observer.heard(key, message) if key else observer.notice(message)
            elif isinstance(message, Progress):
                observer.progressed(key, message)
            else:
                yield from ((by_key[key], outcome) for key, outcome in message)

    def again(self, task: Task) -> None:
        self._unsent.append(task)

    def close(self) -> None:
        self.driver.close(patience=20)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _receive(self) -> Any:
        try:
            message = self.driver.receive()
        except ChildDied as death:
            raise RunError(str(death)) from None
        if isinstance(message, Exception):
            raise message
        return message
