"""The baseline that never learns."""

import torch
from torch import Generator, Tensor

from slm_lab.algorithm.base import ANY_ACTIONS, Algorithm, Round
from slm_lab.lib.actions import ActionSpace
from slm_lab.memory import Memory
from slm_lab.net.distributions import Categorical, MultiCategorical


def random_actions(space: ActionSpace, mask: Tensor, generator: Generator) -> Tensor:
    """Uniform over the allowed actions, for mask [B, A]. An unbounded dimension gets numbers in [-1, 1]."""
    if space.has_numbers:
        numbers = (
            2 * torch.rand((len(mask), space.size - len(space.choices)), generator=generator, device=mask.device) - 1
        )
        if not space.choices:
            return numbers
    logits = torch.zeros(len(mask), sum(space.choices), device=mask.device)
    even = Categorical(logits, mask) if space.kind == "discrete" else MultiCategorical(logits, mask, space.choices)
    return torch.cat([even.sample(generator).float(), numbers], -1) if space.has_numbers else even.sample(generator)


class Random(Algorithm):
    """Acts uniformly at random, in evaluation too."""

    actions, has_nets = ANY_ACTIONS, False
    metrics = ()

    @property
    def frequency(self) -> int:
        return 64

    def work(self, batch_frames: int | None) -> Round:
        return Round(0, 0)

    def act(self, obs: Tensor, mask: Tensor, state: Tensor, generator: Generator | None) -> tuple[Tensor, ...]:
        actions = random_actions(self.setup.spaces.action, mask, generator or torch.default_generator)
        return actions, torch.zeros(len(obs), device=obs.device), state

    def learn(self, memory: Memory) -> None:
        memory.sample(self.frame)
