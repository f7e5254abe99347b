"""The contents of summary.json."""

from typing import Any, Literal

from pydantic import BaseModel

FORMAT = 1
Status = Literal["running", "finished", "interrupted", "failed"]


class SessionSummary(BaseModel):
    index: int
    seed: int
    status: Status | Literal["waiting"] = "waiting"
    frames: int = 0
    gradient_steps: int | None = None
    fps: float | None = None  # over collection, updates and logging; not start-up, building or evaluation
    eval_return: float | None = None  # the latest weights' mean greedy return
    late_eval_return: float | None = None  # the mean of the evaluations in the last quarter of its frames
    best_eval_return: float | None = None
    best_frame: int | None = None
    train_return: float | None = None  # the mean of the last 100 training episodes
    total_reward_ma: float | None = None  # as in the last row of its training table
    random_return: float | None = None  # measured by one session for the whole trial
    weights_digest: str | None = None
    seconds: dict[str, float] = {}  # where the time went
    error: str | None = None
    notes: list[str] = []


class TrialSummary(BaseModel):
    index: int
    params: dict[str, Any] = {}
    status: Status | Literal["waiting", "pruned"] = "waiting"
    error: str | None = None
    compiled: bool = False
    score: float | None = None  # in a search, the mean of its sessions' objective
    rungs: list[float | None] = []  # and that mean at each comparison for early stopping
    stopped_at: int | None = None  # the frame at which it lost one
    draws: dict[str, int | float] = {}  # the sampler's numbers behind `params`
    checks: int | None = None  # in a check on fresh seeds, the trial retrained; null for the unsearched spec
    sessions: list[SessionSummary] = []

    @property
    def eval_returns(self) -> list[float]:
        return [s.eval_return for s in self.sessions if s.status == "finished" and s.eval_return is not None]


class Candidate(BaseModel):
    """A spec's result on fresh seeds."""

    trial: int | None  # null for the unsearched spec
    scores: list[float]
    mean: float
    low: float | None
    high: float | None
    beaten: bool  # by the winner, beyond chance


class Verdict(BaseModel):
    winner: int | None
    clear: bool  # whether it beats all the others
    candidates: list[Candidate]  # best first


class Summary(BaseModel):
    format: int = FORMAT
    name: str
    mode: str = "train"
    status: Status = "running"
    best_trial: int | None = 0
    random_seed: int
    first_max_frame: int | None = None  # before any resume made the run longer
    repeats_exactly: bool = True
    warnings: dict[str, str] = {}  # what may make its figures wrong, one of each kind
    started: str
    command: str | None = None
    git_commit: str | None = None
    versions: dict[str, str] = {}
    spec_folder: str | None = None  # where the user's own files were when the run started
    trials: list[TrialSummary] = []
    objective: str | None = None
    checks: list[TrialSummary] = []  # a search's retraining on fresh seeds, numbered on from its trials
    verdict: Verdict | None = None

    def trial(self, index: int) -> TrialSummary:
        return self.trials[index] if index < len(self.trials) else self.checks[index - len(self.trials)]
