"""Starting a study, resuming it, and adding seeds, variants and environments. What it has finished never runs again."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from slm_lab.build.start import start_files
from slm_lab.build.study import Cells, Checked, read_study, written_meta
from slm_lab.experiment.executors.pool import Executor
from slm_lab.experiment.launch import Launchable
from slm_lab.experiment.provenance import new_summary
from slm_lab.experiment.resume import check_resumable, for_workers, note_changed_code, refuse_changes, seeds_to_resume
from slm_lab.experiment.run import Run
from slm_lab.experiment.scheduler import Observer
from slm_lab.experiment.training import StudyStrategy, Work
from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import Notice, notify
from slm_lab.runs import kept_data
from slm_lab.runs.files import write_json
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Cell, StudySummary, Summary
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec, error_context, load_raw_spec
from slm_lab.spec.stored import load_trial_spec, paths_set_by
from slm_lab.spec.study import Design, cell_name


class Study(Launchable):
    """Every variant of a spec on every environment, with several seeds. Each pair is a cell, with its own folder."""

    mode = "study"

    def _check_new(self, raw: RawSpec) -> None:
        design = read_study(raw)
        self.design = design
        self.cells = Cells(design)
        meta = self.cells.resolve(*design.cells[0], seed=None).meta
        self.seed = meta.random_seed or 0
        self.study = StudySummary(
            variants=design.variants, envs=design.envs, seeds=meta.max_session, score=design.score
        )
        self._check_cells(existing=[], first_seeds=meta.max_session)
        self.spec = replace(self.new_cells[0].spec, name=design.raw.name)

    def _check_stored(self, folder: RunFolder, raw: RawSpec | None, sets: Sequence[str]) -> None:
        summary = folder.read_summary()
        self._checked_summary = summary
        assert summary.study
        study = summary.study.model_copy(deep=True)
        self.study = study
        self.seed = summary.random_seed
        # A cell that was deleted, or cut short while it was being set up, is made again.
        existing = [cell for cell in study.cells if folder.cell(cell.folder).summary.exists()]
        stored = read_study(load_raw_spec(folder.study_spec))
        self.design = self._extended_design(folder, raw) if raw else stored
        self.cells = Cells(self.design)
        if len(existing) < len(self.design.cells):
            self._keep_defaults(folder, stored, existing)
        if raw:
            seeds = self.cells.resolve(*self.design.cells[0], self.seed).meta.max_session
            for cell in existing:
                self._refuse_changes(folder.cell(cell.folder), stored, cell)
        else:
            seeds = _seeds_in(sets, study.seeds)
        study.seeds = seeds_to_resume(study.seeds, seeds, summary.earlier_seeds if raw else (), distributed=False)
        self._check_cells(existing, first_seeds=[*summary.earlier_seeds, summary.study.seeds][0])
        folder.data(folder.user_code(), ()).refuse_other_data()
        if self.new_cells and self.design.raw.folder != folder.code:
            changed = kept_data.changed(folder.code)  # a variant may need new code, but other data is another problem
            if changed:
                names = ", ".join(changed[:5])
                raise InputError(
                    f"{names} has changed since {folder.path} began, so variants and environments cannot be added"
                )

    def _extended_design(self, folder: RunFolder, raw: RawSpec) -> Design:
        study = self.study
        design = read_study(raw)
        if design.baseline != study.baseline:
            raise InputError(f"the first variant must stay '{study.baseline}', the baseline of {folder.path}")
        if design.score != study.score:
            raise InputError(f"study.score must stay '{study.score}', as {folder.path} has it")
        study.added += [name for name in design.variants if name not in study.variants]
        study.added += [name for name in design.envs if name not in study.envs]
        study.variants |= design.variants
        study.envs |= design.envs
        return replace(design, variants=study.variants, envs=study.envs)

    def _keep_defaults(self, folder: RunFolder, stored: Design, existing: Sequence[Cell]) -> None:
        """Gives new cells the defaults that the existing ones had, or they could not be compared."""
        for cell in existing:
            with self.design.naming(cell.variant, cell.env):
                spec = folder.cell(cell.folder).read_spec(0)
                self.cells.kept_defaults.keep(stored.raw_for(cell.variant, cell.env), spec)

    def _refuse_changes(self, folder: RunFolder, stored: Design, cell: Cell) -> None:
        """Compares the keys that the file sets, and those that it once set: new cells would lack a deleted one."""
        spec = load_trial_spec(folder, 0)
        saved = spec.to_dict()
        written = paths_set_by(self.design.raw_for(cell.variant, cell.env), spec.spaces)
        written |= paths_set_by(stored.raw_for(cell.variant, cell.env), spec.spaces)
        asked = self.cells.resolve(cell.variant, cell.env, self.seed, saved["meta"]["max_session"]).to_dict()
        asked["name"] = saved["name"]
        for key in ("note", "tags"):
            asked["meta"][key] = saved["meta"][key]
        before = written_meta(stored, cell.variant, cell.env)
        now = written_meta(self.design, cell.variant, cell.env)
        for key in ("eval_env", "test_env", "eval_max_t"):  # a cell's own may have been made from the baseline's
            if before.get(key) == now.get(key):
                asked["meta"][key] = saved["meta"][key]
        rule = "Seeds, variants and environments may be added, but existing ones cannot change"
        refuse_changes(folder, saved, asked, rule, written)

    def _check_cells(self, existing: Sequence[Cell], first_seeds: int) -> None:
        """Lists every cell of the design in the study, and checks those that have no folder yet."""
        from slm_lab.report.study.verdicts import too_few_seeds  # only a study waits for pandas to load

        study = self.study
        with error_context(self.design.raw.origin):
            self.design.refuse_if_too_large(study.seeds)
        listed = {(cell.variant, cell.env) for cell in study.cells}
        for variant, env in self.design.cells:
            if (variant, env) not in listed:
                study.cells.append(Cell(variant=variant, env=env, folder=cell_name(len(study.cells), variant, env)))
        self.work: Work = {}
        self.new_cells: dict[int, Checked] = {}
        existing_folders = {cell.folder for cell in existing}
        for index, cell in enumerate(study.cells):
            if cell.folder not in existing_folders:
                self.new_cells[index] = self._check_cell(cell, first_seeds)
                self.notices += self.new_cells[index].plan.notices
        if any(cell.spec.algorithm.cls.has_nets for cell in self.new_cells.values()):
            self.notices += map(Notice, too_few_seeds(len(study.variants), len(study.envs), study.seeds))

    def _check_cell(self, cell: Cell, first_seeds: int) -> Checked:
        """Plans a cell for the seeds that the study began with, so that a late one is compiled if an early one was."""
        spec = replace(self.cells.resolve(cell.variant, cell.env, self.seed, first_seeds), name=cell.folder)
        parallel = self.options.processes(spec, len(self.study.cells) * self.study.seeds)
        spec, plan = self.cells.check(cell.variant, cell.env, spec, parallel, self.options.machine(spec))
        return Checked(self._with_all_seeds(spec), plan)

    def _with_all_seeds(self, spec: Spec) -> Spec:
        seeds = seeds_to_resume(spec.meta.max_session, self.study.seeds, (), bool(spec.meta.distributed))
        if spec.init_from and seeds > spec.meta.max_session:
            start_files(spec.init_from, seeds)
        return replace(spec, meta=spec.meta.model_copy(update={"max_session": seeds}))

    def _find_work(self, run: Run) -> bool:
        if run.summary != self._checked_summary:
            raise InputError(f"another process has just written {run.folder.path}. Try again.")
        for index, cell in enumerate(self.study.cells):
            if index not in self.new_cells:
                self._find_work_in_cell(index, run.folder.cell(cell.folder))
        if self.work:
            note_changed_code(run.folder)
        elif not self.new_cells and run.summary.status == "finished":
            notify("This study is finished. To add seeds, add --set meta.max_session=N.")
            return False
        return True

    def _find_work_in_cell(self, index: int, folder: RunFolder) -> None:
        run = Run(folder, folder.read_summary())
        trial = run.summary.trials[0]
        if run.is_complete and len(trial.sessions) >= self.study.seeds:
            self.study.cells[index].status = "finished"
            self.study.cells[index].error = None
            return
        spec = self._with_all_seeds(for_workers(load_trial_spec(folder, 0)))
        check_resumable(folder, trial, spec, self.options.machine(spec))
        self.work[index] = run, spec

    def _executor(self) -> Executor:
        specs = [spec for _, spec in self.work.values()] + [spec for spec, _ in self.new_cells.values()]
        return self.options.executor(specs, len(specs) * self.study.seeds)

    def _start(self, run: Run, observer: Observer) -> StudyStrategy:
        summary = run.summary
        if summary.study and summary.study.seeds < self.study.seeds:
            summary.earlier_seeds.append(summary.study.seeds)
        summary.status = "running"
        summary.best_trial = None
        summary.study = self.study
        if self.stored:
            self._warn_of_changed_code(run)
        write_json(run.folder.study_spec, self.design.written(self.seed, self.study.seeds))
        run.save()  # first, so that a resume can finish what follows
        kept = run.folder.read_code()
        for spec, _ in self.new_cells.values():
            run.folder.write_code({path: text for path, text in spec.code.items() if path not in kept}, spec.folder)
            kept |= spec.code
        for cell_run, spec in self.work.values():
            cell_run.grow_trial(spec)
        previous: Summary | None = None
        for index, (spec, plan) in self.new_cells.items():
            folder = _empty_cell(run.folder, spec.name)
            cell_run = Run(folder, new_summary(spec, "train", self.options.command, previous))
            cell_run.summary.one_test = summary.one_test
            cell_run.start_trial(spec, plan)
            cell_run.save()
            self.work[index] = cell_run, spec
            previous = cell_run.summary
        return StudyStrategy(run, observer, dict(sorted(self.work.items())), self.study)

    def _warn_of_changed_code(self, run: Run) -> None:
        kept = run.folder.read_code()
        current = {path: text for spec, _ in self.new_cells.values() for path, text in spec.code.items()}
        names = ", ".join(path.name for path, text in current.items() if kept.get(path, text) != text)
        if names:
            first_new = self.study.cells[min(self.new_cells)].folder
            run.summary.warnings[f"code changed at cell {min(self.new_cells)}"] = (
                f"the code in {names} changed before {first_new} and later runs were added to the study. "
                "If the change affects the earlier runs, their results are not comparable with the new ones."
            )


def _empty_cell(study: RunFolder, name: str) -> RunFolder:
    folder = study.cell(name)
    if any(folder.path.glob("model/*")):
        raise InputError(f"{folder.path} has weights but no summary.json. Move it away to train that variant again.")
    shutil.rmtree(folder.path, ignore_errors=True)
    RunFolder.create(name, folder.path)
    return folder


def _seeds_in(sets: Sequence[str], present: int) -> int:
    body = load_raw_spec({"agent": {}, "meta": {"max_session": present}}, sets=sets).body
    if body["agent"] or body.keys() != {"agent", "meta"} or body["meta"].keys() != {"max_session"}:
        raise InputError("only meta.max_session may be set for a study. Add a variant with: run FILE NAME study@DIR")
    return MetaKeys.parse(body["meta"], "meta").max_session
