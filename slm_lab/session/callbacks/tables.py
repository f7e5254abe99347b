"""A session's tables, written a row at a time so that they can be read while it runs."""

import csv
import io
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from slm_lab.lib.errors import InputError
from slm_lab.lib.objective import column_of
from slm_lab.runs.files import replacing
from slm_lab.session.callbacks.base import Callback, SessionView
from slm_lab.session.gauges import GAUGES
from slm_lab.session.scores import Row
from slm_lab.session.training_envs import Finished

# SLM Lab's columns, which every table has whatever the algorithm.
COLUMNS = (
    *("total_reward", "total_reward_ma", "loss", "fps", "frame", "wall_t", "t", "epi", "opt_step", "lr"),
    *("explore_var", "entropy_coef", "entropy", "grad_norm"),
)
_BINS_PER_ROW = 50  # the episodes table is this much finer than the training table
_DRAFT_SECONDS = 0.2


class Table:
    """A CSV file that grows a row at a time, and can go back to its length at a checkpoint."""

    def __init__(self, path: Path, columns: Iterable[str]) -> None:
        self.path = path
        self.columns = list(dict.fromkeys(columns))
        # The bytes and lines that count. Anything after them is a draft, or is from a process that was killed.
        self.size = 0
        self.lines = 0

    def append(self, rows: Iterable[Mapping[str, Any]], durable: bool = False) -> None:
        rows = [{key: value for key, value in row.items() if value == value} for row in rows]  # NaN is blank
        new = list(dict.fromkeys(key for row in rows for key in row if key not in self.columns))
        if new:
            self._widen(new)
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        if not self.size:
            writer.writeheader()
        writer.writerows(rows)
        with self.path.open("ab") as file:
            file.truncate(self.size)
            self.size += file.write(text.getvalue().encode())
            self.lines += text.getvalue().count("\n")
            if durable:
                file.flush()
                os.fsync(file.fileno())

    def draft(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Shows rows that do not count yet: the next write, or a resume, takes them away."""
        counted = (self.size, self.lines)
        self.append({key: value for key, value in row.items() if key in self.columns} for row in rows)
        self.size, self.lines = counted

    def go_back_to(self, size: int, lines: int) -> None:
        """Returns to a checkpoint. A column added since has changed the table's size, but not its lines."""
        written = self.path.read_bytes() if self.path.is_file() else b""
        self.lines = lines
        kept = written.split(b"\n")[:-1][: self.lines]
        self.size = sum(len(line) + 1 for line in kept)
        if len(kept) < self.lines or self.size < size:
            raise InputError(f"{self.path} has lost rows since the checkpoint, so the run cannot resume")
        self.columns = next(csv.reader([kept[0].decode()]))

    def _widen(self, new: list[str]) -> None:
        """Adds columns, such as that of `is_success`, which comes when an episode first gives it."""
        self.columns += new
        if self.size:
            header, *rows = self.path.read_bytes()[: self.size].splitlines()
            lines = [b",".join([header, *map(str.encode, new)]), *(row + b"," * len(new) for row in rows)]
            with replacing(self.path, durable=True) as file:
                self.size = file.write(b"\n".join(lines) + b"\n")


class Recorder(Callback):
    """Writes a session's tables of training, evaluations and episodes."""

    def __init__(self, session: SessionView) -> None:
        super().__init__(session)
        algorithm = session.algorithm
        meta = session.spec.meta
        metrics = list(map(column_of, meta.metrics))
        learning = [*algorithm.settings(), *algorithm.meter.names, *(GAUGES if algorithm.has_nets else ())]
        paths = session.folder.tables(session.config.trial, session.config.session)
        self.tables = {
            "train": Table(paths["train"], [*COLUMNS, *learning, *metrics]),
            "eval": Table(paths["eval"], [*COLUMNS, "total_reward_std", *metrics]),
            "episodes": Table(paths["episodes"], ["frame", "episodes", "total_reward", "length"]),
        }
        self.bin_frames = max(meta.log_period // _BINS_PER_ROW, 1)
        self.bins: list[list[float]] = []  # last frame, episodes, total return and total length
        self._next_draft = 0.0
        self._drafted = True

    def on_start(self) -> None:
        self._flush()

    def on_episodes(self, episodes: Sequence[Finished]) -> None:
        for frame, score, length, _ in episodes:
            if not self.bins or (self.bins[-1][0] - 1) // self.bin_frames != (frame - 1) // self.bin_frames:
                self.bins.append([frame, 0, 0.0, 0])
            _, count, scores, lengths = self.bins[-1]
            self.bins[-1] = [frame, count + 1, scores + score, lengths + length]
        self._drafted = False
        if time.monotonic() >= self._next_draft:  # for the live page, and in case this process is killed
            self._draft()

    def on_log(self, row: Row) -> None:
        self.tables["train"].append([row])
        self.tables["episodes"].append(self._binned())
        self.bins = []

    def on_failure(self, row: Row) -> None:
        self.tables["train"].draft([row])

    def close(self) -> None:
        with suppress(OSError):  # the disk may be what failed
            if not self._drafted:
                self._draft()

    def on_evaluation(self, row: Row) -> None:
        self.tables["eval"].append([row])

    def state_dict(self) -> dict[str, Any]:
        self._flush(durable=True)  # a checkpoint must not count rows that a power cut could lose
        sizes = {name: table.size for name, table in self.tables.items()}
        return {"sizes": sizes, "lines": {name: table.lines for name, table in self.tables.items()}, "bins": self.bins}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, table in self.tables.items():
            table.go_back_to(state["sizes"][name], state["lines"][name])
        self.bins = state["bins"]

    def _flush(self, durable: bool = False) -> None:
        """Makes the files hold exactly what has been recorded."""
        for table in self.tables.values():
            table.append([], durable)
        if self.bins:
            self._draft()

    def _draft(self) -> None:
        self.tables["episodes"].draft(self._binned())
        self._next_draft = time.monotonic() + _DRAFT_SECONDS
        self._drafted = True

    def _binned(self) -> list[Row]:
        return [
            {"frame": frame, "episodes": count, "total_reward": scores / count, "length": lengths / count}
            for frame, count, scores, lengths in self.bins
        ]
