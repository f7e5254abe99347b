"""A run folder that is being written, and its summary, kept true while sessions start and end."""

from collections.abc import Sequence

from slm_lab.build import Plan
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.record import keep_inputs, save_trial_spec
from slm_lab.lib.alerts import FAR_FROM_TRAINING, NO_UPDATE, Alert
from slm_lab.lib.seeds import derive
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary, Status, Summary, TrialSummary
from slm_lab.session import SessionConfig
from slm_lab.spec.model import Spec
from slm_lab.spec.resolve import PackedSpec

_UNDER_WAY = ("waiting", "running")


class Run:
    def __init__(self, folder: RunFolder, summary: Summary) -> None:
        self.folder, self.summary = folder, summary

    def save(self) -> None:
        self.folder.write_summary(self.summary)

    def warn(self, alert: Alert) -> bool:
        """Keep a warning, and say whether it is worth telling: a search expects some of its trials to collapse."""
        if alert.kind == FAR_FROM_TRAINING and self.summary.mode == "search":
            return False
        if alert.kind not in self.summary.warnings:
            self.summary.warnings[alert.kind] = alert.text
            self.save()
        return True

    def set_up(self, trial: TrialSummary, spec: Spec, plan: Plan | None = None) -> None:
        """Give a trial the sessions that it lacks. Without a plan, it runs as it has so far."""
        self.summary.warnings = keep_inputs(self.folder, spec) | self.summary.warnings
        save_trial_spec(self.folder, trial.index, spec)  # first, so that a trial with sessions always has its spec
        if plan:
            trial.compiled, trial.cuda, trial.offline = plan.compiled, plan.cuda, spec.offline
        for i in range(len(trial.sessions), spec.meta.max_session):
            trial.sessions.append(SessionSummary(index=i, seed=derive(spec.meta.random_seed or 0, "session", i)))
        self.summary.repeats_exactly &= spec.spaces.traits.repeats

    def add_seeds(self, spec: Spec) -> None:
        trial = self.summary.trials[0]
        if (before := len(trial.sessions)) < spec.meta.max_session:
            self.set_up(trial, spec)
            self.summary.earlier_seeds.append(before)
            self.summary.status = "running"
            self.save()

    def start_over(self, trial: TrialSummary, keep_finished: bool = False) -> None:
        """Forget what a trial's sessions have done, so that they train from frame 0."""
        for one in [one for one in trial.sessions if not (keep_finished and one.status == "finished")]:
            trial.sessions[one.index] = SessionSummary(index=one.index, seed=one.seed)
            for path in self.folder.session_files(trial.index, one.index):
                path.unlink()
        trial.status, trial.error, trial.score, trial.rungs, trial.stopped_at = "waiting", None, None, [], None
        trial.shortfall, trial.rung_shortfalls = 0.0, {}

    def tasks(self, trial: TrialSummary, spec: Spec, frame: int | None = None, last: bool = True) -> list[Task]:
        """What takes the trial's sessions to `frame`, or to their end."""
        packed, frame = PackedSpec.of(spec), frame or spec.session_frames
        return [
            Task(
                packed,
                self.folder,
                SessionConfig(trial.index, one.index, one.seed, trial.compiled, trial.cuda),
                frame,
                last,
            )
            for one in trial.sessions
            if one.status != "finished" or (one.frames < frame and not one.stopped_by)
        ]

    def queued(self, task: Task) -> None:
        trial = self.summary.trial(task.config.trial)
        self.summary.status = trial.status = "running"
        trial.sessions[task.config.session].status = "waiting"

    def began(self, task: Task) -> None:
        self.summary.trial(task.config.trial).sessions[task.config.session].status = "running"

    def ended(self, task: Task, outcome: SessionSummary) -> TrialSummary:
        trial = self.summary.trial(task.config.trial)
        trial.sessions[task.config.session] = outcome
        self.summary.repeats_exactly &= outcome.stopped_by != "seconds"
        trial.status = combined([session.status for session in trial.sessions])
        trial.error = next((session.error for session in trial.sessions if session.error), None)
        return trial

    def close(self, unfinished: Status) -> None:
        """Nothing is running any more. A run that has no other status yet gets `unfinished`."""
        if self.summary.status == "running":
            self.summary.status = unfinished
        if all(session.gradient_steps != 0 for trial in self.summary.trials for session in trial.sessions):
            self.summary.warnings.pop(NO_UPDATE, None)
        for trial in (*self.summary.trials, *self.summary.checks):
            if trial.status == "running":
                trial.status = "interrupted"
                for session in trial.sessions:
                    session.status = "interrupted" if session.status in _UNDER_WAY else session.status
        self.save()


def combined(statuses: Sequence[str]) -> Status:
    if any(status in _UNDER_WAY for status in statuses):
        return "running"
    order: tuple[Status, ...] = ("interrupted", "failed")
    return next((status for status in order if status in statuses), "finished")
