"""What a run folder holds about a trial and its sessions. Tables are read on first use, and may still be growing."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd
import pydash

from slm_lab.lib.errors import InputError
from slm_lab.lib.games import game_metrics
from slm_lab.lib.objective import AGENT_RETURN, RETURN, Objective, column_of
from slm_lab.lib.secrets import hidden
from slm_lab.lib.tasks import LOGS, with_changes
from slm_lab.report.rows import even_rows
from slm_lab.report.subject import Subject
from slm_lab.runs import samples
from slm_lab.runs.folder import RunFolder, read_json
from slm_lab.runs.samples import EVALUATION
from slm_lab.runs.summary import WINDOW, SessionSummary, TrialSummary

_ROW_COLUMNS = ("total_reward", "total_reward_ma", "frame", "wall_t", "opt_step")
_EPISODE_COLUMNS = ("frame", "episodes", "total_reward", "length")


class BestEvaluation(NamedTuple):
    metrics: dict[str, float]
    frame: int
    first_frame: int


def read_table(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Reads the complete lines of a table of numbers. The result has `columns` even if the file does not exist."""
    try:
        written = path.read_bytes() if path.exists() else b""
        lines = written[: written.rfind(b"\n") + 1]
        table = pd.read_csv(io.BytesIO(lines)) if lines.strip() else pd.DataFrame()
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from error
    missing = [column for column in columns if column not in table]
    if missing:
        table = table.reindex(columns=[*table.columns, *missing])
    for column, dtype in table.dtypes.items():
        if dtype.kind not in "iuf":
            table[column] = pd.to_numeric(table[column], errors="coerce")
    return table


class SessionRecord:
    """One session's summary and tables."""

    def __init__(self, folder: RunFolder, trial: int, summary: SessionSummary) -> None:
        self.folder = folder
        self.trial = trial
        self.summary = summary
        self.index = summary.index
        # Whether summary.json is up to date. It changes when a session stops, so the tables may be newer.
        self.settled = summary.status in ("finished", "interrupted", "failed") and not summary.lost

    @cached_property
    def train(self) -> pd.DataFrame:
        return read_table(self.folder.table(self.trial, self.index, "train"), _ROW_COLUMNS)

    @cached_property
    def even_train(self) -> pd.DataFrame:
        return even_rows(self.train)

    @cached_property
    def eval(self) -> pd.DataFrame:
        return read_table(self.folder.table(self.trial, self.index, "eval"), [*_ROW_COLUMNS, "total_reward_std"])

    @cached_property
    def episodes(self) -> pd.DataFrame:
        return read_table(self.folder.episodes(self.trial, self.index), _EPISODE_COLUMNS)

    @cached_property
    def frames(self) -> int:
        if self.summary.status == "finished":
            return self.summary.frames
        last_frames = [_last(table.frame) or 0 for table in (self.train, self.eval, self.episodes)]
        return int(max(self.summary.frames, *last_frames))

    @property
    def eval_return(self) -> float | None:
        return self.figures(EVALUATION).get(RETURN)

    def figures(self, stage: str) -> dict[str, float]:
        """Returns the return and the metrics of a stage. Until the summary has an evaluation, the table's is read."""
        if stage != EVALUATION or (self.settled and self.summary.eval_return is not None):
            return self.summary.figures(stage)
        rows = self.eval.tail(1) if self.summary.estimated else self.eval  # whose last may have had no estimate
        rows = rows[rows.total_reward.notna()]
        return row_metrics(rows.iloc[-1].to_dict()) if len(rows) else {}

    @property
    def train_return(self) -> float | None:
        """Returns the mean of the last `WINDOW` episodes. From the table, that is rounded up to whole bins."""
        if self.settled and self.summary.train_return is not None:
            return self.summary.train_return
        bins = self.episodes.dropna()[::-1]
        bins = bins[bins.episodes.cumsum() - bins.episodes < WINDOW]
        if bins.empty:
            return _last(self.train.total_reward)
        return float(bins.total_reward @ bins.episodes / bins.episodes.sum())

    def best(self, objective: Objective) -> BestEvaluation | None:
        """Returns the evaluation that ranks highest. Of a tie it is the last, since that one's weights are kept."""
        rows = self.eval[self.eval.total_reward.notna()].to_dict("records")
        if not rows:
            return None
        first = max(rows, key=objective.rank_of_row)
        last = max(reversed(rows), key=objective.rank_of_row)
        return BestEvaluation(row_metrics(last), int(last["frame"]), int(first["frame"]))

    @property
    def seconds(self) -> float:
        return max(sum(self.summary.seconds.values()), _last(self.train.wall_t) or 0.0)

    @property
    def fps(self) -> float | None:
        if self.settled and self.summary.fps:
            return self.summary.fps
        return _last(self.train.fps) if "fps" in self.train else None


class TrialRecord:
    """A trial of a run. With no summary, it is the first trial with no sessions, which is enough to read its spec."""

    def __init__(self, folder: RunFolder, summary: TrialSummary | None = None) -> None:
        self.folder = folder
        self.summary = summary or TrialSummary(index=0)
        self.index = self.summary.index
        self.sessions = [SessionRecord(folder, self.index, session) for session in self.summary.sessions]
        self.finished = [session for session in self.sessions if session.summary.status == "finished"]
        self.scored = self.finished or self.sessions  # the sessions that the trial's scores rest on
        self.unit = "gradient step" if self.summary.offline else "frame"  # what the `frame` column counts
        self.units = f"{self.unit.capitalize()}s"
        baselines = (session.figures("random_return") for session in self.summary.sessions)
        self.random = next(filter(None, baselines), {})  # the return and metrics of a random policy, in evaluation
        self.random_return = self.random.get(RETURN)

    @cached_property
    def spec(self) -> dict[str, Any]:
        return read_if_present(self.folder.spec(self.index)) or read_if_present(self.folder.spec())

    @cached_property
    def spaces(self) -> dict[str, Any]:
        return read_if_present(self.folder.spaces(self.index))

    @property
    def action_space(self) -> dict[str, Any]:
        return dict(self.spaces.get("action", {}))

    @property
    def game(self) -> dict[str, Any]:
        return dict(self.spaces.get("game") or {})

    @cached_property
    def opponents(self) -> dict[str, str]:
        """Returns the opponents of a game's evaluations, by name."""
        return dict(self.setting("meta.opponents") or {})

    @property
    def plays_itself(self) -> bool:
        return samples.plays_itself(self.spec)

    def other_metrics(self, names: Iterable[str]) -> list[str]:
        """Returns the names without a game's results, which have their own table, unless the objective has them."""
        shown_apart = set(game_metrics(self.opponents)) - set(self.objective.names)
        return [name for name in names if name not in shown_apart]

    def axis_title(self, axis: str) -> str:
        """Returns the title of a curve's horizontal axis, which is the column `frame` or `wall_t`."""
        return self.units if axis == "frame" else "Wall time (s)"

    def setting(self, path: str | list[Any], default: Any = None) -> Any:
        """Returns the spec's value at a dotted path."""
        return pydash.get(self.spec, path, default)

    def has_setting(self, path: str) -> bool:
        return pydash.has(self.spec, path)

    @cached_property
    def algorithm(self) -> str | None:
        return self.setting("agent.algorithm.name")

    @property
    def eval_episodes(self) -> int:
        return int(self.setting("meta.eval_episodes", 10))

    @property
    def has_training_returns(self) -> bool:
        """Tells whether training returns show progress. There are none offline, and in self-play they do not rise."""
        return not (self.summary.offline or self.plays_itself)

    @property
    def samples(self) -> bool:
        """Tells whether the evaluations sample their actions."""
        return bool(self.setting("meta.eval_sample"))

    @property
    def learns(self) -> bool:
        return samples.learns(self.spec)

    @property
    def is_estimated(self) -> bool:
        return bool(self.setting("env.name") == LOGS)

    @cached_property
    def task_name(self) -> str:
        """Returns the name of its environment, or else of the logs that stand in for one."""
        if not self.is_estimated:
            return str(self.setting("env.name", "its environment"))
        return Path(self.setting("agent.dataset.table") or self.setting("agent.dataset")).name

    @cached_property
    def objective(self) -> Objective:
        return Objective.model_validate(self.setting("meta.objective") or {})

    @cached_property
    def subject(self) -> Subject:
        metrics = {name for session in self.scored[:1] for name in session.figures(EVALUATION)}
        agents = {name for name in metrics if name.startswith(AGENT_RETURN)} - set(self.setting("meta.metrics") or ())
        return Subject(self.objective, max(len(agents), 1), self.is_estimated)

    @property
    def reward_scale(self) -> float:
        scale = self.setting("env.reward_scale")
        return scale if isinstance(scale, int | float) else 1

    @cached_property
    def tested(self) -> bool:
        return self.setting("meta.test_env") is not None

    @cached_property
    def scored_env(self) -> dict[str, Any]:
        """Returns the `env` block of the test, or else of the evaluations. Logs are told apart by their numbers."""
        if self.is_estimated:
            logs = {key: self.setting(f"agent.dataset.{key}") for key in ("holdout", "terminated")}
            logs["data"] = self.setting("agent.dataset_digest")
            return {"name": self.task_name, "kwargs": logs}
        changes = self.setting("meta.test_env" if self.tested else "meta.eval_env")
        return with_changes(self.setting("env") or {}, changes)

    @property
    def agent_side(self) -> set[str]:
        """Returns the names of the environment's arguments and wrappers that are no part of its task."""
        return set(self.setting("env.agent_side") or ())

    @cached_property
    def one_model(self) -> bool:
        """Tells whether the sessions train the same weights, and so count as one seed."""
        return bool(self.setting("meta.distributed"))

    @property
    def seed_returns(self) -> list[float]:
        """Returns the latest evaluation return of each independent seed."""
        returns = [session.eval_return for session in self.scored if session.eval_return is not None]
        return [fmean(returns)] if returns and self.one_model else returns


def metric_heading(name: str) -> str:
    """Returns a metric's column in the table of a study or a comparison."""
    return name if name == RETURN else column_of(name)


def row_metrics(row: Mapping[Any, Any]) -> dict[str, float]:
    names = [RETURN, *(column.removeprefix("info.") for column in row if column.startswith("info."))]
    return {name: float(row[column_of(name)]) for name in names if math.isfinite(row[column_of(name)])}


def _last(column: pd.Series) -> float | None:
    finite = column[column.abs() < float("inf")]
    return float(finite.iloc[-1]) if len(finite) else None


def read_if_present(path: Path) -> dict[str, Any]:
    return dict(hidden(read_json(path))) if path.exists() else {}
