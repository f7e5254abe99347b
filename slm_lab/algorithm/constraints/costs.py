"""A cost for each step: the change in the episode's running metric. An episode's costs add up to the metric."""

from typing import Any

import numpy as np

from slm_lab.algorithm.constraints.limit import Limit
from slm_lab.lib.batch import Batch

ABSENT = -(2.0**120)  # stands in a column of numbers for a step that gave none
_START = [0.0, 0, 0]  # of an episode: its running value, the steps that gave the metric, and its length


class RunningCosts:
    """Follows each environment's episode.

    A sum starts from 0. The other reductions start from the limit, so that a first step's cost does not hold the
    metric's offset, such as the 300 of a temperature in kelvins.
    """

    def __init__(self, limit: Limit, columns: int) -> None:
        self.limit = limit
        self.origin = 0.0 if limit.reduce == "sum" else limit.level
        self.episodes: list[list[Any]] = [list(_START) for _ in range(columns)]
        self.is_endless = True  # until an episode ends

    def __call__(self, rollout: Batch[np.ndarray], values: np.ndarray) -> tuple[np.ndarray, list[tuple[float, int]]]:
        """Returns the costs [T, B] of the metric's `values`, and the metric and length of each episode that ended."""
        costs = []
        ended = []
        over = rollout.terminated | rollout.truncated
        steps = zip(values.tolist(), rollout.first.tolist(), over.tolist(), rollout.weight.tolist(), strict=True)
        for step in steps:
            for episode, value, first, is_over, weight in zip(self.episodes, *step, strict=True):
                if first:
                    episode[:] = _START
                costs.append(self._add(episode, value) if weight else 0.0)
                if weight and is_over:
                    was_cut = self.is_endless and episode[2] > self.limit.longest
                    self.is_endless = False
                    ended += [] if was_cut else self._result(episode)
                elif weight and self.is_endless and episode[2] % self.limit.longest == 0:
                    ended += self._result([*episode[:2], self.limit.longest])
                    episode[:2] = _START[:2]
        return np.array(costs, np.float32).reshape(values.shape), ended

    def _add(self, episode: list[Any], value: float) -> float:
        """Takes one step into the running value, and returns by how much that changed."""
        episode[2] += 1
        if value == ABSENT:
            return 0.0
        before = episode[0] if episode[1] else self.origin
        episode[1] += 1
        reduce = self.limit.reduce
        if reduce == "sum":
            episode[0] = before + value
        elif reduce == "last" or episode[1] == 1:
            episode[0] = value
        elif reduce == "mean":
            episode[0] = before + (value - before) / episode[1]
        else:
            episode[0] = max(before, value) if reduce == "max" else min(before, value)
        return float(episode[0] - before)

    def _result(self, episode: list[Any]) -> list[tuple[float, int]]:
        value, given, length = episode
        if not given:
            value = self.limit.default
        return [] if value is None else [(value, length)]

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": [list(episode) for episode in self.episodes], "is_endless": self.is_endless}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes = [list(episode) for episode in state["episodes"]]
        self.is_endless = state["is_endless"]
