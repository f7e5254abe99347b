"""Running a spec from Python: `Session`, `Trial`, `Experiment`, and the functions that the command line calls too."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from slm_lab.build import Machine, check_resources, make_plan
from slm_lab.experiment.executors.pool import Executor, InProcess
from slm_lab.experiment.extension import keeping_the_finished_result
from slm_lab.experiment.launch import Folder, Launchable, Options, complete
from slm_lab.experiment.observer import Observer
from slm_lab.experiment.outputs import refresh_outputs, result_of
from slm_lab.experiment.record import start_record
from slm_lab.experiment.resume import check_resumable, code_notices, record_length, search_to_resume, spec_to_resume
from slm_lab.experiment.run import Run
from slm_lab.experiment.scheduler import RunPolicy
from slm_lab.experiment.study import Study
from slm_lab.experiment.trial import TrialPolicy
from slm_lab.lib.alerts import FAR_FROM_TRAINING, LAST_CUT, TEST_FAILED
from slm_lab.lib.errors import InputError, RunError, match_name, suggest
from slm_lab.runs.files import write_json
from slm_lab.runs.folder import RunFolder, find_run
from slm_lab.runs.summary import TrialSummary
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec, SpecSource, error_context, load_raw_spec
from slm_lab.spec.resolve import examined, resolve
from slm_lab.spec.search import Search, read_search

if TYPE_CHECKING:
    import pandas as pd

    from slm_lab.report.result import Result


class _NewRun(Launchable):
    mode: str
    spec: Spec
    notices: Sequence[str]

    def __init__(
        self, spec: SpecSource | RawSpec, out: Folder | None = None, *, options: Options | None = None
    ) -> None:
        self.options = options or Options(out)
        raw = spec if isinstance(spec, RawSpec) else load_raw_spec(spec)
        with error_context(raw.origin):
            self._check(raw)

    def launch(self, observer: Observer | None = None) -> "Result":
        observer = observer or Observer()
        for notice in self.notices:
            observer.notice(notice)
        with closing(self._executor()) as executor:
            folder = RunFolder.create(self.spec.name, self.options.out)
            with folder.locked():
                summary = start_record(folder, self.spec, self.mode, self.options.command)
                self.result = complete(self._start(Run(folder, summary), observer), executor)
        return self.result

    @abstractmethod
    def _check(self, raw: RawSpec) -> None: ...

    @abstractmethod
    def _executor(self) -> Executor: ...

    @abstractmethod
    def _start(self, run: Run, observer: Observer) -> RunPolicy: ...


class Trial(_NewRun):
    """The sessions of one spec, in worker processes."""

    mode = "train"

    def run(self) -> dict[str, Any]:
        """Train, and return the trial's scalar metrics. Raises `RunError` if a session fails."""
        return _finished(self.launch()).metrics()

    def _check(self, raw: RawSpec) -> None:
        self.spec = spec = examined(resolve(raw))
        parallel = 1 if self.options.ray else self.options.processes(spec, spec.meta.max_session)
        self.plan = make_plan(spec, parallel=parallel, machine=self.options.machine(spec))
        self.notices = self.plan.notices

    def _executor(self) -> Executor:
        return self.options.executor(self.spec, self.spec.meta.max_session)

    def _start(self, run: Run, observer: Observer) -> RunPolicy:
        run.summary.trials.append(trial := TrialSummary(index=0))
        run.set_up(trial, self.spec, self.plan)
        return TrialPolicy(run, observer, self.spec)


class Session(Trial):
    """One seed, in this process, where a debugger can see it."""

    mode = "dev"
    index = 0

    def run(self) -> dict[str, Any]:
        """Train, and return the session's metrics: `scalar` figures, and `local` ones for each row."""
        return _finished(self.launch()).session_metrics()

    def _check(self, raw: RawSpec) -> None:
        if self.options.ray:
            raise InputError("dev mode runs in this process, so it takes no --ray")
        super()._check(raw.with_values({"meta.max_session": 1}))

    def _executor(self) -> Executor:
        return InProcess()


class Experiment(_NewRun):
    """The trials of a spec's `search`, and the check of the best on fresh seeds."""

    mode = "search"

    def run(self) -> "pd.DataFrame":
        """Search, and return a row for each trial. Raises `RunError` if no trial finishes."""
        return _finished(self.launch()).experiment_df

    def _check(self, raw: RawSpec) -> None:
        self.search = search = read_search(raw)
        self.spec = spec = examined(search.base)
        if not self.options.ray:
            check_resources(spec)
        waiting = spec.meta.search_generation * spec.meta.max_session if search.rungs else 0
        parallel = 1 if self.options.ray else max(self.options.processes(spec, _sessions_in(search)), waiting)
        self.machine = self.options.machine(spec)
        self.notices = (*make_plan(spec, search.trials, parallel, self.machine).notices, *search.notices)

    def _executor(self) -> Executor:
        return self.options.executor(self.spec, _sessions_in(self.search))

    def _start(self, run: Run, observer: Observer) -> RunPolicy:
        write_json(
            run.folder.search_spec,
            {self.spec.name: self.search.raw.with_values({"meta.random_seed": run.summary.random_seed}).body},
        )
        run.summary.best_trial, run.summary.objective = None, self.spec.meta.search_objective
        return _search_policy(run, observer, self.search, self.machine)


class Resumption(Launchable):
    """A run folder to go on with. Where a spec is given too, it must be the one that the run has."""

    def __init__(
        self, folder: RunFolder, options: Options, raw: RawSpec | None = None, sets: Sequence[str] = ()
    ) -> None:
        self.folder, self.options, summary = folder, options, folder.read_summary()
        self.search = search_to_resume(folder, summary, raw, sets) if summary.mode == "search" else None
        self.spec = examined(self.search.base) if self.search else spec_to_resume(folder, summary, raw, sets)

    def launch(self, observer: Observer | None = None) -> "Result":
        folder, spec, search, observer = self.folder, self.spec, self.search, observer or Observer()
        with folder.locked():
            summary = folder.read_summary()
            own = [] if search else summary.trials[0].sessions
            if own and folder.read_spec(0)["meta"].get("stop") != spec.to_dict()["meta"]["stop"]:
                for session in own:
                    session.stopped_by = None
            longer = any(session.frames < spec.session_frames and not session.stopped_by for session in own)
            more = 0 < len(own) < spec.meta.max_session or any(rival.lost for rival in summary.missing())
            if summary.status == "finished" and not (longer or more or TEST_FAILED in summary.warnings):
                refresh_outputs(folder)
                stops = {session.stopped_by for session in own} - {None}
                hint = "change meta.stop with --set" if stops else "add --set env.max_frame=N"
                hint += ", say to meta.stop.seconds=1e9, which lifts a hook's stop" if "hook" in stops else ""
                observer.notice("This run is finished." + ("" if search else f" To go on, {hint}."))
                return result_of(folder)
            machine = self.options.machine(spec)
            notices = [] if search else check_resumable(folder, summary.trials[0], spec, machine)
            for notice in code_notices(folder) + notices:
                observer.notice(notice)
            sessions, run = _sessions_in(search) if search else spec.meta.max_session, Run(folder, summary)
            with closing(self.options.executor(spec, sessions)) as executor:
                if search:
                    return complete(_search_policy(run, observer, search, machine), executor)
                with keeping_the_finished_result(run, spec, extends=longer and summary.status == "finished"):
                    for kind in (FAR_FROM_TRAINING, LAST_CUT) if longer and summary.status == "finished" else ():
                        summary.warnings.pop(kind, None)
                    run.add_seeds(spec)
                    record_length(folder, spec)
                    return complete(TrialPolicy(run, observer, spec), executor)


def _sessions_in(search: Search) -> int:
    meta = search.base.meta
    return max(search.trials * meta.max_session, search.checked * meta.search_confirm.sessions)


def _search_policy(run: Run, observer: Observer, search: Search, machine: Machine) -> RunPolicy:
    from slm_lab.experiment.search.generations import SearchPolicy  # only a search waits for Optuna to load

    return SearchPolicy(run, observer, search, machine)


def prepare(raw: RawSpec, mode: str, options: Options) -> Launchable:
    """Check everything about a run, and start nothing."""
    kinds: dict[str, Callable[..., Launchable]] = {kind.mode: kind for kind in (Trial, Session, Experiment)}
    kinds["study"] = Study
    word, at, path = mode.partition("@")
    if (known := match_name(word, kinds)) is None or (at and not path):
        modes = [*kinds, "train@DIR", "study@DIR", "enjoy@DIR", "eval@DIR"]
        raise InputError(f"there is no mode '{mode}'. {suggest(mode, modes)}")
    if not path:
        return kinds[known](raw, options=options)
    if options.out is not None:
        raise InputError(f"{mode} goes on in that folder, so it takes no --out")
    folder = find_run(path, raw.name)
    if known == "study" and not folder.read_summary().study:
        raise InputError(f"{folder.path} is not a study. Go on with it as train@{path}.")
    return resumption(folder, options, raw)


def resumption(folder: RunFolder, options: Options, raw: RawSpec | None = None, sets: Sequence[str] = ()) -> Launchable:
    if folder.read_summary().study:
        return Study(raw, options=options, folder=folder, sets=sets)
    return Resumption(folder, options, raw, sets)


def run(
    spec_dict_or_path: SpecSource,
    name: str | None = None,
    mode: str = "train",
    out: Folder | None = None,
    *,
    sets: Sequence[str] = (),
    workers: int | None = None,
    ray: str | None = None,
) -> "Result":
    """Run a spec, as `slm-lab run` does. Raises `InputError` for a bad spec and `RunError` if the run fails."""
    return _finished(prepare(load_raw_spec(spec_dict_or_path, name, sets), mode, Options(out, workers, ray)).launch())


def resume(
    run_dir: Folder,
    *,
    max_frame: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    max_session: int | None = None,
) -> "Result":
    """Go on with a run or a study, as `slm-lab resume` does: to its end, to a larger `max_frame`, or to more seeds."""
    asked = {"env.max_frame": max_frame, "meta.max_session": max_session}
    sets = [f"{key}={value}" for key, value in asked.items() if value is not None]
    return _finished(resumption(find_run(os.fspath(run_dir)), Options(None, workers, ray), sets=sets).launch())


def _finished(result: "Result") -> "Result":
    summary = result.folder.read_summary()
    if summary.status == "interrupted":
        raise KeyboardInterrupt(f"go on with slm_lab.resume({str(result.path)!r})")
    if summary.status == "failed":
        parts = summary.study.cells if summary.study else summary.trials
        errors = dict.fromkeys(part.error for part in parts if part.error)
        raise RunError(f"the run in {result.path} failed: {'; '.join(errors)}")
    return result
