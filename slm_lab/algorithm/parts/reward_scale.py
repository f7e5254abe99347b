"""The unit in which an algorithm reads rewards, so that it learns alike whatever their own unit is.

A memory keeps rewards as they came, and each batch is divided by the present unit as it is read. Old steps, relabelled
ones and a dataset's are therefore always on one scale.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from slm_lab.lib.batch import Batch
from slm_lab.lib.moments import Backlog, running_sums
from slm_lab.lib.transform import Transform
from slm_lab.memory import Memory

LARGEST_RETURN = 5.0  # in scaled units


class RewardScale(nn.Module):
    """The unit is the deviation of discounted returns, or more if a reward would pass 1 or a return `largest_return`.

    It is saved with the weights, since it says what a critic's outputs mean.
    """

    def __init__(self, largest_return: float) -> None:
        super().__init__()
        self.largest_return = largest_return
        # The count of returns, their sum, their sum of squares, the largest of them, and the largest reward.
        self.statistics = nn.Buffer(torch.zeros(5, dtype=torch.float64))
        self.unit = nn.Buffer(torch.ones(()))

    def absorb(self, returns: np.ndarray, largest_reward: float) -> float:
        """Updates the unit with new returns, and returns the size of the largest reward so far."""
        count, total, squares, largest, earlier_reward = self.statistics.tolist()
        count += returns.size
        total += float(returns.sum())
        squares += float(np.square(returns).sum())
        largest = float(np.abs(returns).max(initial=largest))
        largest_reward = max(largest_reward, earlier_reward)
        self.statistics.copy_(torch.tensor([count, total, squares, largest, largest_reward], dtype=torch.float64))
        variance = squares / count - (total / count) ** 2 if count else 0.0
        self.unit.fill_(max(math.sqrt(max(variance, 0)), largest / self.largest_return, largest_reward) or 1.0)
        return largest_reward

    def forward(self, batch: Batch[Tensor]) -> Batch[Tensor]:
        if batch.stays_put:
            batch.reward.div_(self.unit)
            return batch
        return batch._replace(reward=batch.reward / self.unit)


class ScaledMemory:
    """Wraps a memory during training, and scales the rewards of each batch that it serves."""

    def __init__(self, memory: Memory, scale: RewardScale) -> None:
        self._memory = memory
        self._scale = scale
        self.feedback = memory.feedback

    def sample(self, frame: int) -> Batch[Tensor]:
        return self._scaled(self._memory.sample(frame))

    def borrow(self, frame: int) -> Batch[Tensor]:
        return self._scaled(self._memory.borrow(frame))

    def _scaled(self, batch: Batch[Tensor]) -> Batch[Tensor]:
        if self._memory.changes_goals:  # a new goal may pay what no real step has
            self._scale.absorb(np.zeros(0), float((batch.reward / batch.steps).abs().max()))
        return self._scale.forward(batch)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._memory, name)


class ReturnStatistics(Transform):
    """Feeds a `RewardScale`. Rollouts pass through unchanged."""

    def __init__(self, scale: RewardScale, gamma: float, columns: int) -> None:
        self.scale = scale
        self.gamma = gamma
        self.returns = np.zeros(columns)
        self.largest_reward = 0.0
        self.bounds_rewards = True  # otherwise only the returns decide the unit
        self.backlog = Backlog()

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        self.backlog.add(rollout.weight, rollout.reward, rollout.first)
        if self.backlog.is_due or max(map(abs, rollout.reward.ravel().tolist())) > self.largest_reward:
            weight, rewards, first = self.backlog.take()
            returns = running_sums(self.returns, rewards, self.gamma * ~first)
            self.returns = returns[-1]
            real = weight > 0
            largest_reward = float(np.abs(rewards[real]).max(initial=0)) if self.bounds_rewards else 0.0
            self.largest_reward = self.scale.absorb(returns[real], largest_reward)
        return rollout

    def state_dict(self) -> dict[str, Any]:
        return {
            "returns": self.returns,
            "largest_reward": self.largest_reward,
            "bounds_rewards": self.bounds_rewards,
            "backlog": self.backlog.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns = state["returns"].copy()
        self.largest_reward = state["largest_reward"]
        self.bounds_rewards = state["bounds_rewards"]
        self.backlog.load_state_dict(state["backlog"])
