"""Implicit Q-learning (Kostrikov et al. 2022)."""

import math
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Algorithm, FeaturesOf, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, LearnerKeys, merged
from slm_lab.algorithm.offline.keys import OfflineKeys, One
from slm_lab.algorithm.parts.critics import Critics, TwinCriticKeys, add_dropout
from slm_lab.algorithm.parts.replay import REPLAYS, n_step_discount
from slm_lab.algorithm.parts.targets import TargetNets
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.math_util import td_target
from slm_lab.memory import Memory
from slm_lab.net import TARGET_KEYS, Net, PolicyHead, ValueHead, descend, training


class IQLKeys(OfflineKeys, TwinCriticKeys, frozen=True):
    critic_updates: One = 1
    policy_delay: One = 1
    expectile: float = Field(
        0.7,
        gt=0,
        lt=1,
        description="The state value is fitted to this expectile of the Q-values of the logged actions (tau in the "
        "paper).",
    )
    beta: NonNegativeFloat = Field(
        3.0,
        description="The inverse temperature of the advantage weights. Higher values favour the better logged actions "
        "more, and 0 gives behaviour cloning.",
    )
    standardize_advantages: bool = Field(
        True,
        description="Divide the advantages by their root mean square in the batch. Default: false if rewards are not "
        "scaled.",
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        net = {}
        if context.spaces.action.has_numbers:
            net = {"log_std_init": 0.0, "out_layer_activation": "Tanh"}
        keys = {"standardize_advantages": context.scales_rewards}
        return merged(super().defaults(context), algorithm=keys, net=net)

    def search_space(self) -> dict[str, list[Any]]:
        own = {"agent.algorithm.expectile__uniform": [0.6, 0.95], "agent.algorithm.beta__loguniform": [0.3, 10]}
        return LearnerKeys.search_space(self) | own


def expectile_loss(excess: Tensor, expectile: Tensor) -> Tensor:
    """Returns the loss of Kostrikov et al. 2022, eq. 5, where `excess` is Q - V."""
    return torch.where(excess < 0, 1 - expectile, expectile) * excess.square()


def advantage_weights(excess: Tensor, beta: Tensor) -> Tensor:
    """Returns the weights of Kostrikov et al. 2022, eq. 7, capped at 100."""
    return (beta * excess.detach()).clamp(max=math.log(100)).exp()


class IQL(Algorithm):
    """Implicit Q-learning: imitates the better logged actions, and never evaluates an action outside the data."""

    Keys = IQLKeys
    keys: IQLKeys
    actor: Net
    value: Net
    actions = ("discrete", "continuous")
    memories = REPLAYS
    net_keys = TARGET_KEYS | {"log_std_init"}
    metrics = ("loss", "policy_loss", "value_loss", "q_value", "td_error", "grad_norm", "advantage_weight")
    has_critic = True
    compilable = True

    def __init__(self, keys: IQLKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.targets = TargetNets(setup)
        space = setup.spaces.action
        self.add_net("actor", setup.net, lambda width: PolicyHead(setup.net.keys, width, space, "default"))
        self.add_net("value", setup.critic_net, ValueHead)
        self.critics = Critics(self, self.targets)
        self.update = setup.compiler(self._update)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        return self.actor.policy(features, mask).draw(generator)

    def action_probabilities(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.actor.policy(features, mask).probabilities()

    def estimate_value(self, features_of: FeaturesOf, mask: Tensor) -> Tensor:
        return self.value(features_of(self.value))

    def learn(self, memory: Memory) -> None:
        memory.feedback(self.update(memory.borrow(self.frame)))
        self.gradient_steps += 1
        self.targets.follow(self.targets.due(self.last_round, self.frame))

    def _update(self, batch: Batch[Tensor]) -> Tensor:
        q = self.critics.slow_value(batch)
        with training(self.value):
            excess = q - self.value(self.value.read_replay(batch).now)
        value_loss = weighted_mean(expectile_loss(excess, self.dials.expectile), batch.weight)
        descend(value_loss, self.optimizer_of("value"))
        with torch.no_grad():
            features = self.value.read_replay(batch)
            advantages = q - self.value(features.now)
            if self.keys.standardize_advantages:
                advantages = advantages * weighted_mean(advantages.square(), batch.weight).clamp_min(1e-30).rsqrt()
            weights = advantage_weights(advantages, self.dials.beta)
            next_values = self.value(features.next)
        with training(self.actor):
            log_prob = self.actor.policy(self.actor.read_replay(batch).now, batch.mask).log_prob(batch.action)
        policy_loss = -weighted_mean(weights * log_prob, batch.weight)
        descend(policy_loss, self.optimizer_of("actor"))
        mean_weight = weighted_mean(weights, batch.weight.sign())
        self.meter.record(policy_loss=policy_loss, value_loss=value_loss, advantage_weight=mean_weight)
        discount = n_step_discount(self.dials.gamma, batch, self.keys.num_step_returns)
        targets = td_target(batch.reward, next_values, batch.terminated, discount)
        return self.critics.fit(batch, self.critics.now(batch), targets)

    def adapt_net(self, name: str, net: nn.Module) -> None:
        add_dropout(self, name, net)
