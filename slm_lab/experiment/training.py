"""The strategies that train every session to its end, and then test it. An ordinary run is its own only cell."""

from dataclasses import replace
from typing import Any

from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.run import UNDER_WAY, Run, combined
from slm_lab.experiment.scheduler import Observer, Stages, Strategy
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.notices import TEST_FAILED, listening, warn
from slm_lab.lib.objective import RETURN
from slm_lab.runs.summary import Episodes, Status, StudySummary, TrialSummary
from slm_lab.session.config import shared_seed
from slm_lab.spec.model import Spec
from slm_lab.trained import play
from slm_lab.trained.saved import Saved

Work = dict[int, tuple[Run, Spec]]  # the cells that are not finished, by their indices


def run_test(run: Run, trials: list[TrialSummary], spec: Spec) -> None:
    """Tests each finished session once. Every session of every run gets the same episodes."""
    sessions = [(trial, session) for trial in trials for session in trial.sessions if session.status == "finished"]
    untested = [(trial, session) for trial, session in sessions if session.test_return is None]
    if spec.meta.test_env is None or not untested:
        return
    run.summary.warnings.pop(TEST_FAILED, None)
    run.save()  # the weights are found through the summary
    with listening(run.tell):
        try:
            for trial, session in untested:
                saved = Saved(run.folder, trial.index, session.index, on="test")
                evaluation = play.measure(saved, spec.meta.eval_episodes, sample=False, seed=None)
                session.test_episodes = Episodes(seed=evaluation["seed"], values=_values(evaluation))
                session.test_return = evaluation["mean"]
                session.test_metrics = evaluation["metrics"]
                session.count_steps("test", evaluation["env_steps"])
                for kind, text in evaluation["warnings"].items():
                    if kind not in run.summary.warnings:
                        warn(f"{kind} in the test", f"in the test, {text}")
        except (InputError, RunError) as error:
            warn(TEST_FAILED, f"evaluation on meta.test_env failed, so some test results are missing: {error}")
    run.summary.tests_played += 1


def _run_shared_episodes(run: Run, spec: Spec) -> None:
    """Runs the episodes that choose the best session, for any that finished while it was its trial's only one."""
    sessions = run.summary.trials[0].sessions
    if all(session.shared_return is None for session in sessions):
        return
    for session in sessions:
        if session.status == "finished" and session.shared_return is None:
            run.save()  # the weights are found through the summary
            saved = Saved(run.folder, 0, session.index)
            evaluation = play.measure(saved, spec.meta.eval_episodes, sample=False, seed=shared_seed(spec))
            session.shared_return = evaluation["mean"]
            session.shared_metrics = evaluation["metrics"]
            session.shared_safety = spec.meta.objective.safety(_values(evaluation))
            session.count_steps("evaluation", evaluation["env_steps"])


def _values(evaluation: dict[str, Any]) -> dict[str, list[float | None]]:
    return {RETURN: evaluation["returns"], **evaluation["episode_metrics"]}


class TrialStrategy(Strategy):
    """Trains every session to its end in one stage, and tests each trial as it finishes."""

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
        _run_shared_episodes(run, spec)
        run_test(run, run.summary.trials, spec)
        run.summary.status = combined([run.summary.trials[0].status])


class StudyStrategy(TrialStrategy):
    """Trains a study's cells, and keeps the status of each in the study's summary."""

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
        self.study.cells[index].env_steps = run.summary.env_steps
