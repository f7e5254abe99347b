"""A cost for each step: the change in the episode's running metric. An episode's costs add up to the metric."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from slm_lab.algorithm.constraints.limit import Limit
from slm_lab.lib.batch import Batch

ABSENT = -(2.0**120)  # stands in a column of numbers for a step that gave none


@dataclass(slots=True)
class _Episode:
    """One environment's running episode."""

    value: float = 0.0  # of the metric so far
    count: int = 0  # of the steps that gave the metric
    length: int = 0

    def restart_metric(self) -> None:
        self.value = 0.0
        self.count = 0


class RunningCosts:
    """Follows each environment's episode.

    A sum starts from 0. The other reductions start from the limit, so that a first step's cost does not hold the
    metric's offset, such as the 300 of a temperature in kelvins.
    """

    def __init__(self, limit: Limit, columns: int) -> None:
        self.limit = limit
        self.origin = 0.0 if limit.reduce == "sum" else limit.level
        self.episodes = [_Episode() for _ in range(columns)]
        self.is_endless = True  # until a long episode ends by itself

    def __call__(self, rollout: Batch[np.ndarray], values: np.ndarray) -> tuple[np.ndarray, list[tuple[float, int]]]:
        """Returns the costs [T, B] of the metric's `values`, and the metric and length of each episode that ended."""
        costs = []
        ended = []
        over = rollout.terminated | rollout.truncated
        steps = zip(values.tolist(), rollout.first.tolist(), over.tolist(), rollout.weight.tolist(), strict=True)
        for step in steps:
            for episode, value, first, is_over, weight in zip(self.episodes, *step, strict=True):
                if first:
                    episode.restart_metric()
                    episode.length = 0
                cost = self._add(episode, value) if weight else 0.0
                length = self._measured_length(episode, is_over) if weight else 0
                if length:
                    result = episode.value if episode.count else self.limit.default
                    if result is not None:
                        ended.append((result, length))
                        cost += 0.0 if episode.count else result - self.origin
                    episode.restart_metric()
                costs.append(cost)
        return np.array(costs, np.float32).reshape(values.shape), ended

    def _add(self, episode: _Episode, value: float) -> float:
        """Takes one step into the running value, and returns by how much that changed."""
        episode.length += 1
        if value == ABSENT:
            return 0.0
        before = episode.value if episode.count else self.origin
        episode.count += 1
        reduce = self.limit.reduce
        if reduce == "sum":
            episode.value = before + value
        elif reduce == "last" or episode.count == 1:
            episode.value = value
        elif reduce == "mean":
            episode.value = before + (value - before) / episode.count
        else:
            episode.value = max(before, value) if reduce == "max" else min(before, value)
        return float(episode.value - before)

    def _measured_length(self, episode: _Episode, is_over: bool) -> int:
        """Returns the steps that are measured now, if any. As in evaluation, those of an endless task are cut."""
        length = episode.length
        longest = self.limit.longest
        if is_over and (length <= longest or not self.is_endless):
            return length
        if is_over:
            self.is_endless = length > self.limit.patience
        elif length % longest == 0 and self.is_endless:
            return longest
        elif length % longest == 0 and length >= self.limit.patience:
            self.is_endless = True
            episode.restart_metric()
        return 0

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": [list(astuple(episode)) for episode in self.episodes], "is_endless": self.is_endless}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes = [_Episode(*episode) for episode in state["episodes"]]
        self.is_endless = state["is_endless"]
