"""The strategies that train every session to its end, in one stage. An ordinary run is its own only cell."""

from dataclasses import replace

from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.observer import Observer
from slm_lab.experiment.run import UNDER_WAY, Run, combined
from slm_lab.experiment.scheduler import Stages, Strategy
from slm_lab.experiment.testing import play_test
from slm_lab.runs.summary import Status, StudySummary
from slm_lab.spec.model import Spec

Work = dict[int, tuple[Run, Spec]]  # the cells that are not finished, by their indices


class TrialStrategy(Strategy):
    def __init__(self, run: Run, observer: Observer, work: Work) -> None:
        super().__init__(run, observer)
        self.work = work

    def stages(self) -> Stages:
        tasks = []
        for index, (run, spec) in self.work.items():
            run.summary.status = "running"
            tasks += [replace(task, cell=index) for task in run.tasks(run.summary.trials[0], spec)]
        yield tasks
        for index, (run, _) in self.work.items():
            if run.summary.status == "running":  # it was resumed with nothing left to train
                self.trial_ended(index)

    def run_of(self, task: Task) -> Run:
        return self.work[task.key[0]][0]

    def trial_ended(self, index: int) -> None:
        run, spec = self.work[index]
        play_test(run, run.summary.trials, spec)
        run.summary.status = combined([run.summary.trials[0].status])


class StudyStrategy(TrialStrategy):
    """Also keeps the status of each cell in the study's own summary."""

    def __init__(self, run: Run, observer: Observer, work: Work, study: StudySummary) -> None:
        super().__init__(run, observer, work)
        self.study = study
        for index in work:
            study.cells[index].status = "waiting"
            study.cells[index].error = None

    def stages(self) -> Stages:
        yield from super().stages()
        self.run.summary.status = combined([cell.status for cell in self.study.cells])

    def started(self, task: Task) -> None:
        super().started(task)
        self.study.cells[task.key[0]].status = "running"

    def trial_ended(self, index: int) -> None:
        super().trial_ended(index)
        self._close_cell(index, "failed")
        self.run.save()
        run, spec = self.work[index]
        figures = run.summary.trials[0].figures("eval_return" if spec.meta.test_env is None else "test_return")
        score = figures.get(spec.meta.objective.metric) if self.study.score == "final" else None
        self.observer.cell_ended(self.study.cells[index], score)

    def close(self, unfinished: Status) -> None:
        for index in self.work:
            if self.study.cells[index].status in UNDER_WAY:
                self._close_cell(index, unfinished)
        super().close(unfinished)

    def _close_cell(self, index: int, unfinished: Status) -> None:
        run, _ = self.work[index]
        run.close(unfinished)
        self.study.cells[index].status = run.summary.status
        self.study.cells[index].error = run.summary.trials[0].error
