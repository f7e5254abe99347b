"""What every kind of run is launched with."""

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from slm_lab.build import Machine, default_workers
from slm_lab.build.portable import refuse_classes_of_the_script
from slm_lab.experiment.executors.pool import Executor, Pool
from slm_lab.experiment.observer import Observer
from slm_lab.experiment.outputs import live_pages, result_of
from slm_lab.experiment.scheduler import RunPolicy, Scheduler
from slm_lab.lib.errors import InputError
from slm_lab.spec.model import Spec

if TYPE_CHECKING:
    from slm_lab.report.result import Result


Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    """How to run, as opposed to what. None of these changes a result."""

    out: Folder | None = None
    workers: int | None = None
    ray: str | None = None  # local, auto or an address
    command: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers must be at least 1, not {self.workers}")

    def processes(self, spec: Spec, sessions: int) -> int:
        return 1 if spec.exclusive else min(self.workers or default_workers(spec, sessions), sessions)

    def machine(self, spec: Spec) -> Machine:
        """On Ray a session sees only the GPUs that it reserves."""
        return Machine(spec.meta.search_resources.gpu) if self.ray else Machine.here()

    def executor(self, spec: Spec, sessions: int) -> Executor:
        refuse_classes_of_the_script(spec, in_workers=True)
        if self.ray is None:
            return Pool(self.processes(spec, sessions))
        from slm_lab.experiment.executors.cluster import Cluster

        return Cluster(self.ray, spec, 1 if spec.exclusive else min(self.workers or sessions, sessions))


class Launchable(ABC):
    """Something to run. Making one checks it, and nothing is written until it is launched."""

    @abstractmethod
    def launch(self, observer: Observer | None = None) -> "Result":
        """Run, and return the run however it ended."""


def complete(policy: RunPolicy, executor: Executor) -> "Result":
    folder, pages = policy.run.folder, live_pages(policy.run.folder)
    with pages.beating():
        try:
            with pages.rewriting():
                Scheduler(executor, policy.observer).complete(policy)
        except Exception:
            with suppress(Exception):
                result_of(folder).write_report(images=False)  # or it would still say running
            raise
        executor.close()
        (result := result_of(folder)).write_outputs()
    return result
