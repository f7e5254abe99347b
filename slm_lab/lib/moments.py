"""Running statistics of rollouts."""

from typing import Any

import numpy as np

_BLOCK = 256  # frames


class Backlog:
    """Collects short rollouts, so that statistics are updated in fewer NumPy calls.

    An update is due once the rollouts reach an eighth of all earlier frames, or `_BLOCK` frames.
    """

    def __init__(self) -> None:
        self.pieces: list[list[np.ndarray]] = []
        self.frames = 0  # in the pieces
        self.taken = 0

    @property
    def is_due(self) -> bool:
        return self.frames >= min(self.taken // 8, _BLOCK)

    def add(self, weight: np.ndarray, *fields: np.ndarray) -> None:
        """Keeps a rollout's weight [T, B] and some of its other fields."""
        self.frames += weight.size
        piece = [weight, *fields]
        self.pieces.append(piece if self.is_due else [field.copy() for field in piece])

    def take(self) -> list[np.ndarray]:
        """Returns each field, joined along time."""
        pieces = self.pieces
        self.taken += self.frames
        self.pieces = []
        self.frames = 0
        return pieces[0] if len(pieces) == 1 else [np.concatenate(field) for field in zip(*pieces, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        joined = [np.concatenate(field) for field in zip(*self.pieces, strict=True)]
        return {"fields": joined, "taken": self.taken}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pieces = [list(state["fields"])] if state["fields"] else []
        self.frames = sum(piece[0].size for piece in self.pieces)
        self.taken = state["taken"]


def running_sums(start: np.ndarray, rewards: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """Returns the discounted sum of the rewards so far at each step [T, B], going on from `start` [B]."""
    if rewards.shape[1] == 1:  # Python's floats give the same bits as arrays of one number, several times as fast
        total = float(start[0])
        totals = []
        for reward, discount in zip(rewards.ravel().tolist(), discounts.ravel().tolist(), strict=True):
            total = total * discount + reward
            totals.append(total)
        return np.array(totals)[:, None]
    sums = np.empty(rewards.shape)
    for t in range(len(rewards)):
        start = sums[t] = start * discounts[t] + rewards[t]
    return sums


class ReturnScale:
    """Follows each environment's discounted sum of rewards. `prior` is the weight of a first guess of 1."""

    def __init__(self, num_envs: int, prior: float = 0.0) -> None:
        self.returns = np.zeros(num_envs)
        self.moments = np.array([prior, 0.0, prior])  # the count of the returns, their sum and their sum of squares

    def add(self, rewards: np.ndarray, discounts: np.ndarray, real: np.ndarray) -> None:
        """Takes in steps [T, B]. A discount of 0 starts a new sum, and only the `real` rows count."""
        returns = running_sums(self.returns, rewards, discounts)
        self.returns = returns[-1]
        counted = returns[real]
        self.moments += (counted.size, counted.sum(), np.square(counted).sum())

    @property
    def deviation(self) -> float:
        mean, square = self.moments[1:] / (self.moments[0] or 1)
        return float(np.sqrt(max(square - mean**2, 0) + 1e-8))

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns, "moments": self.moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns = state["returns"].copy()
        self.moments = state["moments"].copy()
