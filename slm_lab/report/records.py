"""What a run folder holds about a trial and its sessions. Tables are read on first use, and may still be growing."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd
import pydash

from slm_lab.lib.errors import InputError
from slm_lab.lib.objective import Objective
from slm_lab.runs.folder import Mode, RunFolder, read_json
from slm_lab.runs.summary import WINDOW, SessionSummary, TrialSummary

_ROW_COLUMNS = ("total_reward", "total_reward_ma", "frame", "wall_t", "opt_step")
_EPISODE_COLUMNS = ("frame", "episodes", "total_reward", "length")


class Best(NamedTuple):
    eval_return: float
    frame: int
    first_frame: int


def read_table(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """The whole lines of a table of numbers. `columns` are there even if the file is not."""
    try:
        written = path.read_bytes() if path.exists() else b""
        lines = written[: written.rfind(b"\n") + 1]
        table = pd.read_csv(io.BytesIO(lines)) if lines.strip() else pd.DataFrame()
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from error
    if missing := [column for column in columns if column not in table]:
        table = table.reindex(columns=[*table.columns, *missing])
    for column, dtype in table.dtypes.items():
        if dtype.kind not in "iuf":
            table[column] = pd.to_numeric(table[column], errors="coerce")
    return table


@dataclass(frozen=True)
class SessionRecord:
    folder: RunFolder
    trial: int
    summary: SessionSummary

    @property
    def index(self) -> int:
        return self.summary.index

    @cached_property
    def train(self) -> pd.DataFrame:
        return read_table(self.folder.table(self.trial, self.index, "train"), _ROW_COLUMNS)

    @cached_property
    def eval(self) -> pd.DataFrame:
        return read_table(self.folder.table(self.trial, self.index, "eval"), [*_ROW_COLUMNS, "total_reward_std"])

    @cached_property
    def episodes(self) -> pd.DataFrame:
        return read_table(self.folder.episodes(self.trial, self.index), _EPISODE_COLUMNS)

    def table(self, mode: Mode) -> pd.DataFrame:
        return {"train": self.train, "eval": self.eval}[mode]

    @property
    def settled(self) -> bool:
        """summary.json hears from a session only when it stops, so the tables speak for one that has gone on since."""
        return self.summary.status in ("finished", "interrupted", "failed") and not self.summary.lost

    @cached_property
    def frames(self) -> int:
        if self.summary.status == "finished":
            return self.summary.frames
        return int(max(self.summary.frames, *(_last(one.frame) or 0 for one in (self.train, self.eval, self.episodes))))

    @property
    def eval_return(self) -> float | None:
        known = self.summary.eval_return if self.settled else None
        return _last(self.eval.total_reward) if known is None else known

    @property
    def train_return(self) -> float | None:
        """The mean of the last `WINDOW` episodes. From the table, it takes whole bins of them."""
        if self.settled and self.summary.train_return is not None:
            return self.summary.train_return
        bins = self.episodes.dropna()[::-1]
        bins = bins[bins.episodes.cumsum() - bins.episodes < WINDOW]
        return (
            float(bins.total_reward @ bins.episodes / bins.episodes.sum())
            if len(bins)
            else _last(self.train.total_reward)
        )

    def best(self, goal: Objective) -> Best | None:
        """The evaluation that ranks highest. Of equals, the last one's weights are kept."""
        rows = self.eval[self.eval.total_reward.notna()].to_dict("records")
        ranks = list(map(goal.rank_of_row, rows))
        top = max(ranks, default=None)
        equals = [row for row, rank in zip(rows, ranks, strict=True) if rank == top]
        return Best(equals[-1]["total_reward"], int(equals[-1]["frame"]), int(equals[0]["frame"])) if equals else None

    @property
    def seconds(self) -> float:
        return max(sum(self.summary.seconds.values()), _last(self.train.wall_t) or 0.0)

    @property
    def fps(self) -> float | None:
        return (self.settled and self.summary.fps) or (_last(self.train.fps) if "fps" in self.train else None)


@dataclass(frozen=True)
class TrialRecord:
    folder: RunFolder
    summary: TrialSummary

    @property
    def index(self) -> int:
        return self.summary.index

    @cached_property
    def sessions(self) -> list[SessionRecord]:
        return [SessionRecord(self.folder, self.index, session) for session in self.summary.sessions]

    @property
    def finished(self) -> list[SessionRecord]:
        return [session for session in self.sessions if session.summary.status == "finished"]

    @property
    def scored(self) -> list[SessionRecord]:
        """The sessions that the trial's figures rest on: those that finished, or all while none has."""
        return self.finished or self.sessions

    @cached_property
    def spec(self) -> dict[str, Any]:
        return _read_if_present(self.folder.spec(self.index)) or _read_if_present(self.folder.spec())

    @cached_property
    def action_space(self) -> dict[str, Any]:
        return dict(_read_if_present(self.folder.spaces(self.index)).get("action", {}))

    def setting(self, path: str | list[Any], default: Any = None) -> Any:
        """The spec's value at a dotted path."""
        return pydash.get(self.spec, path, default)

    def has_setting(self, path: str) -> bool:
        return pydash.has(self.spec, path)

    @property
    def tested(self) -> bool:
        return self.setting("meta.test_env") is not None

    @cached_property
    def one_model(self) -> bool:
        """Whether the sessions train the same weights, and so count as one seed."""
        return bool(self.setting("meta.distributed"))

    @property
    def unit(self) -> str:
        """What its `frame` counts."""
        return "gradient step" if self.summary.offline else "frame"

    @property
    def units(self) -> str:
        """The same, as a heading."""
        return f"{self.unit.capitalize()}s"

    @property
    def random_return(self) -> float | None:
        return next((s.random_return for s in self.summary.sessions if s.random_return is not None), None)

    @property
    def seed_returns(self) -> list[float]:
        """The latest evaluation return of each independent seed."""
        returns = [session.eval_return for session in self.scored if session.eval_return is not None]
        return [fmean(returns)] if returns and self.one_model else returns


def _last(column: pd.Series) -> float | None:
    known = column[column.abs() < float("inf")]
    return float(known.iloc[-1]) if len(known) else None


def _read_if_present(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}
