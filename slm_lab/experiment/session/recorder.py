"""A session's tables, written a row at a time so that they can be read while it runs."""

import csv
import io
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from slm_lab.env.group import Episode
from slm_lab.experiment.session.collector import Finished
from slm_lab.lib.errors import InputError
from slm_lab.lib.runs.folder import RunFolder

# SLM Lab's columns, which every table has whatever the algorithm.
COLUMNS = (
    *("total_reward", "total_reward_ma", "loss", "fps", "frame", "wall_t", "t", "epi", "opt_step", "lr"),
    *("explore_var", "entropy_coef", "entropy", "grad_norm"),
)
_WINDOW = 100  # episodes in total_reward, and rows in total_reward_ma
_BINS_PER_ROW = 50  # the episodes table is this much finer than the training table


class Table:
    def __init__(self, path: Path, columns: Iterable[str]) -> None:
        self.path, self.columns = path, list(dict.fromkeys(columns))
        self.size = 0  # bytes that belong to this run: anything after them is from a run that was lost

    def append(self, rows: Iterable[Mapping[str, Any]], durable: bool = False) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        if not self.size:
            writer.writeheader()
        writer.writerows({key: value for key, value in row.items() if value == value} for row in rows)  # NaN is blank
        with self.path.open("ab") as file:
            file.truncate(self.size)
            self.size += file.write(text.getvalue().encode())
            if durable:
                file.flush()
                os.fsync(file.fileno())


class Recorder:
    def __init__(
        self, folder: RunFolder, trial: int, session: int, columns: Sequence[str], num_envs: int, log_frequency: int
    ) -> None:
        self.tables = {
            "train": Table(folder.table(trial, session, "train"), [*COLUMNS, *columns]),
            "eval": Table(folder.table(trial, session, "eval"), [*COLUMNS, "total_reward_std"]),
            "episodes": Table(folder.episodes(trial, session), ["frame", "episodes", "total_reward", "length"]),
        }
        self.num_envs, self.bin_frames = num_envs, max(log_frequency // _BINS_PER_ROW, 1)
        self.episodes = self.last_length = 0
        self.scores: deque[float] = deque(maxlen=_WINDOW)
        self.row_rewards: dict[str, deque[float]] = {mode: deque(maxlen=_WINDOW) for mode in ("train", "eval")}
        self.late_evaluations: list[tuple[float, float]] = []  # frame and return, in the last quarter so far
        self.bins: list[list[float]] = []  # last frame, episodes, total return and total length
        self.on_row: Callable[[str, Mapping[str, float]], None] = lambda mode, row: None

    @property
    def recent_return(self) -> float | None:
        return fmean(self.scores) if self.scores else None

    @property
    def moving_average(self) -> float | None:
        return fmean(self.row_rewards["train"]) if self.row_rewards["train"] else self.recent_return

    @property
    def late_evaluation(self) -> float | None:
        return fmean(score for _, score in self.late_evaluations) if self.late_evaluations else None

    def add_episodes(self, finished: Iterable[Finished]) -> None:
        for frame, score, length in finished:
            self.episodes, self.last_length = self.episodes + 1, length
            self.scores.append(score)
            if not self.bins or (self.bins[-1][0] - 1) // self.bin_frames != (frame - 1) // self.bin_frames:
                self.bins.append([frame, 0, 0.0, 0])
            _, count, scores, lengths = self.bins[-1]
            self.bins[-1] = [frame, count + 1, scores + score, lengths + length]

    def write_training_row(self, values: Mapping[str, float]) -> None:
        scores = list(self.scores)[-1 if self.num_envs == 1 else 0 :]
        self._write("train", fmean(scores) if scores else math.nan, {"t": self.last_length, **values})
        self.tables["episodes"].append(
            {"frame": frame, "episodes": count, "total_reward": scores / count, "length": lengths / count}
            for frame, count, scores, lengths in self.bins
        )
        self.bins = []

    def write_evaluation_row(self, played: Sequence[Episode], values: Mapping[str, float]) -> None:
        scores = [episode.score for episode in played]
        more = {"t": fmean(episode.length for episode in played), "total_reward_std": pstdev(scores)}
        self._write("eval", fmean(scores), more | dict(values))
        self.late_evaluations.append((values["frame"], fmean(scores)))
        self.late_evaluations = [one for one in self.late_evaluations if one[0] > 0.75 * values["frame"]]

    def _write(self, mode: str, reward: float, values: Mapping[str, float]) -> None:
        rewards = self.row_rewards[mode]
        if not math.isnan(reward):
            rewards.append(reward)
        average = fmean(rewards) if rewards else math.nan
        row = {"total_reward": reward, "total_reward_ma": average, "epi": self.episodes, **values}
        self.tables[mode].append([row])
        self.on_row(mode, row)

    def state_dict(self) -> dict[str, Any]:
        return {
            "sizes": {name: table.size for name, table in self.tables.items()},
            "counts": [self.episodes, self.last_length],
            "scores": list(self.scores),
            "row_rewards": {mode: list(rewards) for mode, rewards in self.row_rewards.items()},
            "bins": self.bins,
            "late_evaluations": self.late_evaluations,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, table in self.tables.items():
            table.size = state["sizes"][name]
            if not table.path.is_file() or table.path.stat().st_size < table.size:
                raise InputError(f"{table.path} has lost rows since the checkpoint, so the run cannot go on")
        self.episodes, self.last_length = state["counts"]
        self.scores = deque(state["scores"], _WINDOW)
        self.row_rewards = {mode: deque(rewards, _WINDOW) for mode, rewards in state["row_rewards"].items()}
        self.bins, self.late_evaluations = state["bins"], state["late_evaluations"]

    def flush(self, durable: bool = False) -> None:
        """Make the files hold exactly what has been recorded."""
        for table in self.tables.values():
            table.append([], durable)
