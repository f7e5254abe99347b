"""The categorical distribution of returns, C51 (Bellemare et al. 2017), and Rainbow as a preset of it."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from pydantic import Field, model_validator
from torch import Generator, Tensor, nn

from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.distributional import (
    REWARD_METRICS,
    categorical_loss,
    of_action,
    refuse_loss_spec,
    shifted,
)
from slm_lab.algorithm.parts.reward_scale import LARGEST_RETURN
from slm_lab.algorithm.setup import Setup
from slm_lab.algorithm.value.dqn import DQN, Double, DQNKeys, Fit, Lookahead
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Width
from slm_lab.net import Net, QHead


class CategoricalKeys(DQNKeys, frozen=True):
    num_atoms: Width = Field(51, ge=2, description="The number of atoms (evenly spaced returns) in the distribution.")
    v_min: float = Field(-LARGEST_RETURN, description="The return of the lowest atom. See `v_max`.")
    v_max: float = Field(
        LARGEST_RETURN,
        description="The return of the highest atom. Setting `v_min` or `v_max` turns reward scaling off. Without "
        "reward scaling, the default range is -100 to 100, or -10 to 10 for images.",
    )

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.v_min >= self.v_max:
            raise SpecError("v_max", f"must be above v_min, which is {self.v_min}")
        return self

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        bound = 10 if context.has_images else 100
        support = {} if context.scales_rewards else {"v_min": -bound, "v_max": bound}
        return merged(super().defaults(context), algorithm=support)

    @classmethod
    def in_reward_units(cls, block: Mapping[str, Any]) -> bool:
        return "v_min" in block or "v_max" in block or super().in_reward_units(block)


class CategoricalDoubleKeys(CategoricalKeys, frozen=True):
    """CategoricalDQN in which the online net picks the next action."""

    double: Double = True


class RainbowKeys(CategoricalDoubleKeys, frozen=True):
    """Categorical, double, dueling, noisy, three-step and prioritised at once (Hessel et al. 2018)."""

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        net = {"dueling": True, "noisy": True}
        defaults = super().defaults(context._replace(net={**net, **context.net}))
        return merged(defaults, net=net, memory={"name": "PrioritizedReplay", "alpha": 0.5})


class CategoricalDQN(DQN):
    """Learns probabilities over a fixed set of returns (Bellemare et al. 2017)."""

    Keys = CategoricalKeys
    keys: CategoricalKeys
    reward_metrics = REWARD_METRICS
    compilable = True

    def __init__(self, keys: CategoricalKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        refuse_loss_spec(self)
        support = torch.linspace(keys.v_min, keys.v_max, keys.num_atoms, device=setup.device)
        self.support = nn.Buffer(support, persistent=False)

    def make_head(self, width: int) -> nn.Module:
        return QHead(self.setup.net.keys, width, self.setup.spaces.action.choices[0], self.keys.num_atoms)

    def action_values(self, net: Net, features: Tensor, generator: Generator | None) -> Tensor:
        return (net(features).softmax(-1) * self.support).sum(-1)

    def fit(self, hidden: Tensor, batch: Batch[Tensor], ahead: Lookahead) -> Fit:
        log_probs = of_action(self.q.head(hidden), batch.action).log_softmax(-1)
        next_probs = of_action(self.target(ahead.target.next), ahead.chooser.argmax(-1)).softmax(-1)
        loss = categorical_loss(log_probs, shifted(self.support, batch, self.discount(batch)), next_probs, self.support)
        return Fit(loss, loss, (log_probs.detach().exp() * self.support).sum(-1))
