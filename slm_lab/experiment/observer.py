"""How a run shows its progress to its caller. The command line draws progress bars with one of these."""

from typing import TYPE_CHECKING, NamedTuple

from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Cell, SessionSummary, Summary, TrialSummary

if TYPE_CHECKING:
    from slm_lab.session import Progress

Key = tuple[int, int]  # the index of a trial or of a study's cell, and that of a session


class SearchProgress(NamedTuple):
    trial: TrialSummary  # that has just ended
    done: int
    total: int
    best: TrialSummary | None
    seconds_left: float | None


class Observer:
    def run_started(self, folder: RunFolder, summary: Summary) -> None: ...

    def session_queued(self, key: Key, frames: int) -> None: ...

    def progressed(self, key: Key, progress: "Progress") -> None: ...

    def session_ended(self, key: Key, summary: SessionSummary) -> None: ...

    def trial_ended(self, progress: SearchProgress) -> None: ...

    def cell_ended(self, cell: Cell, score: float | None) -> None: ...
