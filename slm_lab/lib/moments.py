"""The running scale of discounted returns, by which rewards are divided."""

from typing import Any

import numpy as np


class ReturnScale:
    """Follows each environment's discounted sum of rewards. `prior` is the weight of a first guess of 1."""

    def __init__(self, num_envs: int, prior: float = 0.0) -> None:
        self.returns = np.zeros(num_envs)
        self.moments = np.array([prior, 0.0, prior])  # the count of the returns, their sum and their sum of squares
        self.largest = 0.0

    def add(self, rewards: np.ndarray, discounts: np.ndarray, real: np.ndarray) -> None:
        """Takes in steps [T, B]. A discount of 0 starts a new sum, and only the `real` rows count."""
        returns = np.empty(rewards.shape)
        for t in range(len(rewards)):
            self.returns = self.returns * discounts[t] + rewards[t]
            returns[t] = self.returns
        counted = returns[real]
        self.moments += (counted.size, counted.sum(), np.square(counted).sum())
        self.largest = float(np.abs(counted).max(initial=self.largest))

    @property
    def deviation(self) -> float:
        mean, square = self.moments[1:] / (self.moments[0] or 1)
        return float(np.sqrt(max(square - mean**2, 0) + 1e-8))

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns, "moments": self.moments, "largest": self.largest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns = state["returns"].copy()
        self.moments = state["moments"].copy()
        self.largest = state["largest"]
