"""A session's running figures about its episodes, and the rows that are made of them."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import fmean, pstdev
from typing import Any

from slm_lab.env.metrics import Metrics, means
from slm_lab.env.stats import Episode
from slm_lab.lib.objective import column_of, mean_metrics
from slm_lab.runs.summary import WINDOW
from slm_lab.session.training_envs import Finished

Row = Mapping[str, float]  # of a table


class Scores:
    """Keeps the returns and metrics of recent episodes and evaluations, and makes table rows from them."""

    def __init__(self, num_envs: int, metrics: Metrics) -> None:
        self.num_envs = num_envs
        self.metrics = metrics
        self.known: list[str] = []  # the metrics that some episode has given
        self.recent_metrics: deque[dict[str, float]] = deque(maxlen=WINDOW)
        self.eval_metrics: dict[str, float] = {}
        self.late_metrics: list[tuple[float, dict[str, float]]] = []
        self.episodes = 0
        self.last_length = 0
        self.recent: deque[float] = deque(maxlen=WINDOW)
        self.row_rewards: dict[str, deque[float]] = {mode: deque(maxlen=WINDOW) for mode in ("train", "eval")}
        self.late_evaluations: list[tuple[float, float]] = []  # frame and return, in the last quarter so far

    @property
    def recent_return(self) -> float | None:
        return fmean(self.recent) if self.recent else None

    @property
    def late_evaluation(self) -> float | None:
        return fmean(score for _, score in self.late_evaluations) if self.late_evaluations else None

    def for_summary(self) -> dict[str, Any]:
        """Returns the fields of a `SessionSummary` that are made of these figures."""
        return {
            "train_return": self.recent_return,
            "total_reward_ma": fmean(self.row_rewards["train"]) if self.row_rewards["train"] else self.recent_return,
            "late_eval_return": self.late_evaluation,
            "train_metrics": means(self.recent_metrics, self.metrics, self.known),
            "late_eval_metrics": mean_metrics(metrics for _, metrics in self.late_metrics),
        }

    def add_episodes(self, finished: Sequence[Finished]) -> None:
        self.episodes += len(finished)
        self.last_length = finished[-1].length
        self.recent.extend(episode.score for episode in finished)
        self.recent_metrics.extend(self._metrics_of(finished))

    def training_row(self, values: Row, is_early: bool) -> Row:
        """Returns a row of the training table. Early rows are close together, so the moving average leaves them out."""
        scores = list(self.recent)[-1 if self.num_envs == 1 else 0 :]
        metrics = means(list(self.recent_metrics)[-len(scores) :], self.metrics, self.known)
        more = {"t": self.last_length, **values, **_columns(metrics)}
        reward = fmean(scores) if scores else math.nan
        return self._row(reward, math.nan if is_early else self._add_to_average("train", reward), more)

    def evaluation_row(self, played: Sequence[Episode], values: Row) -> Row:
        """Returns a row of the evaluation table. Where logs support no estimate there are no episodes."""
        if not played:
            self.late_evaluations = []
            return self._row(math.nan, math.nan, {"t": math.nan, "total_reward_std": math.nan, **values})
        scores = [episode.score for episode in played]
        self.late_evaluations = _last_quarter([*self.late_evaluations, (values["frame"], fmean(scores))])
        more = {"t": fmean(episode.length for episode in played), "total_reward_std": pstdev(scores)}
        self.eval_metrics = means(self._metrics_of(played), self.metrics, self.known)
        self.late_metrics = _last_quarter([*self.late_metrics, (values["frame"], self.eval_metrics)])
        average = self._add_to_average("eval", fmean(scores))
        return self._row(fmean(scores), average, more | dict(values) | _columns(self.eval_metrics))

    def means_of(self, played: Sequence[Episode]) -> tuple[float, dict[str, float]]:
        """Returns the mean return and the metrics of episodes that make no row."""
        metrics = [episode.metrics for episode in played]
        known = list(dict.fromkeys(chain(self.known, *metrics)))
        return fmean(episode.score for episode in played), means(metrics, self.metrics, known)

    def _metrics_of(self, episodes: Sequence[Episode | Finished]) -> list[dict[str, float]]:
        for episode in episodes:
            if episode.metrics:
                self.known += [name for name in episode.metrics if name not in self.known]
        return [episode.metrics for episode in episodes]

    def _add_to_average(self, mode: str, reward: float) -> float:
        """Adds a row's return to its table's moving average, and returns that average."""
        rewards = self.row_rewards[mode]
        if not math.isnan(reward):
            rewards.append(reward)
        return fmean(rewards) if rewards else math.nan

    def _row(self, reward: float, average: float, values: Row) -> Row:
        return {"total_reward": reward, "total_reward_ma": average, "epi": self.episodes, **values}

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": [self.episodes, self.last_length],
            "scores": list(self.recent),
            "row_rewards": {mode: list(rewards) for mode, rewards in self.row_rewards.items()},
            "late_evaluations": self.late_evaluations,
            "metrics": [self.known, list(self.recent_metrics), self.eval_metrics, self.late_metrics],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes, self.last_length = state["counts"]
        self.recent = deque(state["scores"], WINDOW)
        self.late_evaluations = state["late_evaluations"]
        self.row_rewards = {mode: deque(rewards, WINDOW) for mode, rewards in state["row_rewards"].items()}
        self.known, recent, self.eval_metrics, self.late_metrics = state["metrics"]
        self.recent_metrics = deque(recent, WINDOW)


def _last_quarter(entries: list[tuple[float, Any]]) -> list[tuple[float, Any]]:
    return [(frame, value) for frame, value in entries if frame > 0.75 * entries[-1][0]]


def _columns(metrics: dict[str, float]) -> dict[str, float]:
    return {column_of(name): value for name, value in metrics.items()}
