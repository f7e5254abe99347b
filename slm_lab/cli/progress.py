"""Progress on standard error: a bar for each session on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from slm_lab.experiment.observer import Key, Observer, Progress, SearchProgress, notices_to
from slm_lab.process.streams import printable
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Cell, SessionSummary, Summary

_SECONDS_BETWEEN_LINES = 5.0


def _figures(
    total: int,
    frame: int,
    fps: float | None,
    train: float | None,
    evaluation: float | None,
    metrics: Mapping[str, float],
) -> dict[str, str]:
    left = timedelta(seconds=round((total - frame) / fps)) if fps and frame < total else None
    return {
        "frames": f"{frame:,}/{total:,} frames",
        "speed": f"{fps:,.0f} fps" if fps else "",
        "train": "" if train is None else f"return {train:.1f}",
        "eval": "" if evaluation is None else f"eval {evaluation:.1f}",
        "metrics": printable(", ".join(f"{name} {value:.4g}" for name, value in list(metrics.items())[:3])),
        "left": "" if left is None else f"{left} left",
    }


class Lines(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.totals: dict[Key, int] = {}
        self.crowded = False  # with more sessions than are worth a line each
        self.cells: list[Cell] = []
        self.done, self._began = 0, time.monotonic()
        self._next_line: dict[Key, float] = {}

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def run_started(self, folder: RunFolder, summary: Summary) -> None:
        self.crowded, self.cells = summary.mode in ("search", "study"), summary.study.cells if summary.study else []
        self._began = time.monotonic()
        self.say(f"Writing to {folder.path}")

    def session_started(self, key: Key, frames: int) -> None:
        self.totals[key] = frames

    def progressed(self, key: Key, progress: Progress) -> None:
        first_wait = _SECONDS_BETWEEN_LINES if self.crowded else 0
        if time.monotonic() >= self._next_line.setdefault(key, time.monotonic() + first_wait):
            self._next_line[key] = time.monotonic() + _SECONDS_BETWEEN_LINES
            self.show(key, progress.frame, _figures(self.totals[key], *progress))

    def session_ended(self, key: Key, summary: SessionSummary) -> None:
        self.done += summary.status in ("finished", "failed")
        if self.crowded:  # a line for each trial or cell says enough
            return
        figures = _figures(
            self.totals[key],
            summary.frames,
            summary.fps,
            summary.train_return,
            summary.eval_return,
            summary.eval_metrics,
        )
        self.show(
            key,
            summary.frames,
            figures | {"left": f"stopped by {summary.stopped_by}" if summary.stopped_by else summary.status},
        )

    def trial_ended(self, progress: SearchProgress) -> None:
        trial, best = progress.trial, progress.best
        name = f"trial {trial.index}"
        if trial.index >= progress.total:
            name = f"fresh-seed check of {'the unsearched spec' if trial.checks is None else f'trial {trial.checks}'}"
        ending = trial.status + ("" if trial.score is None else f" with {trial.score:.4g}")
        ending += ", and breaks a constraint" if trial.shortfall else ""
        ending += f": {trial.error}" if trial.error and not trial.sessions else ""
        parts = [f"{progress.done}/{progress.total} trials done"]
        parts += [f"best so far {best.score:.4g} (trial {best.index})"] if best and best.score is not None else []
        parts += [f"about {timedelta(seconds=round(progress.seconds_left))} left"] if progress.seconds_left else []
        self.say(f"{name} {ending} | {', '.join(parts)}")

    def cell_ended(self, cell: Cell, score: float | None) -> None:
        ending = cell.status + ("" if score is None else f" with {score:.4g}")
        self.say(f"{cell.variant} on {cell.env} {ending} | {', '.join(filter(None, self.overall().values()))}")

    def overall(self) -> dict[str, str]:
        """Of a study, in the places that a session's figures have."""
        left = (time.monotonic() - self._began) * (len(self.totals) - self.done) / self.done if self.done else 0
        return dict.fromkeys(_figures(0, 0, 0, 0, 0, {}), "") | {
            "frames": f"{self.done:,}/{len(self.totals):,} runs done",
            "left": f"about {timedelta(seconds=round(left))} left" if left else "",
        }

    def show(self, key: Key, frame: int, figures: dict[str, str]) -> None:
        trial = f"trial {key[0]} " if self.crowded else ""
        trial = f"{self.cells[key[0]].variant} on {self.cells[key[0]].env}, " if self.cells else trial
        self.say(f"{trial}session {key[1]}: {', '.join(filter(None, figures.values()))}")

    def close(self) -> None:
        pass


class Bars(Lines):
    def __init__(self, console: Console) -> None:
        super().__init__()
        columns = [
            bars.TextColumn(f"{{task.fields[{name}]}}", justify="right", markup=False)
            for name in _figures(0, 0, 0, 0, 0, {})
        ]
        name = bars.TextColumn("{task.description}", markup=False)
        self.display = bars.Progress(name, bars.BarColumn(None), *columns, console=console)
        self.rows: dict[Key, bars.TaskID] = {}
        self.whole: bars.TaskID | None = None

    def say(self, text: str) -> None:
        self.display.console.print(printable(text), markup=False, highlight=False, soft_wrap=True)

    def session_started(self, key: Key, frames: int) -> None:
        super().session_started(key, frames)
        if not self.crowded:  # or only the sessions that are at work are shown
            self.show(key, 0, _figures(frames, 0, None, None, None, {}) | {"left": "waiting"})

    def session_ended(self, key: Key, summary: SessionSummary) -> None:
        super().session_ended(key, summary)
        if self.crowded and key in self.rows:
            self.display.remove_task(self.rows.pop(key))
        self._show_study()

    def _show_study(self) -> None:
        if self.cells and self.whole is None:
            self.whole = self.display.add_task("study", total=len(self.totals), **self.overall())  # type: ignore[arg-type]
        if self.whole is not None:
            self.display.update(self.whole, completed=self.done, **self.overall())  # type: ignore[arg-type]

    def progressed(self, key: Key, progress: Progress) -> None:
        self.show(key, progress.frame, _figures(self.totals[key], *progress))

    def show(self, key: Key, frame: int, figures: dict[str, str]) -> None:
        if key not in self.rows:
            self._show_study()
            trial = self.cells[key[0]].folder[:24] if self.cells else f"t{key[0]}"
            name = f"{trial} s{key[1]}" if self.crowded else f"s{key[1]}"
            self.rows[key] = self.display.add_task(name, total=self.totals[key], **figures)  # type: ignore[arg-type]
            self.display.start()
        self.display.update(self.rows[key], completed=frame, **figures)  # type: ignore[arg-type]

    def close(self) -> None:
        if self.display.live.is_started:
            self.display.stop()


@contextmanager
def terminal_observer() -> Iterator[Observer]:
    console = Console(stderr=True)
    observer = Bars(console) if sys.stderr.isatty() and not console.is_dumb_terminal else Lines()
    with closing(observer), notices_to(observer.notice):
        yield observer
