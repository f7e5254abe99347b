"""Progress on standard error: a bar for each session on a terminal, and plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

from slm_lab.experiment.observer import Observer
from slm_lab.lib.run_folder import RunFolder
from slm_lab.lib.summary import SessionSummary

if TYPE_CHECKING:
    from slm_lab.experiment.session import Progress

Key = tuple[int, int]
_SECONDS_BETWEEN_LINES = 5.0


def _figures(
    total: int, frame: int, fps: float | None, train: float | None, evaluation: float | None
) -> dict[str, str]:
    left = timedelta(seconds=round((total - frame) / fps)) if fps and frame < total else None
    return {
        "frames": f"{frame:,}/{total:,} frames",
        "speed": f"{fps:,.0f} fps" if fps else "",
        "train": "" if train is None else f"return {train:.1f}",
        "eval": "" if evaluation is None else f"eval {evaluation:.1f}",
        "left": "" if left is None else f"{left} left",
    }


class Lines(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.totals: dict[Key, int] = {}
        self._next_line: dict[Key, float] = {}

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def run_started(self, folder: RunFolder) -> None:
        self.say(f"Writing to {folder.path}")

    def session_started(self, key: Key, frames: int) -> None:
        self.totals[key] = frames

    def progressed(self, key: Key, progress: "Progress") -> None:
        if time.monotonic() >= self._next_line.get(key, 0):
            self._next_line[key] = time.monotonic() + _SECONDS_BETWEEN_LINES
            self.show(key, progress.frame, _figures(self.totals[key], *progress))

    def session_ended(self, key: Key, summary: SessionSummary) -> None:
        figures = _figures(self.totals[key], summary.frames, summary.fps, summary.train_return, summary.eval_return)
        self.show(key, summary.frames, figures | {"left": summary.status})

    def show(self, key: Key, frame: int, figures: dict[str, str]) -> None:
        self.say(f"session {key[1]}: {', '.join(filter(None, figures.values()))}")

    def close(self) -> None:
        pass


class Bars(Lines):
    def __init__(self, console: Console) -> None:
        super().__init__()
        columns = [bars.TextColumn(f"{{task.fields[{name}]}}", justify="right") for name in _figures(0, 0, 0, 0, 0)]
        self.display = bars.Progress("{task.description}", bars.BarColumn(None), *columns, console=console)
        self.rows: dict[Key, bars.TaskID] = {}

    def say(self, text: str) -> None:
        self.display.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def session_started(self, key: Key, frames: int) -> None:
        super().session_started(key, frames)
        figures = _figures(frames, 0, None, None, None) | {"left": "starting"}
        self.rows[key] = self.display.add_task(f"s{key[1]}", total=frames, **figures)  # type: ignore[arg-type]
        self.display.start()

    def progressed(self, key: Key, progress: "Progress") -> None:
        self.show(key, progress.frame, _figures(self.totals[key], *progress))

    def show(self, key: Key, frame: int, figures: dict[str, str]) -> None:
        self.display.update(self.rows[key], completed=frame, **figures)  # type: ignore[arg-type]

    def close(self) -> None:
        if self.rows:
            self.display.stop()


class _ToObserver(logging.Handler):
    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self.observer = observer

    def emit(self, record: logging.LogRecord) -> None:
        self.observer.notice(record.getMessage())


@contextmanager
def terminal_observer() -> Iterator[Observer]:
    console = Console(stderr=True)
    observer = Bars(console) if sys.stderr.isatty() and not console.is_dumb_terminal else Lines()
    handler, logger = _ToObserver(observer), logging.getLogger("slm_lab")
    logger.addHandler(handler)
    try:
        yield observer
    finally:
        logger.removeHandler(handler)
        observer.close()
