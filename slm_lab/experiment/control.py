"""Running a spec from Python: `Session`, `Trial`, `Experiment`, and the functions that the command line calls too."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from slm_lab.build import check_resources, make_plan
from slm_lab.build.cores import pytorch_threads_for
from slm_lab.build.resolve import resolve, with_traits
from slm_lab.build.search import read_new_search
from slm_lab.experiment.executors.pool import Executor, InProcess
from slm_lab.experiment.executors.sharing import SharingCores
from slm_lab.experiment.extension import keeping_the_finished_result
from slm_lab.experiment.launch import Folder, Launchable, Options, Resumption
from slm_lab.experiment.resume import check_resumable, note_changed_code, search_to_resume, spec_to_resume
from slm_lab.experiment.run import Run
from slm_lab.experiment.scheduler import Observer, Strategy
from slm_lab.experiment.study import Study
from slm_lab.experiment.training import TrialStrategy
from slm_lab.lib.errors import InputError, RunError, match_name, suggest
from slm_lab.lib.notices import FAR_FROM_TRAINING, LAST_CUT, Notice, notify
from slm_lab.runs.files import write_json
from slm_lab.runs.folder import RunFolder, find_run
from slm_lab.spec.raw import RawSpec, SpecSource, load_raw_spec

if TYPE_CHECKING:
    import pandas as pd

    from slm_lab.report.result import Result


class Trial(Launchable):
    """The sessions of one spec, in worker processes."""

    mode = "train"
    _extends = False  # whether a finished run is being made longer

    def run(self) -> dict[str, Any]:
        """Trains, and returns the trial's scalar metrics. Raises `RunError` if a session fails."""
        return _finished(self.launch()).metrics()

    def _check_new(self, raw: RawSpec) -> None:
        self.spec = with_traits(resolve(raw))
        parallel = self.options.processes(self.spec, self.spec.meta.max_session)
        self.plan = make_plan(self.spec, parallel=parallel, machine=self.options.machine(self.spec))
        threads = pytorch_threads_for(self.spec, is_local=not self.options.on_a_cluster)
        self.spec = self.plan.fix_threads(self.spec, threads)
        self.notices += self.plan.notices

    def _check_stored(self, folder: RunFolder, raw: RawSpec | None, sets: Sequence[str]) -> None:
        self.spec = spec_to_resume(folder, folder.read_summary(), raw, sets)

    def _find_work(self, run: Run) -> bool:
        spec = self.spec
        trial = run.summary.trials[0]
        if run.folder.read_spec(0)["meta"].get("stop") != spec.to_dict()["meta"]["stop"]:
            for session in trial.sessions:
                session.stopped_by = None
        is_longer = any(session.frames < spec.session_frames and not session.stopped_by for session in trial.sessions)
        if run.is_complete and not is_longer and len(trial.sessions) >= spec.meta.max_session:
            stops = {session.stopped_by for session in trial.sessions if session.stopped_by}
            hint = "change meta.stop with --set" if stops else "add --set env.max_frame=N"
            if "hook" in stops:
                hint += " (for example meta.stop.seconds=1e9, which also overrides a hook's stop)"
            notify(f"This run is finished. To train it further, {hint}.")
            return False
        self._extends = is_longer and run.summary.status == "finished"
        check_resumable(run.folder, trial, spec, self.options.machine(spec))
        note_changed_code(run.folder)
        return True

    def _executor(self) -> Executor:
        return self.options.executor([self.spec], self.spec.meta.max_session)

    def _protecting(self, run: Run) -> AbstractContextManager[None]:
        return keeping_the_finished_result(run, self.spec, self._extends)

    def _start(self, run: Run, observer: Observer) -> Strategy:
        if self._extends:
            run.summary.warnings.pop(FAR_FROM_TRAINING, None)
            run.summary.warnings.pop(LAST_CUT, None)
        if self.stored:
            run.grow_trial(self.spec)
        else:
            run.start_trial(self.spec, self.plan)
        return TrialStrategy(run, observer, {0: (run, self.spec)})


class Session(Trial):
    """One seed, in this process, where a debugger can see it."""

    mode = "dev"

    def run(self) -> dict[str, Any]:
        """Trains, and returns the session's metrics: `scalar` values, and `local` ones for each row."""
        return _finished(self.launch()).session_metrics()

    def _check_new(self, raw: RawSpec) -> None:
        if self.options.on_a_cluster:
            option = "--ray" if self.options.ray else "--slurm"
            raise InputError(f"dev mode runs in this process, so it takes no {option}")
        super()._check_new(raw.with_values({"meta.max_session": 1}))

    def _executor(self) -> Executor:
        return SharingCores(InProcess(), 1)


class Experiment(Launchable):
    """The trials of a spec's `search`, and the check of the best on fresh seeds."""

    mode = "search"

    def run(self) -> "pd.DataFrame":
        """Searches, and returns a row for each trial. Raises `RunError` if no trial finishes."""
        return _finished(self.launch()).experiment_df

    @property
    def _sessions(self) -> int:
        meta = self.spec.meta
        return max(self.search.trials * meta.max_session, self.search.checked * meta.search_confirm.sessions)

    def _check_new(self, raw: RawSpec) -> None:
        self.search = read_new_search(raw)
        self.spec = with_traits(self.search.base)
        parallel = self.options.processes(self.spec, self._sessions)
        if not self.options.on_a_cluster:
            check_resources(self.spec)
            if self.search.rungs:  # a whole generation waits in memory at each rung
                parallel = max(parallel, self.spec.meta.search_generation * self.spec.meta.max_session)
        plan = make_plan(self.spec, self.search.trials, parallel, self.options.machine(self.spec))
        self.notices += [*plan.notices, *map(Notice, self.search.notices)]

    def _check_stored(self, folder: RunFolder, raw: RawSpec | None, sets: Sequence[str]) -> None:
        summary = folder.read_summary()
        self.search = replace(search_to_resume(folder, summary, raw, sets), version=summary.search_version)
        self.spec = with_traits(self.search.base)

    def _find_work(self, run: Run) -> bool:
        if run.is_complete and not any(rival.lost for rival in run.summary.missing()):
            notify("This run is finished.")
            return False
        run.folder.data(self.spec.folder, self.spec.meta.live_files).refuse_other_data()
        note_changed_code(run.folder)
        return True

    def _executor(self) -> Executor:
        return self.options.executor([self.spec], self._sessions)

    def _start(self, run: Run, observer: Observer) -> Strategy:
        from slm_lab.experiment.search.generations import SearchStrategy  # only a search waits for Optuna to load

        if not self.stored:
            run.save_spec(self.spec)
            seeded = self.search.raw.with_values({"meta.random_seed": run.summary.random_seed})
            write_json(run.folder.search_spec, {self.spec.name: seeded.body})
            run.summary.best_trial = None
            run.summary.search_version = self.search.version
            run.summary.objective = self.spec.meta.search_objective
        return SearchStrategy(run, observer, self.search, self.options.machine(self.spec))


MODES: dict[str, type[Launchable]] = {kind.mode: kind for kind in (Trial, Session, Experiment, Study)}


def prepare(raw: RawSpec, mode: str, options: Options) -> Launchable:
    """Checks everything about a run, and starts nothing. `mode` may name a folder to resume, as in `train@DIR`."""
    word, at_sign, path = mode.partition("@")
    known_mode = match_name(word, MODES)
    if known_mode is None or (at_sign and not path):
        modes = [*MODES, "train@DIR", "study@DIR", "enjoy@DIR", "eval@DIR"]
        raise InputError(f"there is no mode '{mode}'. {suggest(mode, modes)}")
    if not path:
        return MODES[known_mode](raw, options=options)
    if options.out is not None:
        raise InputError(f"{mode} resumes the run in that folder, so it takes no --out")
    folder = find_run(path, raw.name)
    if known_mode == "study" and not folder.read_summary().study:
        raise InputError(f"{folder.path} is not a study. Resume it with train@{path}.")
    return prepare_resumption(Resumption(folder, raw), options)


def prepare_resumption(resumption: Resumption, options: Options) -> Launchable:
    """Checks everything about a stored run, and starts nothing. A run of dev mode resumes in a worker."""
    summary = resumption.folder.read_summary()
    if summary.study:
        return Study(resumption, options=options)
    kind = Experiment if summary.mode == "search" else Trial
    return kind(resumption, options=options)


def run(
    spec: SpecSource,
    name: str | None = None,
    mode: str = "train",
    out: Folder | None = None,
    *,
    sets: Sequence[str] = (),
    workers: int | None = None,
    ray: str | None = None,
    slurm: bool = False,
) -> "Result":
    """Runs a spec, as `slm-lab run` does. Raises `InputError` for a bad spec and `RunError` if the run fails."""
    raw = load_raw_spec(spec, name, sets)
    return _finished(prepare(raw, mode, Options(out, workers, ray, slurm)).launch(), slurm)


def resume(
    run_dir: Folder,
    *,
    max_frame: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    max_session: int | None = None,
    slurm: bool = False,
    sets: Sequence[str] = (),
) -> "Result":
    """Resumes a run or a study, as `slm-lab resume` does: to its end, to a larger `max_frame`, or to more seeds."""
    changes = {"env.max_frame": max_frame, "meta.max_session": max_session}
    sets = [*sets, *(f"{key}={value}" for key, value in changes.items() if value is not None)]
    resumption = Resumption(find_run(os.fspath(run_dir)), sets=sets)
    return _finished(prepare_resumption(resumption, Options(None, workers, ray, slurm)).launch(), slurm)


def _finished(result: "Result", slurm: bool = False) -> "Result":
    """Returns a result if its run has finished, and raises otherwise."""
    summary = result.folder.read_summary()
    if summary.status == "interrupted":
        raise KeyboardInterrupt(
            f"resume the run with slm_lab.resume({str(result.path)!r}{', slurm=True' if slurm else ''})"
        )
    if summary.status == "failed":
        parts = summary.study.cells if summary.study else summary.trials
        errors = dict.fromkeys(part.error for part in parts if part.error)
        raise RunError(f"the run in {result.path} failed: {'; '.join(errors)}")
    return result
