"""The policy of a study: the sessions of all its cells in one stage, each recorded in its cell's own run folder."""

from dataclasses import replace

from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.observer import Observer
from slm_lab.experiment.run import Run, combined
from slm_lab.experiment.scheduler import RunPolicy, Stages
from slm_lab.experiment.trial import TrialPolicy
from slm_lab.lib.alerts import alerts_to
from slm_lab.runs.summary import Cell, Status, TrialSummary
from slm_lab.spec.model import Spec


class StudyPolicy(RunPolicy):
    def __init__(self, run: Run, observer: Observer, cells: list[Cell], work: dict[int, tuple[Run, Spec]]) -> None:
        """`work` has the cells that are not finished, by their places in `cells`."""
        super().__init__(run, observer)
        self.cells = cells
        self.parts = {index: _CellPolicy(self, cells[index], *one) for index, one in work.items()}

    def stages(self) -> Stages:
        for part in self.parts.values():
            part.cell.status, part.cell.error, part.run.summary.status = "waiting", None, "running"
        stages = {index: part.stages() for index, part in self.parts.items()}
        yield [replace(task, cell=index) for index, stage in stages.items() for task in next(stage)]
        for stage in stages.values():
            next(stage, None)  # which ends a cell that had nothing left to train
        self.run.summary.status = combined([cell.status for cell in self.cells])

    def part(self, task: Task) -> RunPolicy:
        return self.parts[task.key[0]]

    def close(self, unfinished: Status) -> None:
        for part in self.parts.values():
            if part.cell.status in ("waiting", "running"):
                part.close(unfinished)
        super().close(unfinished)


class _CellPolicy(TrialPolicy):
    def __init__(self, study: StudyPolicy, cell: Cell, run: Run, spec: Spec) -> None:
        super().__init__(run, study.observer, spec)
        self.study, self.cell = study, cell

    def began(self, task: Task) -> None:
        super().began(task)
        self.cell.status = "running"

    def trial_ended(self, trial: TrialSummary) -> None:
        with alerts_to(self.warn):
            super().trial_ended(trial)
        self.close("failed")
        self.study.run.save()
        when = "eval_return" if self.spec.meta.test_env is None else "test_return"
        final = self.study.run.summary.study is not None and self.study.run.summary.study.score == "final"
        self.observer.cell_ended(self.cell, trial.figures(when).get(self.spec.meta.objective.metric) if final else None)

    def close(self, unfinished: Status) -> None:
        super().close(unfinished)
        self.cell.status, self.cell.error = self.run.summary.status, self.run.summary.trials[0].error
