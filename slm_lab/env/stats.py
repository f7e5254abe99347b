"""The returns, lengths and metrics of running episodes."""

import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from slm_lab.env.contract import BrokenContract
from slm_lab.env.metrics import MOST_KEYS, Metrics, paths_in, read_metric
from slm_lab.lib.objective import SUCCESS

_STARTS = {"min": math.inf, "max": -math.inf}
_FOLDS: dict[str, Any] = {"sum": operator.add, "mean": operator.add, "min": min, "max": max, "last": lambda _, new: new}
_REDUCERS = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}


class Episode(NamedTuple):
    env: int
    score: float  # the raw return
    length: int
    metrics: dict[str, float] = {}


class EpisodeStats:
    """A table with a column for each running episode, which takes one step of one episode, or many of all.

    Its rows are the returns, the lengths, and for each metric its value so far and the number of steps that gave it.
    Every sum runs step by step, so the result is the same however the steps are divided among calls.
    """

    def __init__(self, metrics: Metrics, count: int) -> None:
        self.metrics = metrics
        self.count = count
        self.paths = [*(keys.path or name for name, keys in metrics.items()), SUCCESS]  # in `info`
        self.defaults = {name: keys.default for name, keys in metrics.items() if keys.default is not None}
        self.unseen = set(metrics) - set(self.defaults)  # metrics that no step has given
        self.keys_seen: dict[str, None] = {}  # of the infos, for the message about such a metric

        self._starts = np.zeros(2 + 2 * len(metrics))
        self._starts[2::2] = [_STARTS.get(keys.reduce, 0.0) for keys in metrics.values()]
        self.table = self._starts[:, None].repeat(count, 1)
        self._by_metric = dict(zip(metrics, self.table[2:].reshape(-1, 2, count), strict=True))
        self._totals = self.table[0], self.table[1]
        # One element of a memoryview is read and written about as fast as a list's, and far faster than an array's.
        self.returns: Any = self.table[0].data
        self.lengths: Any = self.table[1].data
        self._metric_rows: list[Any] = [(values.data, steps.data) for values, steps in self._by_metric.values()]

    def clear(self, columns: slice = slice(None)) -> None:
        self.table[:, columns] = self._starts[:, None]

    def start(self, column: int) -> None:
        self.returns[column] = self.lengths[column] = 0.0
        if self.metrics:
            self.table[:, column] = self._starts

    def note_keys(self, paths: Iterable[str]) -> None:
        if self.unseen and len(self.keys_seen) < MOST_KEYS:
            self.keys_seen |= dict.fromkeys(paths)

    def add_info(self, column: int, info: Any, step: float) -> None:
        """Takes the metrics from the info of an episode's `step`, counted from 1. A NaN counts as not given."""
        if self.unseen:
            self.note_keys(paths_in(info))
        for (name, keys), (values, steps) in zip(self.metrics.items(), self._metric_rows, strict=True):
            value = read_metric(info, keys.path or name)
            if math.isinf(value) and self._lasts(name, value):
                raise self._infinite(name, value, f"at step {step:.0f}")
            if not math.isnan(value):
                self.unseen.discard(name)
                values[column] = _FOLDS[keys.reduce](values[column], value)
                steps[column] += 1.0

    def measured(self, column: int) -> dict[str, float]:
        """Returns the metrics that some step of this episode has given."""
        return self._measured(self.table[:, column].tolist()) if self.metrics else {}

    def success(self, last_info: Any) -> float | None:
        """Returns what an episode's last info says of its success, unless the spec makes that a metric of its own."""
        if SUCCESS in self.metrics or not isinstance(last_info, Mapping):
            return None
        success = np.asarray(last_info.get(SUCCESS))  # it is read unasked, so it may be anything
        if success.dtype.kind in "biuf" and success.size == 1 and np.isfinite(success).all():
            return float(success.item())
        if not self.keys_seen:  # for the message, should success be the objective
            self.keys_seen = dict.fromkeys(paths_in(last_info))
        return None

    def episode(self, column: int, last_info: Any = None) -> Episode:
        metrics = self.defaults | self.measured(column)
        success = self.success(last_info) if last_info else None
        if success is not None:
            metrics[SUCCESS] = success
        return Episode(column, self.returns[column], int(self.lengths[column]), metrics)

    def add_steps(
        self, reward: np.ndarray, over: np.ndarray, measured: np.ndarray | None = None, is_real: Any = 1.0
    ) -> tuple[list[int], list[Episode]]:
        """Takes steps [T, B], and the values of `paths` at them [T, B, paths], which are NaN where not given.

        Returns the step at which each episode ended, and those episodes.
        """
        steps, envs = over.nonzero()
        if len(over) == 1 and not self.metrics and (measured is None or not len(steps)):
            return [0] * len(steps), self._add_plain_step(reward[0], envs.tolist(), is_real)

        # Each episode that these steps touch gets a column of its own in a wider table.
        ends = over.cumsum(0)
        columns = ((ends - over) * self.count + np.arange(self.count)).ravel()
        table = self._starts[:, None].repeat((ends[-1].max() + 1) * self.count, 1)
        table[:, : self.count] = self.table
        np.add.at(table[0], columns, reward.ravel().astype(float))
        np.add.at(table[1], columns, is_real)
        if measured is not None:
            self._reduce(table, columns, measured.reshape(len(columns), -1))
        self.table[:] = table[:, ends[-1] * self.count + np.arange(self.count)]

        ended = table[:, columns[steps * self.count + envs]]
        metrics: list[dict[str, float]] = [{} for _ in steps]
        if self.metrics:
            metrics = [self.defaults | self._measured(column) for column in ended.T.tolist()]
        if measured is not None and SUCCESS not in self.metrics:
            successes = measured[steps, envs, -1]
            for i in np.flatnonzero(np.isfinite(successes)).tolist():
                metrics[i][SUCCESS] = float(successes[i])
        lengths = ended[1].astype(int).tolist()
        return steps.tolist(), list(map(Episode, envs.tolist(), ended[0].tolist(), lengths, metrics))

    def save(self) -> dict[str, Any]:
        return {"returns": self.table[0], "lengths": self.table[1], "metrics": self._by_metric}

    def restore(self, state: dict[str, Any]) -> None:
        self.clear()
        self.table[0] = state["returns"]
        self.table[1] = state["lengths"]
        for name, saved in state["metrics"].items():
            if name in self.metrics:
                np.copyto(self._by_metric[name], saved, where=saved[1] > 0)

    def _add_plain_step(self, reward: np.ndarray, ended: list[int], is_real: Any) -> list[Episode]:
        """Takes one step that has no metrics. A learner that trains after every step calls this as often."""
        returns, lengths = self._totals
        returns += reward
        lengths += is_real
        episodes = [Episode(env, self.returns[env], int(self.lengths[env]), {}) for env in ended]
        for env in ended:
            self.start(env)
        return episodes

    def _reduce(self, table: np.ndarray, columns: np.ndarray, measured: np.ndarray) -> None:
        for i, (name, keys) in enumerate(self.metrics.items()):
            values, steps = table[2 + 2 * i : 4 + 2 * i]
            is_lasting = np.isinf(measured[:, i]) & self._lasts(name, measured[:, i])
            if is_lasting.any():
                row = is_lasting.argmax()
                step = table[1, columns[row]] - np.count_nonzero(columns[row + 1 :] == columns[row])
                raise self._infinite(name, measured[row, i], f"at step {step:.0f}")
            is_given = ~np.isnan(measured[:, i])
            if is_given.any():
                self.unseen.discard(name)
            np.add.at(steps, columns[is_given], 1.0)
            if keys.reduce == "last":
                values[columns[is_given]] = measured[is_given, i]
            else:
                _REDUCERS[keys.reduce].at(values, columns[is_given], measured[is_given, i])

    def _lasts(self, name: str, infinite: Any) -> Any:
        """Returns whether an infinite value of a metric makes the episode's value infinite, whatever follows."""
        reduce = self.metrics[name].reduce
        return (reduce != "last") & (infinite != _STARTS.get(reduce, 0.0))

    def _infinite(self, name: str, value: float, when: str) -> BrokenContract:
        return BrokenContract(
            f"the metric {name} is {value} {when} of an episode, and policies cannot be compared by an infinite mean. "
            "Report a large finite number instead, or count such steps in another metric and put a constraint on that "
            "metric."
        )

    def _measured(self, column: list[float]) -> dict[str, float]:
        metrics = {}
        for (name, keys), value, steps in zip(self.metrics.items(), column[2::2], column[3::2], strict=True):
            if steps and math.isinf(value):
                raise self._infinite(name, value, "at the end")
            if steps:
                metrics[name] = value / steps if keys.reduce == "mean" else value
        return metrics
