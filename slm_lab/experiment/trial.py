"""The policy of an ordinary run: every session of one spec, to its end."""

from slm_lab.experiment.observer import Observer
from slm_lab.experiment.run import Run, combined
from slm_lab.experiment.scheduler import RunPolicy, Stages
from slm_lab.experiment.testing import play_test
from slm_lab.runs.summary import TrialSummary
from slm_lab.spec.model import Spec


class TrialPolicy(RunPolicy):
    def __init__(self, run: Run, observer: Observer, spec: Spec) -> None:
        super().__init__(run, observer)
        self.spec = spec

    def stages(self) -> Stages:
        trial = self.run.summary.trials[0]
        yield self.run.tasks(trial, self.spec)
        if self.run.summary.status == "running":  # a resumed run had nothing left to train
            self.trial_ended(trial)

    def trial_ended(self, trial: TrialSummary) -> None:
        play_test(self.run, [trial], self.spec)
        self.run.summary.status = combined([trial.status])
