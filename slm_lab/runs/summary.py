"""The contents of summary.json."""

from collections import Counter
from typing import Any, Literal

from pydantic import BaseModel

from slm_lab.lib.objective import RETURN, Objective, mean_metrics
from slm_lab.lib.stats import Interval
from slm_lab.runs.files import json_text

FORMAT = 2
WINDOW = 100  # episodes behind a training return, and rows behind total_reward_ma
PURPOSES = ("training", "evaluation", "test", "check", "random_play")  # of an environment's steps
Status = Literal["running", "finished", "interrupted", "failed", "killed"]  # killed is inferred, never written


class Episodes(BaseModel):
    """The per-episode results of one evaluation."""

    seed: int  # that `slm-lab eval --seed` takes to play them again
    values: dict[str, list[float | None]]  # the return and each metric, for each episode; null where it gave none


class LoggedAction(BaseModel):
    """How one number of a policy's actions compares with the logged one, in its own units."""

    name: str
    is_choice: bool
    distance: float  # the share of steps at which a choice differs, or else the root-mean-square difference
    spread: float  # the deviation of the logged values
    logged: list[float] = []  # at some of the steps
    chosen: list[float] = []


class LogEstimate(BaseModel):
    """The details of an estimate from logs, or the reason why there is no estimate."""

    logged_returns: list[float] = []  # of the episodes that were read
    horizon: int = 0  # the steps of the longest
    refusal: str | None = None
    unusual: float | None = None  # the share of the policy's steps that would be like none in the logs
    actions: list[LoggedAction] = []
    doubly_robust: tuple[float, float | None, float | None] | None = None  # its mean and interval
    effective_episodes: float | None = None  # behind that, if the logs hold their actions' probabilities
    doubts: list[str] = []  # sentences about what it assumes


class SessionSummary(BaseModel):
    """The status and results of one session."""

    index: int
    seed: int
    status: Status | Literal["waiting"] = "waiting"  # for a worker
    frames: int = 0
    gradient_steps: int | None = None
    fps: float | None = None  # over collection, updates and logging; not start-up, building or evaluation
    eval_return: float | None = None  # the latest weights' mean return in evaluation
    estimated: bool = False  # whether that and the other returns are estimates from logs
    estimate: LogEstimate | None = None  # what else the logs say of the latest weights
    late_eval_return: float | None = None  # the mean of the evaluations in the last quarter of its frames
    best_eval_return: float | None = None
    best_safety: float = 0.0  # what that evaluation gained, when it was chosen, for being well inside the limits
    best_frame: int | None = None
    schedule_frame: int | None = None  # where schedules stood in the latest evaluation: at the round before it
    best_schedule_frame: int | None = None  # and in the best
    train_return: float | None = None  # the mean of the last 100 training episodes
    total_reward_ma: float | None = None  # as in the last row of its training table
    random_return: float | None = None  # measured by one session for the whole trial
    random_metrics: dict[str, float] = {}
    random_count: int | None = None  # the episodes behind those
    weights_digest: str | None = None
    seconds: dict[str, float] = {}  # where the time went
    error: str | None = None
    traceback: str | None = None  # its part in the user's own code
    lost: bool = False  # whether it failed for a dead process, or a lack of disk or memory
    diverged: bool = False  # whether it failed because training made a number NaN or infinite
    notes: list[str] = []
    eval_metrics: dict[str, float] = {}  # beside each return above, the metrics of the same episodes
    late_eval_metrics: dict[str, float] = {}
    best_eval_metrics: dict[str, float] = {}
    train_metrics: dict[str, float] = {}
    shared_return: float | None = None  # of the best weights, on the same episodes for all of a run's sessions
    shared_metrics: dict[str, float] = {}
    shared_safety: float = 0.0
    test_return: float | None = None  # of the best weights, on `meta.test_env`
    test_metrics: dict[str, float] = {}
    eval_episodes: Episodes | None = None  # of the latest evaluation; a search's trials do not keep them
    test_episodes: Episodes | None = None
    env_steps: dict[str, int] = {}  # by purpose, apart from its frames
    eval_limit: int | None = None  # where evaluation cuts episodes, once it is known whether they end by themselves
    reward_deviations: list[float] = []  # what `normalize_reward: true` last divided each agent group's rewards by
    best_reward_deviations: list[float] = []  # and at `best_frame`
    stopped_by: Literal["reach", "patience", "seconds", "hook"] | None = None

    def frame_of_schedules(self, best: bool) -> int:
        """Returns the frame at which schedules stood when the best or the last weights were scored, or one near it."""
        if best and self.best_frame:
            return self.best_frame if self.best_schedule_frame is None else self.best_schedule_frame
        if self.status == "finished" and self.schedule_frame is not None:
            return self.schedule_frame
        return self.frames

    def count_steps(self, purpose: str, steps: int) -> None:
        self.env_steps = self.env_steps | {purpose: self.env_steps.get(purpose, 0) + steps}

    def figures(self, when: str) -> dict[str, float]:
        """Returns one stage's return and metrics. `when` is the name of the return's field, such as `eval_return`."""
        stage = "train_return" if when == "total_reward_ma" else when
        metrics = getattr(self, stage.replace("_return", "_metrics"))
        value = getattr(self, when)
        return dict(metrics) if value is None else metrics | {RETURN: value}


class TrialSummary(BaseModel):
    """The status and results of one trial, with its sessions."""

    index: int
    params: dict[str, Any] = {}
    status: Status | Literal["waiting", "pruned"] = "waiting"
    error: str | None = None
    compiled: bool = False
    cuda: bool | None = None  # whether it was planned for a GPU; older runs took any that there was
    offline: bool = False  # whether its frames are gradient steps on a dataset
    estimated: bool = False  # whether its returns are estimates from logs
    score: float | None = None  # in a search, the mean of its sessions' objective
    rungs: list[float | None] = []  # and that mean at each comparison for early stopping
    shortfall: float = 0.0  # by how much its means break the objective's constraints
    rung_shortfalls: dict[int, float] = {}
    stopped_at: int | None = None  # the frame at which early stopping ended it
    draws: dict[str, int | float] = {}  # the sampler's numbers behind `params`
    checks: int | None = None  # in a check on fresh seeds, the trial retrained; null for the unsearched spec
    sessions: list[SessionSummary] = []

    @property
    def lost(self) -> bool:
        """Whether the trial failed only because of the machine, so that a resume may finish it."""
        failed = [session for session in self.sessions if session.status == "failed"]
        return self.status == "failed" and bool(failed) and all(session.lost for session in failed)

    @property
    def standing(self) -> str:
        """The trial's status, or waiting while no worker has taken any of its sessions."""
        is_queued = {session.status for session in self.sessions} == {"waiting"}
        return "waiting" if is_queued and self.status in ("running", "killed") else self.status

    def figures(self, when: str) -> dict[str, float]:
        return mean_metrics(session.figures(when) for session in self.sessions if session.status == "finished")


class Candidate(BaseModel):
    """A spec's result on fresh seeds."""

    trial: int | None  # null for the unsearched spec
    scores: list[float]
    mean: float
    low: float | None
    high: float | None
    shortfall: float = 0.0
    beaten: bool  # by the winner, beyond chance
    lead: tuple[float, float | None, float | None] | None = None  # the winner's mean less this one's, and its interval

    @property
    def interval(self) -> Interval:
        return Interval(self.mean, self.low, self.high)


class Missing(BaseModel):
    """A search candidate whose result is missing or incomplete."""

    trial: int | None  # null for the unsearched spec
    stage: Literal["search", "check"]
    lost: bool  # to the machine, so that resuming tries it again
    error: str | None


class Verdict(BaseModel):
    """The result of retraining a search's best trials on new seeds."""

    winner: int | None
    clear: bool  # whether it beats all the others, and none is missing
    candidates: list[Candidate]  # best first
    missing: list[Missing] = []


class FailedExtension(BaseModel):
    """A failed attempt to train a finished run for longer. The rest of the summary is from before the attempt."""

    max_frame: int
    frames: int  # that its furthest session reached
    error: str


class Cell(BaseModel):
    """One variant on one environment. Its run folder has its results."""

    variant: str
    env: str
    folder: str  # under cells/
    status: Status | Literal["waiting"] = "waiting"
    error: str | None = None
    env_steps: dict[str, int] = {}


class StudySummary(BaseModel):
    variants: dict[str, dict[str, Any]]  # the values that each sets, the baseline first
    envs: dict[str, dict[str, Any]]
    seeds: int
    cells: list[Cell] = []
    score: Literal["final", "mean"] = "final"  # of a seed: its last evaluation or test, or all its evaluations
    added: list[str] = []  # variants and environments that came later

    @property
    def baseline(self) -> str:
        return next(iter(self.variants))


class Summary(BaseModel):
    """The status and results of a whole run."""

    format: int = FORMAT
    name: str
    mode: str = "train"
    status: Status = "running"
    best_trial: int | None = 0
    random_seed: int
    first_max_frame: int | None = None  # before any resume made the run longer
    repeats_exactly: bool = True
    warnings: dict[str, str] = {}  # what may make its results wrong, one of each kind
    started: str
    command: str | None = None
    git_commit: str | None = None
    versions: dict[str, str] = {}
    spec_folder: str | None = None  # where the user's own files were when the run started
    trials: list[TrialSummary] = []
    objective: str | None = None  # in a search, when `goal` is read
    search_version: int = 1  # of the rules by which a search began, and so goes on
    goal: Objective = Objective()
    one_test: bool = False  # whether all its sessions are tested on the same episodes, as those of a new run are
    tests_played: int = 0  # how often `meta.test_env` has been looked at
    env_steps: dict[str, int] = {}  # that its environments have taken, by purpose
    check_steps: int = 0  # those of them that were taken before any session began
    tags: list[str] = []
    note: str | None = None
    checks: list[TrialSummary] = []  # a search's retraining on fresh seeds, numbered on from its trials
    verdict: Verdict | None = None
    failed_extension: FailedExtension | None = None
    earlier_seeds: list[int] = []  # the number of seeds before each time that more were added
    study: StudySummary | None = None

    def trial(self, index: int) -> TrialSummary:
        return self.trials[index] if index < len(self.trials) else self.checks[index - len(self.trials)]

    @property
    def is_estimated(self) -> bool:
        return any(trial.estimated for trial in self.trials)

    @property
    def winning_check(self) -> TrialSummary | None:
        return next((check for check in self.checks if self.verdict and check.checks == self.verdict.winner), None)

    @property
    def trial_to_use(self) -> int | None:
        """The trial to load: the winner's retraining if it was tested or is the unsearched spec, or else the best."""
        check = self.winning_check
        if check and (check.checks is None or any(session.test_return is not None for session in check.sessions)):
            return check.index
        return self.best_trial

    def steps_by_purpose(self) -> dict[str, int]:
        steps = Counter(check=self.check_steps)
        for trial in (*self.trials, *self.checks):
            for session in trial.sessions:
                steps.update(session.env_steps, training=0 if trial.offline else session.frames)
        if self.study:
            for cell in self.study.cells:
                steps.update(cell.env_steps)
        return {purpose: steps[purpose] for purpose in PURPOSES}

    def missing(self) -> list[Missing]:
        """Returns the trials that were lost to a machine fault, and the retrainings that failed."""
        lost = [trial for trial in self.trials if trial.lost]
        failed = [check for check in self.checks if check.status == "failed"]
        missing = [Missing(trial=trial.index, stage="search", lost=True, error=trial.error) for trial in lost]
        missing += [Missing(trial=check.checks, stage="check", lost=check.lost, error=check.error) for check in failed]
        return missing

    def text(self) -> str:
        try:
            return self.model_dump_json(indent=2) + "\n"
        except ValueError:  # pydantic, which is far quicker, refuses the lone surrogates that a path can hold
            return json_text(self.model_dump())
