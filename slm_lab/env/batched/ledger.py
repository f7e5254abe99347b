"""The returns, lengths and metrics of many running episodes, kept in arrays."""

from typing import Any

import numpy as np

from slm_lab.env.metrics import SUCCESS, Metrics
from slm_lab.env.stepping.group import Episode

_REDUCERS = {"sum": (np.add, 0.0), "mean": (np.add, 0.0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}


class Ledger:
    """Every sum runs step by step, so the result is the same however the steps are divided among calls."""

    def __init__(self, metrics: Metrics, count: int) -> None:
        self.metrics, self.count = metrics, count
        self.paths = [*(keys.path or name for name, keys in metrics.items()), SUCCESS]  # in `info`, of what is measured
        self.unseen = {name for name, keys in metrics.items() if keys.default is None}
        self._starts = np.array([0, 0, *(n for one in metrics.values() for n in (_start(one.reduce), 0))], float)
        self.clear()

    def clear(self) -> None:
        # A row of returns, one of lengths, and for each metric one of values so far and one of the steps that gave it.
        self.running = self._starts[:, None].repeat(self.count, 1)

    @property
    def lengths(self) -> np.ndarray:
        return self.running[1]

    def add(
        self, reward: np.ndarray, over: np.ndarray, measured: np.ndarray | None, real: Any = 1.0
    ) -> tuple[list[int], list[Episode]]:
        """Steps [T, B], and what was `measured` at them [T, B, paths], NaN where it was not given.

        Returns the row at which each episode ended, and the episodes.
        """
        rows, envs = over.nonzero()
        if len(over) == 1 and not len(rows) and not self.metrics:
            self.running[0] += reward[0]
            self.running[1] += real
            return [], []
        ends = over.cumsum(0)
        places = ((ends - over) * self.count + np.arange(self.count)).ravel()  # each episode has a column of its own
        table = self._starts[:, None].repeat((ends[-1].max() + 1) * self.count, 1)
        table[:, : self.count] = self.running
        np.add.at(table[0], places, reward.ravel().astype(float))
        np.add.at(table[1], places, real)
        if measured is not None:
            self._reduce(table, places, measured.reshape(len(places), -1))
        self.running = table[:, ends[-1] * self.count + np.arange(self.count)]
        ended = table[:, places[rows * self.count + envs]]
        metrics = self._metrics(ended, None if measured is None else measured[rows, envs, -1])
        return rows.tolist(), list(map(Episode, envs.tolist(), ended[0].tolist(), map(int, ended[1].tolist()), metrics))

    def unfinished(self) -> list[dict[str, float]]:
        return self._metrics(self.running, None)

    def _reduce(self, table: np.ndarray, places: np.ndarray, measured: np.ndarray) -> None:
        for i, (name, keys) in enumerate(self.metrics.items()):
            given = np.isfinite(measured[:, i])
            if given.any():
                self.unseen.discard(name)
            np.add.at(table[3 + 2 * i], places[given], 1.0)
            if keys.reduce == "last":
                table[2 + 2 * i, places[given]] = measured[given, i]
            else:
                _REDUCERS[keys.reduce][0].at(table[2 + 2 * i], places[given], measured[given, i])

    def _metrics(self, table: np.ndarray, success: np.ndarray | None) -> list[dict[str, float]]:
        found: list[dict[str, float]] = [{} for _ in range(table.shape[1])]
        for i, (name, keys) in enumerate(self.metrics.items()):
            for one, value, steps in zip(found, *table[2 + 2 * i : 4 + 2 * i].tolist(), strict=True):
                if steps:
                    one[name] = value / steps if keys.reduce == "mean" else value
                elif keys.default is not None:
                    one[name] = keys.default
        if success is not None and SUCCESS not in self.metrics:
            for i in np.flatnonzero(np.isfinite(success)).tolist():
                found[i][SUCCESS] = float(success[i])
        return found


def _start(reduce: str) -> float:
    return _REDUCERS[reduce][1] if reduce in _REDUCERS else 0.0
