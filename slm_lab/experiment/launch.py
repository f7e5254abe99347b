"""The one path by which a trial, a search or a study is started or resumed."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from slm_lab.build import Machine, default_workers
from slm_lab.build.portable import refuse_classes_of_the_script
from slm_lab.env.check.budget import take_count
from slm_lab.experiment.executors.cluster import Cluster
from slm_lab.experiment.executors.pool import Executor, WorkerPool
from slm_lab.experiment.executors.sharing import SharingCores
from slm_lab.experiment.executors.slurm import Slurm
from slm_lab.experiment.executors.slurm.commands import check_usable
from slm_lab.experiment.executors.slurm.orphans import take_back_from_slurm
from slm_lab.experiment.executors.slurm.request import SbatchOptions, gpus_of_a_job, split_changes
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.provenance import new_summary
from slm_lab.experiment.run import Run
from slm_lab.experiment.scheduler import Observer, Scheduler, Strategy
from slm_lab.lib.errors import InputError, needs_extra
from slm_lab.lib.notices import Notice, current_listener, listening, once_each, tell
from slm_lab.runs.files import write_json
from slm_lab.runs.folder import DATA, RunFolder, safe_name
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec, SpecSource, error_context, load_raw_spec

if TYPE_CHECKING:
    from slm_lab.report.result import Result

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    """How to run, as opposed to what. None of these changes a result."""

    out: Folder | None = None
    workers: int | None = None
    ray: str | None = None  # local, auto or an address
    slurm: bool = False
    command: str | None = None
    slurm_changes: SbatchOptions = field(default_factory=dict)  # to a stored run's `meta.slurm`

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers must be at least 1, not {self.workers}")
        if self.ray and self.slurm:
            raise InputError("give --ray or --slurm, not both")
        if self.ray and not find_spec("ray"):
            raise InputError(f"--ray {needs_extra('ray')}")

    @property
    def on_a_cluster(self) -> bool:
        return bool(self.ray or self.slurm)

    def processes(self, spec: Spec, sessions: int) -> int:
        """Returns how many sessions share a machine at once."""
        if self.on_a_cluster or spec.exclusive:
            return 1
        return min(self.workers or default_workers(spec, sessions), sessions)

    def machine(self, spec: Spec) -> Machine:
        """Returns what a session will have. On a cluster it sees only the GPUs that it reserves."""
        if self.slurm:
            return Machine(gpus_of_a_job(spec.meta.model_dump(), self.slurm_changes), has_known_memory=False)
        return Machine(spec.meta.search_resources.gpu) if self.ray else Machine.here()

    def executor(self, specs: Sequence[Spec], sessions: int) -> Executor:
        """Returns an executor in which every worker has room for the spec that asks for the most."""
        if not specs:
            return WorkerPool(1)
        for spec in specs:
            refuse_classes_of_the_script(spec, in_workers=True)
        spec = max(specs, key=_demands)
        if self.slurm:
            return Slurm(specs, self.slurm_changes, 1 if spec.exclusive else self.workers)
        if self.ray is None:
            workers = self.processes(spec, sessions)
            return SharingCores(WorkerPool(workers), workers)
        return Cluster(self.ray, spec, 1 if spec.exclusive else min(self.workers or sessions, sessions))


class Resumption(NamedTuple):
    """A run folder to resume, and the spec file or the settings that the user has given with it."""

    folder: RunFolder
    raw: RawSpec | None = None
    sets: Sequence[str] = ()


class Launchable(ABC):
    """A run to start or resume. Making one checks it, and nothing is written until it is launched."""

    mode: str
    spec: Spec  # from which a new run's folder and summary are made

    def __init__(
        self, spec: SpecSource | RawSpec | Resumption, out: Folder | None = None, *, options: Options | None = None
    ) -> None:
        self.options = options or Options(out)
        self.notices: list[Notice] = []  # to tell at the launch
        self.stored: RunFolder | None = None
        take_count()  # the steps of earlier checks are not this run's
        if isinstance(spec, Resumption):
            self.stored = spec.folder
            changes, sets = split_changes(*spec)
            self.options = replace(self.options, slurm_changes=changes)
            if self.options.slurm:
                check_usable(spec.folder.path)
            self._check_stored(spec.folder, spec.raw, sets)
        else:
            raw = spec if isinstance(spec, RawSpec) else load_raw_spec(spec)
            if self.options.slurm:
                check_usable(Path(self.options.out or DATA / safe_name(raw.name)))
            with error_context(raw.origin):
                self._check_new(raw)

    def launch(self, observer: Observer | None = None) -> "Result":
        """Trains, and returns the run however it ended."""
        with listening(once_each(current_listener())), ExitStack() as stack:
            for notice in self.notices:
                tell(notice)
            if self.stored:
                stack.enter_context(self.stored.locked(across_nodes=self.options.slurm))
                if not self.options.slurm:
                    take_back_from_slurm(self.stored)
                run = Run(self.stored, self.stored.read_summary())
                if not self._find_work(run):
                    run.refresh_outputs()
                    return run.result()
            executor = stack.enter_context(closing(self._executor()))
            if self.stored and self.options.slurm_changes:
                write_json(self.stored.slurm_changes, self.options.slurm_changes)
            if not self.stored:  # after the executor, so that a bad address leaves no folder behind
                folder = RunFolder.create(self.spec.name, self.options.out)
                stack.enter_context(folder.locked(across_nodes=self.options.slurm))
                run = Run(folder, new_summary(self.spec, self.mode, self.options.command))
            with self._protecting(run):
                _complete(self._start(run, observer or Observer()), executor)
            return run.result()

    @abstractmethod
    def _check_new(self, raw: RawSpec) -> None: ...

    @abstractmethod
    def _check_stored(self, folder: RunFolder, raw: RawSpec | None, sets: Sequence[str]) -> None: ...

    @abstractmethod
    def _find_work(self, run: Run) -> bool:
        """Returns whether a stored run has anything left to do. If not, it tells the user how to ask for more."""

    @abstractmethod
    def _executor(self) -> Executor: ...

    @abstractmethod
    def _start(self, run: Run, observer: Observer) -> Strategy:
        """Writes what the run needs before it can train, and returns its strategy."""

    def _protecting(self, run: Run) -> AbstractContextManager[None]:
        """Returns a context that protects a stored result while the run trains."""
        return nullcontext()


def _complete(strategy: Strategy, executor: Executor) -> None:
    from slm_lab.report.live import LivePages

    pages = LivePages(strategy.run.folder)
    with pages.beating():
        try:
            with pages.rewriting():
                Scheduler(strategy, executor, meanwhile=_load_reporting).complete()
        except Exception:
            with suppress(Exception):
                strategy.run.result().write_report(images=False)  # or it would still say running
            raise
        executor.close()
        strategy.run.result().write_outputs()


def _load_reporting(task: Task) -> None:
    """Imports what the report will need, so that neither the start of the run nor its end waits for that."""
    with suppress(Exception):  # which is met again when the report is written
        from slm_lab.report.outputs import load_libraries

        load_libraries(task.frame)


def _demands(spec: Spec) -> tuple[float, ...]:
    resources = spec.meta.search_resources
    return spec.exclusive, resources.cpu * (spec.meta.max_session if spec.meta.distributed else 1), resources.gpu
