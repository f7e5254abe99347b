"""The contents of summary.json."""

from typing import Any, Literal

from pydantic import BaseModel

FORMAT = 1
Status = Literal["running", "finished", "interrupted", "failed"]


class SessionSummary(BaseModel):
    index: int
    seed: int
    status: Status | Literal["waiting", "pruned"] = "waiting"
    frames: int = 0
    fps: float | None = None  # over collection, updates and logging; not start-up, building or evaluation
    eval_return: float | None = None  # the latest weights' mean greedy return
    best_eval_return: float | None = None
    best_frame: int | None = None
    train_return: float | None = None  # the mean of the last 100 training episodes
    random_return: float | None = None  # measured by one session for the whole trial
    weights_digest: str | None = None
    seconds: dict[str, float] = {}  # where the time went
    error: str | None = None
    notes: list[str] = []


class TrialSummary(BaseModel):
    index: int
    params: dict[str, Any] = {}
    status: Status | Literal["waiting", "pruned"] = "waiting"
    compiled: bool = False
    sessions: list[SessionSummary] = []

    @property
    def eval_returns(self) -> list[float]:
        return [s.eval_return for s in self.sessions if s.status == "finished" and s.eval_return is not None]


class Summary(BaseModel):
    format: int = FORMAT
    name: str
    mode: str = "train"
    status: Status = "running"
    best_trial: int | None = 0
    random_seed: int
    repeats_exactly: bool = True
    started: str
    command: str | None = None
    git_commit: str | None = None
    versions: dict[str, str] = {}
    spec_folder: str | None = None  # where the user's own files were when the run started
    trials: list[TrialSummary] = []
