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
from slm_lab.runs.folder import RunFolder
from slm_lab.session.events import Row, SessionObserver
from slm_lab.session.source import Finished
from slm_lab.spec.meta import MetaKeys

# SLM Lab's columns, which every table has whatever the algorithm.
COLUMNS = (
    *("total_reward", "total_reward_ma", "loss", "fps", "frame", "wall_t", "t", "epi", "opt_step", "lr"),
    *("explore_var", "entropy_coef", "entropy", "grad_norm"),
)
_BINS_PER_ROW = 50  # the episodes table is this much finer than the training table
_DRAFT_SECONDS = 0.2


class Table:
    def __init__(self, path: Path, columns: Iterable[str]) -> None:
        self.path, self.columns = path, list(dict.fromkeys(columns))
        self.size = self.lines = 0  # that belong to this run: anything after them is from a run that was lost

    def append(self, rows: Iterable[Mapping[str, Any]], durable: bool = False) -> None:
        rows = [{key: value for key, value in row.items() if value == value} for row in rows]  # NaN is blank
        if new := list(dict.fromkeys(key for row in rows for key in row if key not in self.columns)):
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
        """Show rows that do not count yet: the next write, or a resume, takes them away."""
        size, lines = self.size, self.lines
        self.append({key: value for key, value in row.items() if key in self.columns} for row in rows)
        self.size, self.lines = size, lines

    def go_back_to(self, size: int, lines: int | None) -> None:
        """The table may have gained a column since, which changes its size and not its lines."""
        written = self.path.read_bytes() if self.path.is_file() else b""
        self.lines = written[:size].count(b"\n") if lines is None else lines
        kept = written.split(b"\n")[:-1][: self.lines]
        self.size = sum(len(line) + 1 for line in kept)
        if len(kept) < self.lines or self.size < size:
            raise InputError(f"{self.path} has lost rows since the checkpoint, so the run cannot go on")
        self.columns = next(csv.reader([kept[0].decode()]))

    def _widen(self, new: list[str]) -> None:
        """`is_success` is read unasked, so its column comes when an episode first gives it."""
        self.columns += new
        if self.size:
            header, *rows = self.path.read_bytes()[: self.size].splitlines()
            lines = [b",".join([header, *map(str.encode, new)]), *(row + b"," * len(new) for row in rows)]
            with replacing(self.path, durable=True) as file:
                self.size = file.write(b"\n".join(lines) + b"\n")


class Recorder(SessionObserver):
    def __init__(self, folder: RunFolder, trial: int, session: int, columns: Sequence[str], meta: MetaKeys) -> None:
        metrics = list(map(column_of, meta.metrics))
        self.tables = {
            "train": Table(folder.table(trial, session, "train"), [*COLUMNS, *columns, *metrics]),
            "eval": Table(folder.table(trial, session, "eval"), [*COLUMNS, "total_reward_std", *metrics]),
            "episodes": Table(folder.episodes(trial, session), ["frame", "episodes", "total_reward", "length"]),
        }
        self.bin_frames = max(meta.log_frequency // _BINS_PER_ROW, 1)
        self.bins: list[list[float]] = []  # last frame, episodes, total return and total length
        self._next_draft, self._drafted = 0.0, True

    def on_start(self, session: Any) -> None:
        self._flush()

    def on_episodes(self, session: Any, episodes: Sequence[Finished]) -> None:
        for frame, score, length, _ in episodes:
            if not self.bins or (self.bins[-1][0] - 1) // self.bin_frames != (frame - 1) // self.bin_frames:
                self.bins.append([frame, 0, 0.0, 0])
            _, count, scores, lengths = self.bins[-1]
            self.bins[-1] = [frame, count + 1, scores + score, lengths + length]
        self._drafted = False
        if time.monotonic() >= self._next_draft:  # for the live page, and in case this process is killed
            self._draft()

    def on_log(self, session: Any, row: Row) -> None:
        self.tables["train"].append([row])
        self.tables["episodes"].append(self._binned())
        self.bins = []

    def on_failure(self, session: Any, row: Row) -> None:
        self.tables["train"].draft([row])

    def close(self) -> None:
        with suppress(OSError):  # the disk may be what failed
            if not self._drafted:
                self._draft()

    def on_evaluation(self, session: Any, row: Row) -> None:
        self.tables["eval"].append([row])

    def state_dict(self) -> dict[str, Any]:
        self._flush(durable=True)  # a checkpoint must not count rows that a power cut could lose
        sizes = {name: table.size for name, table in self.tables.items()}
        return {"sizes": sizes, "lines": {name: table.lines for name, table in self.tables.items()}, "bins": self.bins}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, table in self.tables.items():
            table.go_back_to(state["sizes"][name], state.get("lines", {}).get(name))
        self.bins = state["bins"]

    def _flush(self, durable: bool = False) -> None:
        """Make the files hold exactly what has been recorded."""
        for table in self.tables.values():
            table.append([], durable)
        if self.bins:
            self._draft()

    def _draft(self) -> None:
        self.tables["episodes"].draft(self._binned())
        self._next_draft, self._drafted = time.monotonic() + _DRAFT_SECONDS, True

    def _binned(self) -> list[Row]:
        return [
            {"frame": frame, "episodes": count, "total_reward": scores / count, "length": lengths / count}
            for frame, count, scores, lengths in self.bins
        ]
