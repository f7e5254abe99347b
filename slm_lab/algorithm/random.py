"""The baselines that never learn: random play, and a user's rule."""

from typing import Any

import torch
from pydantic import Field
from torch import Generator, Tensor

from slm_lab.algorithm.base import ANY_ACTIONS, Algorithm, Round
from slm_lab.algorithm.drivers import DriverChoice, PlayOnly
from slm_lab.algorithm.keys import AlgorithmKeys
from slm_lab.lib.actions import ActionSpace
from slm_lab.memory import Memory
from slm_lab.net import Categorical, MultiCategorical
from slm_lab.policy import Decision


def random_actions(space: ActionSpace, mask: Tensor, generator: Generator) -> Tensor:
    """Draws uniformly from the actions that mask [B, A] allows. An unbounded dimension gets numbers in [-1, 1]."""
    if not space.has_numbers:
        return _random_choices(space, mask, generator)
    shape = (len(mask), space.size - len(space.choices))
    numbers = 2 * torch.rand(shape, generator=generator, device=mask.device) - 1
    if not space.choices:
        return numbers
    return torch.cat([_random_choices(space, mask, generator).float(), numbers], -1)


def _random_choices(space: ActionSpace, mask: Tensor, generator: Generator) -> Tensor:
    logits = torch.zeros(len(mask), sum(space.choices), device=mask.device)
    if space.kind == "discrete":
        return Categorical(logits, mask).sample(generator)
    return MultiCategorical(logits, mask, space.choices).sample(generator)


class Baseline(Algorithm):
    """An algorithm that has no nets and does not train."""

    actions = ANY_ACTIONS
    metrics = ()
    has_nets = False

    @property
    def frequency(self) -> int:
        return 64

    def work(self, batch_frames: int | None) -> Round:
        return Round(0, 0)


class Random(Baseline):
    """Acts uniformly at random, in evaluation too."""

    compilable = True

    def act(self, obs: Tensor, mask: Tensor, state: Tensor, generator: Generator | None) -> Decision:
        actions = random_actions(self.setup.spaces.action, mask, generator or torch.default_generator)
        return Decision(actions, torch.zeros(len(obs), device=obs.device), state)

    def action_probabilities(self, features: Tensor, mask: Tensor) -> Tensor:
        choices = self.setup.spaces.action.choices
        return MultiCategorical(torch.zeros(len(mask), sum(choices)), mask, choices).probabilities()

    def learn(self, memory: Memory) -> None:
        memory.sample(self.frame)


class ScriptedKeys(AlgorithmKeys, frozen=True):
    policy: str = Field(
        description="Your rule-based policy, as `file.py:function` or `file.py:Class`. The function, or an instance "
        "of the class, is called with the raw observation and returns an action."
    )
    kwargs: dict[str, Any] = Field(
        {}, description="Extra keyword arguments for the function, or for the constructor of the class."
    )

    def declared_driver(self) -> DriverChoice:
        return PlayOnly()


class Scripted(Baseline):
    """Calls your rule-based policy for each action, and learns nothing."""

    Keys = ScriptedKeys
