"""Exploration noise that lasts several steps, so that its pushes add up where fresh ones would cancel.

A draw is held for n steps or more with chance 1 / n (Dabney et al. 2021), so most are still brief.
"""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Generator, Tensor, nn

from slm_lab.algorithm.parts.meter import TrainingState
from slm_lab.algorithm.setup import Setup
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.batch import Batch
from slm_lab.lib.keys.dials import Dials
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.net import Categorical, Distribution, Normal

_HOLDS_PER_EPISODE = 100
NoiseSteps = Annotated[
    Schedule | None,
    Field(
        description="The maximum number of steps for which one sample of exploration noise is reused. Null samples "
        "new noise at every step. Default: from 64 to 1 over the first fifth of the run (the first tenth for PPO), "
        "and null for CrossQ, MAPPO and noisy networks."
    ),
]


def fading_hold(frames: int) -> dict[str, Any]:
    """Returns the default schedule, whose longest hold falls to one step over so many frames."""
    return {"name": "linear_decay", "start_val": 64, "end_val": 1, "end_step": frames}


def noise_width(space: ActionSpace) -> int:
    """Counts the random numbers in one draw of an action."""
    return sum(space.choices) or space.size


class HeldNoise(TrainingState):
    """Holds a row of `width` random numbers for each training environment, if the dials have `noise_steps`."""

    def __init__(self, dials: Dials, setup: Setup, width: int, limit: float = math.inf) -> None:
        super().__init__()
        self.dials = dials
        self.generator: Generator | None = None  # the collector's: an evaluation's draws must leave training's alone
        self.enabled = hasattr(dials, "noise_steps")
        if self.enabled:
            self.held = nn.Buffer(torch.zeros(setup.num_envs, width, device=setup.device))
            self.steps_left = nn.Buffer(torch.zeros(setup.num_envs, 1, device=setup.device))
            self.limit = nn.Buffer(torch.full((), limit, device=setup.device))

    def holds_for(self, generator: Generator | None) -> bool:
        """Returns whether draws from this generator are held. Only the training collector's are."""
        return self.enabled and generator is not None and generator is self.generator

    def limit_by_endings(self, batch: Batch[Tensor]) -> None:
        """Limits holds to a small fraction of the mean number of frames between terminations.

        A policy gradient on noise that lasts a whole episode finds the best constant action, and stays there.
        """
        if self.enabled:
            frames_per_ending = batch.weight.sum() / (batch.terminated * batch.weight).sum()
            self.limit.copy_(frames_per_ending / _HOLDS_PER_EPISODE)

    def sample(self, policy: Distribution, generator: Generator) -> Tensor:
        if not self.holds_for(generator):
            return policy.sample(generator)
        assert isinstance(policy, Categorical | Normal)
        return policy.with_noise(self.hold(policy.noise(generator), generator))

    def hold(self, fresh: Tensor, generator: Generator) -> Tensor:
        """Returns the rows that are still held, and those of `fresh` [B, width] in the place of the others."""
        if not self.holds_for(generator):
            return fresh
        chances = torch.rand(self.steps_left.shape, generator=generator, device=fresh.device)
        steps = torch.minimum(1 / (1 - chances), torch.minimum(self.dials.noise_steps, self.limit))
        is_over = self.steps_left < 1
        noise = torch.where(is_over, fresh, self.held)
        self.steps_left.copy_(torch.where(is_over, steps, self.steps_left) - 1)
        self.held.copy_(noise)
        return noise
