"""How a run tells its caller what is happening. The command line draws progress bars with one of these."""

import logging
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from slm_lab.experiment.session import Progress
    from slm_lab.lib.run_folder import RunFolder
    from slm_lab.lib.summary import SessionSummary, Summary, TrialSummary

logger = logging.getLogger("slm_lab")


class SearchProgress(NamedTuple):
    trial: "TrialSummary"  # that has just ended
    done: int
    total: int
    best: "TrialSummary | None"
    seconds_left: float | None


class Observer:
    """Logs notices and failures, and is otherwise silent. A key is (trial, session)."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def notice(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.say(text)

    def say(self, text: str) -> None:
        logger.warning(text)

    def run_started(self, folder: "RunFolder", summary: "Summary") -> None:
        pass

    def session_started(self, key: tuple[int, int], frames: int) -> None:
        pass

    def progressed(self, key: tuple[int, int], progress: "Progress") -> None:
        pass

    def session_ended(self, key: tuple[int, int], summary: "SessionSummary") -> None:
        pass

    def trial_ended(self, progress: SearchProgress) -> None:
        pass
