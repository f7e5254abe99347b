"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from slm_lab.algorithm.base import Algorithm, Round, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged, without_effect
from slm_lab.algorithm.parts.advantages import Estimates
from slm_lab.algorithm.parts.minibatches import Minibatches, Split, take_steps
from slm_lab.algorithm.policy_gradient.actor_critic import ActorCritic
from slm_lab.algorithm.policy_gradient.keys import EpochKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.lib.math_util import symlog
from slm_lab.net.layers import training
from slm_lab.net.optimizer import descend


class PPOKeys(EpochKeys, frozen=True):
    clip_eps_spec: Schedule = Field(Schedule(start_val=0.2), description="How far the probability ratio may go from 1.")
    clip_vloss: bool = Field(False, description="Clip the value's change at `clip_eps` too, and halve its loss.")
    symlog: bool = Field(False, description="Measure the critic's loss on the symlog of values.")
    target_kl: PositiveFloat | None = Field(None, description="End a round after a step whose KL is above this.")
    advantage_scope: Literal["minibatch", "batch"] = Field("minibatch", description="What advantages are scaled over.")

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        # A tanh critic cannot soon reach the returns of continuous control, which run into the hundreds.
        net = {"hid_layers_activation": "ReLU"} if given.spaces.action.has_numbers else {}
        return merged(super().defaults(given, algorithm), algorithm={"clip_eps_spec": {"start_val": 0.2}}, net=net)

    def notices(self, algorithm: Algorithm) -> list[str]:
        both = self.clip_vloss and self.normalize_v_targets
        unread = {"normalize_v_targets": "clip_vloss bypasses it"} if both else {}
        return super().notices(algorithm) + without_effect(unread)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, eps: Tensor) -> Tensor:
    """Schulman et al. 2017, eq. 7. All [T, B]."""
    return torch.minimum(ratio * advantages, ratio.clamp(1 - eps, 1 + eps) * advantages)


def clipped_value_loss(values: Tensor, old_values: Tensor, eps: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
    """Half the larger `loss` of the values, and of the same held near their old ones (Engstrom et al. 2020)."""
    clipped = old_values + (values - old_values).clamp(-eps, eps)
    return 0.5 * torch.maximum(loss(values), loss(clipped))


class PPO(ActorCritic):
    """Several epochs on each rollout, with the probability ratio clipped."""

    Keys = PPOKeys
    keys: PPOKeys
    memories = ("OnPolicyBatchReplay",)
    metrics = (*ActorCritic.metrics, "kl", "clip_fraction")
    usual_lam = 0.95

    def __init__(self, keys: PPOKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        # PPO's own step never reads a next observation, but a subclass's may.
        self.store = Minibatches[Estimates](self, keys.minibatch_size, next_obs=type(self) is not PPO)
        self.step = setup.compiler(self._step)

    def train_on(self, batch: Batch[Tensor]) -> None:
        self.store.keep(batch, first := self.prepare(batch))
        for epoch in range(self.keys.training_epoch):
            if epoch and self.keys.advantage == "vtrace":
                self.store.keep(batch, self.prepare(batch)._replace(values=first.values))
            steps, kl = take_steps(self.step, self.minibatches(), stop_above=self.keys.target_kl)
            self.gradient_steps += steps
            if self.keys.target_kl and steps and float(kl) > self.keys.target_kl:
                return

    def prepare(self, batch: Batch[Tensor]) -> Estimates:
        estimates = super().prepare(batch)
        if self.keys.advantage_scope == "minibatch":
            return estimates
        return estimates._replace(advantages=self.scale_advantages(estimates.advantages, batch.weight))

    def _step(self, rows: Tensor, real: Tensor) -> Tensor:
        """One gradient step. Returns the KL divergence from the policy that acted."""
        batch, estimates = self.store.take(rows, real)
        advantages, eps = estimates.advantages, self.dials.clip_eps
        if self.keys.advantage_scope == "minibatch":
            advantages = self.scale_advantages(advantages, batch.weight)
        with training(*self.nets):
            seen = self.assess(batch)
            log_ratio, values = (seen.log_prob - batch.log_prob).clamp(max=20), seen.values
        ratio = log_ratio.exp()
        objective = self.step_objective(ratio, advantages)
        loss = self.actor_loss(objective, seen.policy, batch) + self.critic_loss(values, estimates, batch)
        with torch.no_grad():
            kl = weighted_mean(ratio - 1 - log_ratio, batch.weight)  # unbiased, and never negative
            clip_fraction = weighted_mean(((ratio - 1).abs() > eps).float(), batch.weight)
        self.meter.record(loss=loss, kl=kl, clip_fraction=clip_fraction, grad_norm=descend(loss, *self.optimizers))
        return kl

    def step_objective(self, ratio: Tensor, advantages: Tensor) -> Tensor:
        """What the policy climbs at each step, from its ratio to the policy that acted and the scaled advantage."""
        return clipped_surrogate(ratio, advantages, self.dials.clip_eps)

    def value_errors(self, values: Tensor, estimates: Estimates) -> Tensor:
        if not self.keys.clip_vloss:
            return super().value_errors(values, estimates)
        loss, targets = self.setup.critic_net.keys.loss_spec, self.squash(estimates.targets)
        return clipped_value_loss(
            values, estimates.values, self.dials.clip_eps, lambda values: loss(self.squash(values), targets)
        )

    def squash(self, values: Tensor) -> Tensor:
        return symlog(values) if self.keys.symlog else values

    def minibatches(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self.store.shuffled(self.window, self.split())

    def split(self) -> Split:
        return self.store.split(self.window)

    def work(self, batch_frames: int | None) -> Round:
        _, count, windows = self.split()
        return Round(self.keys.training_epoch * count, windows * self.window)
