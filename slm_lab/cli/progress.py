"""Progress on standard error: a bar for each session on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import pydash
from rich import progress as bars
from rich.console import Console

from slm_lab.cli.common import say
from slm_lab.experiment.executors.worker import Key
from slm_lab.experiment.scheduler import Observer
from slm_lab.lib.games import Record, game_metrics, pooled, records_in
from slm_lab.lib.notices import listening, once_each, printable
from slm_lab.lib.objective import RETURN
from slm_lab.report.words import number
from slm_lab.runs.folder import RunFolder, read_json
from slm_lab.runs.samples import plays_itself
from slm_lab.runs.summary import Cell, SessionSummary, Summary, TrialSummary
from slm_lab.session import Progress

_SECONDS_BETWEEN_LINES = 5.0
_COLUMNS = ("frames", "speed", "train", "eval", "games", "metrics", "left")
Columns = dict[str, Any]


class Lines(Observer):
    """Prints progress as plain lines, for a log file or a pipe."""

    def __init__(self) -> None:
        self.totals: dict[Key, int] = {}  # the frames of each session
        self.done = 0
        self._specs: dict[int, dict[str, Any]] = {}  # of each trial or cell
        self._next_line: dict[Key, float] = {}

    def say(self, message: object) -> None:
        say(message)

    def run_started(self, folder: RunFolder, summary: Summary) -> None:
        self.summary = summary
        self.folder = folder
        self.crowded = summary.mode in ("search", "study")  # with more sessions than are worth a line each
        self.cells = summary.study.cells if summary.study else []
        self._start_time = time.monotonic()
        self.say(f"Writing to {folder.path}")

    def session_queued(self, key: Key, frames: int) -> None:
        self.totals[key] = frames

    def progressed(self, key: Key, progress: Progress) -> None:
        now = time.monotonic()
        first_wait = _SECONDS_BETWEEN_LINES if self.crowded else 0
        if now >= self._next_line.setdefault(key, now + first_wait):
            self._next_line[key] = now + _SECONDS_BETWEEN_LINES
            self.show(key, progress)

    def session_ended(self, key: Key, summary: SessionSummary) -> None:
        self.done += summary.status in ("finished", "failed")
        if not self.crowded:  # or a line for each trial or cell says enough
            last = Progress(
                summary.frames, summary.fps, summary.train_return, summary.eval_return, summary.eval_metrics
            )
            self.show(key, last, f"stopped by {summary.stopped_by}" if summary.stopped_by else summary.status)

    def trial_ended(self, trial: TrialSummary, done: int, total: int, seconds_left: float | None) -> None:
        if trial.index < total:
            name = f"trial {trial.index}"
        else:
            name = "fresh-seed check of " + ("the unsearched spec" if trial.checks is None else f"trial {trial.checks}")
        line = f"{name} {self._ending(trial.status, trial.score)}"
        if trial.shortfall:
            line += ", and breaks a constraint"
        if trial.error and not trial.sessions:
            line += f": {trial.error}"
        line += f" | {done}/{total} trials done"
        if self.summary.best_trial is not None:
            best = self.summary.trial(self.summary.best_trial)
            line += f", {'nearest' if best.shortfall else 'best'} so far {best.score:.4g} (trial {best.index})"
        if seconds_left:
            line += f", about {_time_left(seconds_left)}"
        self.say(line)

    def cell_ended(self, cell: Cell, score: float | None) -> None:
        self.say(f"{cell.variant} on {cell.env} {self._ending(cell.status, score)} | {_joined(self.study_columns())}")

    def show(self, key: Key, progress: Progress, status: str | None = None) -> None:
        name = f"session {key[1]}"
        if self.cells:
            name = f"{self.cells[key[0]].variant} on {self.cells[key[0]].env}, {name}"
        elif self.crowded:
            name = f"trial {key[0]} {name}"
        self.say(f"{name}: {_joined(self.session_columns(key, progress, status))}")

    def session_columns(self, key: Key, progress: Progress, status: str | None) -> Columns:
        """Returns the texts of a session's progress. "eval" is the objective, and "metrics" begins with constraints."""
        frame, fps, train_return, eval_return, metrics = progress
        total = self.totals[key]
        goal = self.summary.goal
        if status is None:
            status = _time_left((total - frame) / fps) if fps and frame < total else ""
        is_offline = not self.cells and self.summary.trial(key[0]).offline
        stage = "estimate" if not self.cells and self.summary.trial(key[0]).estimated else "eval"
        score = eval_return if goal.metric == RETURN else metrics.get(goal.metric)
        spec = self._spec_of(key[0])
        opponents = pydash.get(spec, "meta.opponents") or {}
        records = records_in(metrics, opponents, pydash.get(spec, "meta.eval_episodes"))
        measured = [name for name in metrics if name not in game_metrics(opponents)]
        others = [
            name for name in dict.fromkeys([*goal.subject_to, *measured]) if name in metrics and name != goal.metric
        ]
        if goal.metric != RETURN or plays_itself(spec):
            train_return = None
        unit = "gradient steps" if is_offline else "frames"
        speed_unit = "per second" if is_offline else "fps"
        return {
            "frames": f"{frame:,}/{total:,} {unit}",
            "speed": f"{fps:,.0f} {speed_unit}" if fps else "",
            "train": "" if train_return is None else f"return {number(train_return)}",
            "eval": "" if score is None else printable(f"{stage} {self._named(number(score))}"),
            "games": printable(self.records_in_words(records)) if records else "",
            "metrics": printable(", ".join(f"{name} {metrics[name]:.4g}" for name in others[:3])),
            "left": status,
        }

    def records_in_words(self, records: dict[str, Record]) -> str:
        return "; ".join(records[opponent].against(opponent) for opponent in list(records)[:3])

    def _spec_of(self, trial: int) -> dict[str, Any]:
        if not self._specs.get(trial):
            path = self.folder.cell(self.cells[trial].folder).spec(0) if self.cells else self.folder.spec(trial)
            self._specs[trial] = read_json(path) if path.is_file() else {}
        return self._specs[trial]

    def _ending(self, status: str, score: float | None) -> str:
        return status if score is None else f"{status} with {self._named(f'{score:.4g}', is_alone=True)}"

    def _named(self, score: str, is_alone: bool = False) -> str:
        metric = self.summary.goal.metric
        if self.summary.is_estimated and is_alone:
            return f"an estimate of {score}"
        return score if metric == RETURN else f"{metric} {score}"

    def study_columns(self) -> Columns:
        columns = dict.fromkeys(_COLUMNS, "")
        columns["frames"] = f"{self.done:,}/{len(self.totals):,} sessions done"
        if 0 < self.done < len(self.totals):
            seconds_each = (time.monotonic() - self._start_time) / self.done
            columns["left"] = f"about {_time_left(seconds_each * (len(self.totals) - self.done))}"
        return columns


class Bars(Lines):
    """Draws a progress bar for each session, on a terminal."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        columns = [bars.TextColumn(f"{{task.fields[{name}]}}", justify="right", markup=False) for name in _COLUMNS]
        name = bars.TextColumn("{task.description}", markup=False)
        self.display = bars.Progress(name, bars.BarColumn(None), *columns, console=console)
        self.rows: dict[Key, bars.TaskID] = {}
        self.study_row: bars.TaskID | None = None

    def say(self, message: object) -> None:
        self.display.console.print(printable(str(message)), markup=False, highlight=False, soft_wrap=True)

    def session_queued(self, key: Key, frames: int) -> None:
        super().session_queued(key, frames)
        if not self.crowded:  # or only the sessions that are at work are shown
            self.show(key, Progress(0), "waiting")

    def progressed(self, key: Key, progress: Progress) -> None:
        self.show(key, progress)

    def session_ended(self, key: Key, summary: SessionSummary) -> None:
        super().session_ended(key, summary)
        if self.crowded and key in self.rows:
            self.display.remove_task(self.rows.pop(key))
        self._show_study()

    def show(self, key: Key, progress: Progress, status: str | None = None) -> None:
        columns = self.session_columns(key, progress, status)
        if key not in self.rows:
            self._show_study()
            trial = self.cells[key[0]].folder[:24] if self.cells else f"t{key[0]}"
            name = f"{trial} s{key[1]}" if self.crowded else f"s{key[1]}"
            self.rows[key] = self.display.add_task(name, total=self.totals[key], **columns)
            self.display.start()
        self.display.update(self.rows[key], completed=progress.frame, **columns)

    def records_in_words(self, records: dict[str, Record]) -> str:
        """Returns one record for all opponents together, since a bar has no room for more."""
        return str(pooled(records.values()))

    def _show_study(self) -> None:
        if self.cells:
            if self.study_row is None:
                self.study_row = self.display.add_task("study", total=len(self.totals), **self.study_columns())
            self.display.update(self.study_row, completed=self.done, **self.study_columns())


@contextmanager
def terminal_observer() -> Iterator[Observer]:
    """Yields the observer that suits standard error. It also prints every notice."""
    console = Console(stderr=True)
    observer = Bars(console) if sys.stderr.isatty() and not console.is_dumb_terminal else Lines()
    try:
        with listening(once_each(observer.say)):
            yield observer
    finally:
        if isinstance(observer, Bars) and observer.display.live.is_started:
            observer.display.stop()


def _joined(columns: Columns) -> str:
    return ", ".join(filter(None, columns.values()))


def _time_left(seconds: float) -> str:
    return f"{timedelta(seconds=round(seconds))} left"
