"""Logged episodes, end to end, as the numbers that an estimator reads."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Steps:
    """N steps of n episodes. Categories and discrete actions are one-hot."""

    obs: Tensor  # [N, D]
    actions: Tensor  # [N, A]
    rewards: Tensor  # [N]
    lengths: Tensor  # [n]
    terminated: Tensor  # [n], whether each ended by itself

    @cached_property
    def episode(self) -> Tensor:
        """The number of each step's episode."""
        return torch.repeat_interleave(self.lengths)

    @cached_property
    def first(self) -> Tensor:
        """The place of each episode's first step."""
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def age(self) -> Tensor:
        return torch.arange(len(self.rewards)) - self.first[self.episode]

    @cached_property
    def horizons(self) -> Tensor:
        """The steps that each episode could have had: its own if time cut it, and otherwise those of the longest."""
        return torch.where(self.terminated, self.lengths.max(), self.lengths)

    @cached_property
    def time_left(self) -> Tensor:
        return self.horizons[self.episode] - self.age

    @cached_property
    def is_last(self) -> Tensor:
        return self.age == self.lengths[self.episode] - 1

    @property
    def returns(self) -> Tensor:
        return self.by_episode(self.rewards)

    def by_episode(self, values: Tensor) -> Tensor:
        """Returns each episode's sum of a value that each step has."""
        return torch.bincount(self.episode, values.double())

    def padded(self, values: Tensor, fill: float) -> Tensor:
        """Returns a value of each step as a table [n, T]."""
        table = torch.full((len(self.lengths), int(self.lengths.max())), fill, dtype=torch.float64)
        table[self.episode, self.age] = values.double()
        return table

    def of(self, episodes: Tensor) -> "Steps":
        """Returns the episodes for which `episodes` [n] is true."""
        rows = episodes[self.episode]
        per_step = (self.obs[rows], self.actions[rows], self.rewards[rows])
        return Steps(*per_step, self.lengths[episodes], self.terminated[episodes])
