"""Starting a study, going on with it, and adding to it. What it has finished is never run again."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from slm_lab.build.portable import refuse_classes_of_the_script
from slm_lab.build.start import start_files
from slm_lab.experiment.executors.pool import Executor, InProcess
from slm_lab.experiment.launch import Launchable, Options, complete
from slm_lab.experiment.observer import Observer
from slm_lab.experiment.outputs import refresh_outputs, result_of
from slm_lab.experiment.record import load_trial_spec, new_summary, save_spec
from slm_lab.experiment.resume import (
    check_resumable,
    code_notices,
    for_workers,
    record_length,
    refuse_changes,
    seeds_to_resume,
)
from slm_lab.experiment.run import Run
from slm_lab.experiment.study.policy import StudyPolicy
from slm_lab.lib.alerts import TEST_FAILED
from slm_lab.lib.errors import InputError
from slm_lab.runs import kept_data
from slm_lab.runs.files import write_json
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Cell, StudySummary, Summary, TrialSummary
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec, error_context, load_raw_spec
from slm_lab.spec.study import Checked, cell_name, read_study

if TYPE_CHECKING:
    from slm_lab.report.result import Result


class Study(Launchable):
    """A new study, or the one in `folder` with the seeds, variants and environments that `raw` or `sets` adds."""

    def __init__(
        self, raw: RawSpec | None, *, options: Options, folder: RunFolder | None = None, sets: Sequence[str] = ()
    ) -> None:
        self.options, self.folder = options, folder
        self.found = folder.read_summary() if folder else None
        self.warnings: dict[str, str] = {}
        self._listed = {cell.folder for cell in self.found.study.cells} if self.found and self.found.study else set()
        if folder and self.found and self.found.study:
            self._go_on(folder, self.found, self.found.study.model_copy(deep=True), raw, sets)
        elif raw:
            self.design = read_study(raw)
            meta = self.design.resolve(*self.design.cells[0], seed=None).meta
            self.seed, self.first_seeds = meta.random_seed or 0, meta.max_session
            self.study = StudySummary(
                variants=self.design.variants, envs=self.design.envs, seeds=meta.max_session, score=self.design.score
            )
        with error_context(self.design.raw.origin):
            self.design.refuse_if_too_large(self.study.seeds)
        self._list_new_cells()
        self.new = {i: self._check(cell) for i, cell in enumerate(self.study.cells) if not self._exists(cell)}
        if folder and self.new:
            self._compare_files(folder)

    def launch(self, observer: Observer | None = None) -> "Result":
        from slm_lab.report.study.verdicts import too_few_seeds

        observer = observer or Observer()
        for notice in (notice for checked in self.new.values() for notice in checked.plan.notices):
            observer.notice(notice)
        for notice in (
            too_few_seeds(len(self.study.variants), len(self.study.envs), self.study.seeds) if self.new else ()
        ):
            observer.notice(notice)
        if self.folder:
            with self.folder.locked():
                return self._launch_again(self.folder, observer)
        specs = [checked.spec for checked in self.new.values()]
        with closing(self._executor(specs)) as executor:
            folder = RunFolder.create(self.design.raw.name, self.options.out)
            with folder.locked():
                base = replace(specs[0], name=self.design.raw.name)
                run = Run(folder, new_summary(base, "study", self.options.command))
                return complete(self._start(run, {}, observer), executor)

    def _launch_again(self, folder: RunFolder, observer: Observer) -> "Result":
        if (summary := folder.read_summary()) != self.found:
            raise InputError(f"another process has just written {folder.path}. Try again.")
        work: dict[int, tuple[Run, Spec]] = {}
        for index, cell in enumerate(self.study.cells):
            if index not in self.new and (unfinished := self._unfinished(folder.cell(cell.folder), cell, observer)):
                work[index] = unfinished
        if not (work or self.new) and summary.status == "finished":
            refresh_outputs(folder)
            observer.notice("This study is finished. To add seeds, add --set meta.max_session=N.")
            return result_of(folder)
        for notice in code_notices(folder) if work else ():
            observer.notice(notice)
        specs = [*(spec for _, spec in work.values()), *(checked.spec for checked in self.new.values())]
        with closing(self._executor(specs)) as executor:
            return complete(self._start(Run(folder, summary), work, observer), executor)

    def _go_on(
        self, folder: RunFolder, summary: Summary, study: StudySummary, raw: RawSpec | None, sets: Sequence[str]
    ) -> None:
        self.study, self.seed = study, summary.random_seed
        self.first_seeds = [*summary.earlier_seeds, study.seeds][0]
        if raw:
            design = read_study(raw)
            if next(iter(design.variants)) != study.baseline:
                raise InputError(f"the first variant must stay '{study.baseline}', the baseline of {folder.path}")
            if design.score != study.score:
                raise InputError(f"study.score must stay '{study.score}', as {folder.path} has it")
            variants, envs = study.variants | design.variants, study.envs | design.envs
            self.design = replace(design, variants=variants, envs=envs)
            asked = self.design.resolve(*self.design.cells[0], self.seed).meta.max_session
            for cell in filter(self._exists, study.cells):
                self._refuse_changes(folder.cell(cell.folder), cell)
            study.added += [name for name in variants if name not in study.variants]
            study.added += [name for name in envs if name not in study.envs]
            study.variants, study.envs = variants, envs
        else:
            self.design, asked = read_study(load_raw_spec(folder.study_spec)), _seeds_in(sets, study.seeds)
        study.seeds = seeds_to_resume(study.seeds, asked, summary.earlier_seeds if raw else (), distributed=False)

    def _refuse_changes(self, folder: RunFolder, cell: Cell) -> None:
        saved = load_trial_spec(folder, 0).to_dict()
        asked = self.design.resolve(cell.variant, cell.env, self.seed, saved["meta"]["max_session"]).to_dict()
        asked["name"] = saved["name"]
        for key in ("note", "tags"):
            asked["meta"][key] = saved["meta"][key]
        refuse_changes(folder, saved, asked, "Seeds, variants and environments may be added, but no cell changed")

    def _list_new_cells(self) -> None:
        cells = self.study.cells
        listed = {(cell.variant, cell.env) for cell in cells}
        for variant, env in (one for one in self.design.cells if one not in listed):
            cells.append(Cell(variant=variant, env=env, folder=cell_name(len(cells), variant, env)))

    def _exists(self, cell: Cell) -> bool:
        """A cell that was deleted, or cut short while it was being set up, is made again."""
        return bool(self.folder and cell.folder in self._listed and self.folder.cell(cell.folder).summary.exists())

    def _check(self, cell: Cell) -> Checked:
        """Planned for the seeds that the study began with, so that a late cell is compiled if an early one was."""
        spec = replace(self.design.resolve(cell.variant, cell.env, self.seed, self.first_seeds), name=cell.folder)
        parallel = 1 if self.options.ray else self.options.processes(spec, len(self.study.cells) * self.study.seeds)
        spec, plan = self.design.check(cell.variant, cell.env, spec, parallel, self.options.machine(spec))
        return Checked(self._with_all_seeds(spec), plan)

    def _with_all_seeds(self, spec: Spec) -> Spec:
        seeds = seeds_to_resume(spec.meta.max_session, self.study.seeds, (), bool(spec.meta.distributed))
        if spec.init_from and seeds > spec.meta.max_session:
            start_files(spec.init_from, seeds)
        return replace(spec, meta=spec.meta.model_copy(update={"max_session": seeds}))

    def _compare_files(self, folder: RunFolder) -> None:
        """A new variant may need new code, but other data would make it another problem."""
        if self.design.raw.folder != folder.code and (data := kept_data.changed(folder.code)):
            raise InputError(f"{', '.join(data[:5])} has changed since {folder.path} began, so cells cannot be added")
        kept = folder.read_code()
        now = {path: text for checked in self.new.values() for path, text in checked.spec.code.items()}
        if names := ", ".join(Path(path).name for path, text in now.items() if kept.get(path, text) != text):
            cells = f"cell {min(self.new)}"
            self.warnings[f"code changed at {cells}"] = (
                f"from {cells} on, {names} had other code than the study began with. "
                "If that changed what the earlier cells do, the two are not comparable."
            )

    def _unfinished(self, folder: RunFolder, cell: Cell, observer: Observer) -> tuple[Run, Spec] | None:
        summary = folder.read_summary()
        has_all = len(summary.trials[0].sessions) >= self.study.seeds and TEST_FAILED not in summary.warnings
        if summary.status == "finished" and has_all:
            cell.status, cell.error = "finished", None
            return None
        spec = self._with_all_seeds(for_workers(load_trial_spec(folder, 0)))
        for notice in check_resumable(folder, summary.trials[0], spec, self.options.machine(spec)):
            observer.notice(notice)
        return Run(folder, summary), spec

    def _executor(self, specs: Sequence[Spec]) -> Executor:
        """Every worker has room for the cell that asks for the most."""
        for spec in specs:
            refuse_classes_of_the_script(spec, in_workers=True)
        if not specs:
            return InProcess()
        return self.options.executor(max(specs, key=_demands), len(specs) * self.study.seeds)

    def _start(self, run: Run, work: dict[int, tuple[Run, Spec]], observer: Observer) -> StudyPolicy:
        folder, summary = run.folder, run.summary
        if summary.study and summary.study.seeds < self.study.seeds:
            summary.earlier_seeds.append(summary.study.seeds)
        summary.status, summary.best_trial = "running", None
        summary.warnings |= self.warnings
        summary.study = self.study
        write_json(folder.study_spec, self.design.written(self.seed, self.study.seeds))
        run.save()  # first, so that a resume can finish what follows
        kept, like = folder.read_code(), None
        for checked in self.new.values():
            unkept = {path: text for path, text in checked.spec.code.items() if path not in kept}
            folder.write_code(unkept, checked.spec.folder)
            kept |= unkept
        for cell_run, spec in work.values():
            cell_run.add_seeds(spec)
            record_length(cell_run.folder, spec)
        for index, checked in self.new.items():
            work[index] = _set_up(folder, checked, self.options.command, like), checked.spec
            like = work[index][0].summary
        return StudyPolicy(run, observer, self.study.cells, dict(sorted(work.items())))


def _set_up(study: RunFolder, checked: Checked, command: str | None, like: Summary | None) -> Run:
    spec, folder = checked.spec, study.cell(checked.spec.name)
    if any(folder.path.glob("model/*")):
        raise InputError(f"{folder.path} has weights but no summary.json. Move it away to train that cell again.")
    shutil.rmtree(folder.path, ignore_errors=True)
    RunFolder.create(spec.name, folder.path)
    save_spec(folder, spec)
    run = Run(folder, new_summary(spec, "train", command, like))
    run.summary.trials.append(trial := TrialSummary(index=0))
    run.set_up(trial, spec, checked.plan)
    run.save()
    return run


def _seeds_in(sets: Sequence[str], present: int) -> int:
    body = load_raw_spec({"agent": {}, "meta": {"max_session": present}}, sets=sets).body
    if body["agent"] or body.keys() != {"agent", "meta"} or body["meta"].keys() != {"max_session"}:
        raise InputError("only meta.max_session may be set for a study. Add a variant with: run FILE NAME study@DIR")
    return MetaKeys.parse(body["meta"], "meta").max_session


def _demands(spec: Spec) -> tuple[float, ...]:
    wanted = spec.meta.search_resources
    return spec.exclusive, wanted.cpu * (spec.meta.max_session if spec.meta.distributed else 1), wanted.gpu
