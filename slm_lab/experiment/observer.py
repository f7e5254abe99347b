"""How a run tells its caller what is happening. The command line draws progress bars with one of these."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from slm_lab.lib.alerts import AlertLine

if TYPE_CHECKING:
    from slm_lab.runs.folder import RunFolder
    from slm_lab.runs.summary import Cell, SessionSummary, Summary, TrialSummary

logger = logging.getLogger("slm_lab")
Key = tuple[int, int]  # trial, or cell of a study, and session


class _Notices(logging.Handler):
    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__()
        self.tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        self.tell(record.msg if isinstance(record.msg, AlertLine) else record.getMessage())


@contextmanager
def notices_to(tell: Callable[[str], None]) -> Iterator[None]:
    """Hand over each line that the package logs."""
    logger.addHandler(handler := _Notices(tell))
    try:
        yield
    finally:
        logger.removeHandler(handler)


class Progress(NamedTuple):
    frame: int
    fps: float | None
    train_return: float | None
    eval_return: float | None
    eval_metrics: dict[str, float] = {}


class SearchProgress(NamedTuple):
    trial: "TrialSummary"  # that has just ended
    done: int
    total: int
    best: "TrialSummary | None"
    seconds_left: float | None


class Observer:
    """Logs notices and failures, and is otherwise silent."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def notice(self, text: str) -> None:
        if (matter := text.alert.kind if isinstance(text, AlertLine) else text) not in self._said:
            self._said.add(matter)
            self.say(text)

    def heard(self, key: Key, text: str) -> None:
        """A notice from one session."""
        self.notice(text)

    def say(self, text: str) -> None:
        logger.warning(text)

    def run_started(self, folder: "RunFolder", summary: "Summary") -> None:
        pass

    def session_started(self, key: Key, frames: int) -> None:
        """It has been queued, to train until `frames`."""

    def began(self, key: Key) -> None:
        """A worker has taken it."""

    def progressed(self, key: Key, progress: Progress) -> None:
        pass

    def session_ended(self, key: Key, summary: "SessionSummary") -> None:
        pass

    def trial_ended(self, progress: SearchProgress) -> None:
        pass

    def cell_ended(self, cell: "Cell", score: float | None) -> None:
        pass
