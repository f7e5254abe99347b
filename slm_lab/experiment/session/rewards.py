"""The rewards that an agent learns from. Reports always show the raw ones."""

from typing import Any

import numpy as np

from slm_lab.env import EnvKeys
from slm_lab.lib.batch import Batch


class RewardShaper:
    """Scales, then normalises, then clips."""

    def __init__(self, keys: EnvKeys, gamma: float) -> None:
        self.keys, self.gamma = keys, gamma
        self.returns = np.zeros(keys.num_envs)  # discounted, over each episode so far
        self.moments = np.array([1e-4, 0.0, 1e-4])  # their count, sum and sum of squares, from a weak prior of 1

    def shape(self, rollout: Batch[np.ndarray]) -> None:
        """Change the rollout's rewards in place."""
        rewards, scale = rollout.reward, self.keys.reward_scale
        if scale == "sign":
            np.sign(rewards, out=rewards)
        elif scale is not None:
            rewards *= scale
        if self.keys.normalize_reward:
            rewards /= self._deviation(rewards, self.gamma * ~rollout.first)
        if self.keys.clip_reward:
            np.clip(rewards, -self.keys.clip_reward, self.keys.clip_reward, out=rewards)

    def _deviation(self, rewards: np.ndarray, decays: np.ndarray) -> float:
        returns = np.empty(rewards.shape)
        for t in range(len(rewards)):
            returns[t] = self.returns = self.returns * decays[t] + rewards[t]
        self.moments += (returns.size, returns.sum(), np.square(returns).sum())
        count, total, squares = self.moments
        return float(np.sqrt(max(squares / count - (total / count) ** 2, 0) + 1e-8))

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns, "moments": self.moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns, self.moments = state["returns"].copy(), state["moments"].copy()
