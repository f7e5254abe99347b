"""Running a spec from Python: `Session`, `Trial`, and `run`, which the command line calls too."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from slm_lab.experiment.observer import Observer
from slm_lab.experiment.pool import Executor, InProcess, Pool, Together
from slm_lab.experiment.record import start_record
from slm_lab.experiment.run import Run, combined
from slm_lab.lib.errors import InputError, RunError, match_name, suggest
from slm_lab.lib.run_folder import RunFolder
from slm_lab.report.result import Result
from slm_lab.spec.draft import Draft, SpecSource, blame, load_draft
from slm_lab.spec.plan import default_workers, make_plan
from slm_lab.spec.resolve import resolve

MODES = ("train", "dev")
Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    """How to run, as opposed to what. None of these changes a result."""

    out: Folder | None = None
    workers: int | None = None
    command: str | None = None


class Trial:
    """The sessions of one spec, in worker processes. The spec is checked here, and nothing is written until `run`."""

    mode = "train"

    def __init__(self, spec: SpecSource | Draft, out: Folder | None = None, *, options: Options | None = None) -> None:
        draft = self._adapt(spec if isinstance(spec, Draft) else load_draft(spec))
        self.options = options or Options(out)
        self.spec = resolve(draft)
        self.workers = min(self.options.workers or default_workers(self.spec), self.spec.meta.max_session)
        with blame(draft.origin):
            self.plan = make_plan(self.spec, parallel=self.workers)
        self.result: Result | None = None

    def run(self) -> dict[str, Any]:
        """Train, and return the trial's scalar metrics. Raises `RunError` if a session fails."""
        return _finished(self.launch()).metrics()

    def launch(self, observer: Observer | None = None) -> Result:
        """Train, and return the run however it ended."""
        observer = observer or Observer()
        for notice in self.plan.notices:
            observer.notice(notice)
        folder = RunFolder.create(self.spec.name, self.options.out)
        run = Run(folder, start_record(folder, self.spec, self.mode, self.options.command), self._executor(), observer)
        trial = run.add_trial(self.spec, self.plan.compiled)
        with run.open():
            run.execute(run.tasks(trial, self.spec))
            run.summary.status = combined([trial.status])
        self.result = Result(folder.path)
        self.result.write_outputs()
        return self.result

    def _adapt(self, draft: Draft) -> Draft:
        return draft

    def _executor(self) -> Executor:
        return Together() if self.spec.meta.distributed else Pool(self.workers)


class Session(Trial):
    """One seed, in this process."""

    index = 0

    def run(self) -> dict[str, Any]:
        """Train, and return the session's metrics: `scalar` figures, and `local` ones for each row."""
        return _finished(self.launch()).session_metrics()

    def _adapt(self, draft: Draft) -> Draft:
        return draft.with_values({"meta.max_session": 1})

    def _executor(self) -> Executor:
        return InProcess()


class _DevSession(Session):
    mode = "dev"


def prepare(draft: Draft, mode: str, options: Options) -> Trial:
    """Check everything about a run, and start nothing."""
    known = match_name(mode, MODES)
    if known is None:
        raise InputError(f"there is no mode '{mode}'. {suggest(mode, MODES)}")
    if options.workers is not None and options.workers < 1:
        raise InputError(f"workers must be at least 1, not {options.workers}")
    return (_DevSession if known == "dev" else Trial)(draft, options=options)


def run(
    spec_dict_or_path: SpecSource,
    name: str | None = None,
    mode: str = "train",
    out: Folder | None = None,
    *,
    sets: Sequence[str] = (),
    workers: int | None = None,
) -> Result:
    """Run a spec, as `slm-lab run` does. Raises `InputError` for a bad spec and `RunError` if the run fails."""
    return _finished(prepare(load_draft(spec_dict_or_path, name, sets), mode, Options(out, workers)).launch())


def _finished(result: Result) -> Result:
    if result.status == "interrupted":
        raise KeyboardInterrupt
    if result.status == "failed":
        errors = dict.fromkeys(
            s["error"] for trial in result.summary["trials"] for s in trial["sessions"] if s["error"]
        )
        raise RunError(f"the run in {result.path} failed: {'; '.join(errors)}")
    return result
