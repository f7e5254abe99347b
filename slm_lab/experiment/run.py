"""A run folder that is being written, and its summary, kept true while sessions start and end."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from slm_lab.build import Plan
from slm_lab.build.opponents import keep_opponents
from slm_lab.env.check.budget import take_count
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.inputs import keep_data, keep_start
from slm_lab.lib.derive import derive
from slm_lab.lib.notices import FAR_FROM_TRAINING, NO_UPDATE, TEST_FAILED, Notice, current_listener
from slm_lab.runs.files import write_json, write_text
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary, Status, Summary, TrialSummary
from slm_lab.session import SessionConfig
from slm_lab.spec.model import Spec
from slm_lab.spec.stored import PackedSpec

if TYPE_CHECKING:
    from slm_lab.report.result import Result

UNDER_WAY = ("waiting", "running")


class Run:
    """A run folder that this process is writing, with its summary."""

    def __init__(self, folder: RunFolder, summary: Summary) -> None:
        self.folder = folder
        self.summary = summary
        self._listener = current_listener()

    @property
    def is_complete(self) -> bool:
        return self.summary.status == "finished" and TEST_FAILED not in self.summary.warnings

    def save(self) -> None:
        self.summary.check_steps += take_count()
        self.summary.env_steps = self.summary.steps_by_purpose()
        self.folder.write_summary(self.summary)

    def tell(self, notice: Notice) -> None:
        """Passes a notice on to the user, and keeps it in the summary if it is a warning."""
        if notice.kind == FAR_FROM_TRAINING and self.summary.mode == "search":
            return  # a search expects some of its trials to collapse
        if notice.kind and notice.key not in self.summary.warnings:
            self.summary.warnings[notice.key] = notice.text
            self.save()
        self._listener(notice)

    def result(self) -> "Result":
        from slm_lab.report.result import Result  # it loads pandas, which a spec that is refused should not wait for

        return Result(self.folder.path)

    def refresh_outputs(self) -> None:
        """Writes the report and images if they are out of date, as after a kill just when the run had finished."""
        from slm_lab.report.page import LIVE, has_stamp

        outputs = [self.folder.report, *self.folder.path.glob("graph/*.png")]
        saved_at = self.folder.summary.stat().st_mtime_ns
        are_fresh = all(path.exists() and path.stat().st_mtime_ns >= saved_at for path in outputs)
        if has_stamp(self.folder.report, LIVE) or not are_fresh:
            self.result().write_outputs()

    def save_spec(self, spec: Spec) -> None:
        write_json(self.folder.spec(), spec.to_dict())
        self.folder.write_code(spec.code, spec.folder)

    def start_trial(self, spec: Spec, plan: Plan) -> None:
        """Sets up the only trial of a new run, or of a study's new cell."""
        self.save_spec(spec)
        self.summary.trials.append(TrialSummary(index=0))
        self.set_up(self.summary.trials[0], spec, plan)

    def grow_trial(self, spec: Spec) -> None:
        """Gives the only trial of a stored run the seeds and the length that `spec` asks for."""
        trial = self.summary.trials[0]
        if len(trial.sessions) < spec.meta.max_session:
            self.summary.earlier_seeds.append(len(trial.sessions))
            self.set_up(trial, spec)
            self.summary.status = "running"
            self.save()
        write_json(self.folder.spec(), spec.to_dict())
        self._save_trial_spec(0, spec)

    def set_up(self, trial: TrialSummary, spec: Spec, plan: Plan | None = None) -> None:
        """Gives a trial the sessions that it lacks. Without a plan, it runs as it has so far."""
        self.summary.warnings = keep_start(self.folder, spec) | self.summary.warnings
        keep_opponents(self.folder, spec)
        self._save_trial_spec(trial.index, spec)  # first, so that a trial with sessions always has its spec
        if plan:
            keep_data(self.folder, spec)
            trial.compiled = plan.compiled
            trial.cuda = plan.cuda
            trial.offline = spec.offline
            trial.estimated = not spec.has_simulator
        for i in range(len(trial.sessions), spec.meta.max_session):
            trial.sessions.append(SessionSummary(index=i, seed=derive(spec.meta.random_seed or 0, "session", i)))
        self.summary.repeats_exactly &= spec.spaces.traits.repeats

    def start_over(self, trial: TrialSummary, keep_finished: bool = False) -> None:
        """Forgets what a trial's sessions have done, so that they train from frame 0."""
        for session in trial.sessions:
            if not (keep_finished and session.status == "finished"):
                self.folder.ticket(trial.index, session.index).stop_job()
                trial.sessions[session.index] = SessionSummary(index=session.index, seed=session.seed)
                for path in self.folder.session_files(trial.index, session.index):
                    path.unlink()
        blank = TrialSummary(index=trial.index)
        for field in ("status", "error", "score", "shortfall", "rungs", "rung_shortfalls", "stopped_at"):
            setattr(trial, field, getattr(blank, field))

    def tasks(self, trial: TrialSummary, spec: Spec, frame: int | None = None, last: bool = True) -> list[Task]:
        """Returns the tasks that take a trial's sessions to `frame`, or to their end."""
        packed = PackedSpec.of(spec)
        frame = frame or spec.session_frames
        tasks = []
        for session in trial.sessions:
            if session.status != "finished" or (session.frames < frame and not session.stopped_by):
                config = SessionConfig(trial.index, session.index, session.seed, trial.compiled, trial.cuda)
                tasks.append(Task(packed, self.folder, config, frame, last, env_steps=session.env_steps))
        return tasks

    def queued(self, task: Task) -> None:
        trial = self.summary.trial(task.config.trial)
        self.summary.status = "running"
        trial.status = "running"
        trial.sessions[task.config.session].status = "waiting"

    def ended(self, task: Task, outcome: SessionSummary) -> TrialSummary:
        """Records the outcome of a task, and returns its trial."""
        trial = self.summary.trial(task.config.trial)
        trial.sessions[task.config.session] = outcome
        self.summary.repeats_exactly &= outcome.stopped_by != "seconds"
        trial.status = combined([session.status for session in trial.sessions])
        trial.error = next((session.error for session in trial.sessions if session.error), None)
        return trial

    def close(self, unfinished: Status) -> None:
        """Records that nothing is running any more. A run that has no other status yet gets `unfinished`."""
        if self.summary.status == "running":
            self.summary.status = unfinished
        if all(session.gradient_steps != 0 for trial in self.summary.trials for session in trial.sessions):
            self.summary.warnings.pop(NO_UPDATE, None)
        for trial in self.summary.trials + self.summary.checks:
            if trial.status == "running":
                trial.status = "interrupted"
                for session in trial.sessions:
                    if session.status in UNDER_WAY:
                        session.status = "interrupted"
        self.save()

    def _save_trial_spec(self, index: int, spec: Spec) -> None:
        write_json(self.folder.spec(index), spec.to_dict())
        write_text(self.folder.spaces(index), spec.spaces.model_dump_json())


def combined(statuses: Sequence[str]) -> Status:
    """Returns the status of a trial or a run, from the statuses of its parts."""
    if any(status in UNDER_WAY for status in statuses):
        return "running"
    if "interrupted" in statuses:
        return "interrupted"
    return "failed" if "failed" in statuses else "finished"
