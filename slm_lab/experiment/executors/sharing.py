"""Dealing this machine's cores out among the sessions that run on it at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from slm_lab.build.cores import share_of_cores
from slm_lab.experiment.executors.pool import EventHandler, Executor, Outcome
from slm_lab.experiment.executors.worker import Task


class SharingCores:
    """Runs tasks on a local executor of so many `workers`, each with its share of the cores.

    A cluster's executor is not wrapped in this, so its sessions keep to the cores that they asked for.
    """

    def __init__(self, executor: Executor, workers: int) -> None:
        self.executor = executor
        self.workers = workers

    def run(self, tasks: Sequence[Task], on_event: EventHandler, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        alone = min(self.workers, sum(not task.distributed for task in tasks))
        counts = [task.spec.saved["meta"]["max_session"] if task.distributed else alone for task in tasks]
        shares = {count: share_of_cores(count) for count in set(counts)}
        specs = [task.spec._replace(cores=shares[count]) for task, count in zip(tasks, counts, strict=True)]
        dealt = [replace(task, spec=spec) for task, spec in zip(tasks, specs, strict=True)]
        return self.executor.run(dealt, on_event, stopping)

    def again(self, task: Task) -> None:
        self.executor.again(task)

    def close(self) -> None:
        self.executor.close()
