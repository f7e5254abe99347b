"""Running sessions on Ray.

Ray is only ever imported in a child process (driver.py), so it takes over none of the caller's signals, settings or
environment variables. Each node runs its sessions in the same supervised workers as a local run (node.py).
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec

from slm_lab.algorithm.drivers import Workers
from slm_lab.build.device import session_device
from slm_lab.experiment.executors.cluster.connect import ClusterRequest
from slm_lab.experiment.executors.cluster.driver import drive
from slm_lab.experiment.executors.pool import EventHandler, Outcome
from slm_lab.experiment.executors.worker import Task
from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import notify
from slm_lab.process.child import Child
from slm_lab.spec.model import Spec


class Cluster:
    """Connects when it is made, so that a bad address or an impossible request leaves no run folder behind."""

    def __init__(self, address: str, spec: Spec, most_workers: int) -> None:
        if not find_spec("ray"):
            raise InputError("--ray needs Ray. Install it with: pip install ray")
        resources = spec.meta.search_resources
        cpu = resources.cpu * (spec.meta.max_session if spec.meta.distributed else 1)  # such a trial has one worker
        gpu = 0 if spec.meta.distributed or isinstance(spec.driver, Workers) else resources.gpu  # these use the CPU
        self._forgoes_gpu = not gpu and session_device(spec).type == "cuda"
        self._unsent: list[Task] = []
        self.scratch = tempfile.mkdtemp(prefix="slm-", dir="/tmp")  # short, since Ray's sockets are named under it
        self.driver = Child("the Ray driver", drive, ClusterRequest(address, cpu, gpu, most_workers, self.scratch))
        try:
            self.driver.receive()
        except BaseException:
            self.close()
            raise

    def run(self, tasks: Sequence[Task], on_event: EventHandler, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        if self._forgoes_gpu:
            notify("Sessions train on the CPU. On Ray, a session gets a GPU only if you set meta.search_resources.gpu.")
        unanswered = {task.key: task for task in tasks}
        self._unsent = list(tasks)
        asked_to_stop = False
        while unanswered or self._unsent:
            if self._unsent:
                self.driver.send(self._unsent)
                unanswered |= {task.key: task for task in self._unsent}
                self._unsent = []
            if stopping() and not asked_to_stop:
                asked_to_stop = True
                self.driver.send("stop")
            if not self.driver.connection.poll(0.1):
                continue
            match self.driver.receive():
                case "event", key, event:
                    on_event(unanswered[key], event)
                case "outcomes", outcomes:
                    for key, outcome in outcomes.items():
                        yield unanswered.pop(key), outcome
                case "stopped":
                    return

    def again(self, task: Task) -> None:
        self._unsent.append(task)

    def close(self) -> None:
        self.driver.close(patience=20)
        shutil.rmtree(self.scratch, ignore_errors=True)
