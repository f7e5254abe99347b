"""Proximal policy optimisation (Schulman et al. 2017)."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from slm_lab.algorithm.advantages import Estimates
from slm_lab.algorithm.base import Given, Setup
from slm_lab.algorithm.epochs import EpochActorCritic, EpochKeys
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


class PPO(EpochActorCritic):
    """Several epochs on each rollout, with the probability ratio clipped."""

    Keys: ClassVar[Any] = PPOKeys
    metrics: ClassVar[tuple[str, ...]] = (*EpochActorCritic.metrics, "kl", "clip_fraction")

    def __init__(self, keys: PPOKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.step = setup.compiler(self._step)

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        defaults = super().defaults(given)
        defaults["algorithm"] |= {"clip_eps_spec": {"start_val": 0.2}}
        if given.spaces.action.kind == "continuous":
            defaults["net"]["hid_layers_activation"] = "ReLU"  # a tanh critic cannot reach returns in the hundreds soon
        return defaults

    def notices(self) -> list[str]:
        unread = self.keys.clip_vloss and self.keys.normalize_v_targets
        return (
            super().notices() + ["agent.algorithm.normalize_v_targets has no effect: clip_vloss bypasses it"] * unread
        )

    def train_on(self, batch: Batch[Tensor]) -> None:
        self.store.keep(batch, first := self.prepare(batch))
        for epoch in range(self.keys.training_epoch):
            if epoch and self.keys.advantage == "vtrace":
                self.store.keep(batch, self.prepare(batch)._replace(values=first.values))
            for minibatch in self.minibatches():
                kl = self.step(*minibatch)
                self.gradient_steps += 1
                if self.keys.target_kl and float(kl) > self.keys.target_kl:
                    return

    def prepare(self, batch: Batch[Tensor]) -> Estimates:
        estimates = super().prepare(batch)
        if self.keys.advantage_scope == "minibatch":
            return estimates
        return estimates._replace(advantages=self.scale_advantages(estimates.advantages, batch.weight))

    def squash(self, values: Tensor) -> Tensor:
        return symlog(values) if self.keys.symlog else values

    def value_errors(self, values: Tensor, estimates: Estimates) -> Tensor:
        if not self.keys.clip_vloss:
            return super().value_errors(values, estimates)
        measure, eps, squash = self.setup.critic_net.keys.loss_spec, self.dials.clip_eps, self.squash
        targets = squash(estimates.targets)
        clipped = estimates.values + (values - estimates.values).clamp(-eps, eps)
        return 0.5 * torch.maximum(measure(squash(values), targets), measure(squash(clipped), targets))

    def _step(self, rows: Tensor, real: Tensor) -> Tensor:
        batch, estimates = self.store.take(rows, real)
        advantages, eps = estimates.advantages, self.dials.clip_eps
        if self.keys.advantage_scope == "minibatch":
            advantages = self.scale_advantages(advantages, batch.weight)
        with training(*self.nets):
            seen = self.assess(batch)
            log_ratio, values = (seen.log_prob - batch.log_prob).clamp(max=20), seen.values
        ratio = log_ratio.exp()
        gains = torch.minimum(ratio * advantages, ratio.clamp(1 - eps, 1 + eps) * advantages)
        loss = self.actor_loss(gains, seen.policy, batch) + self.critic_loss(values, estimates, batch)
        with torch.no_grad():
            kl = weighted_mean(ratio - 1 - log_ratio, batch.weight)  # unbiased, and never negative
            clip_fraction = weighted_mean(((ratio - 1).abs() > eps).float(), batch.weight)
        self.meter.record(loss=loss, kl=kl, clip_fraction=clip_fraction, grad_norm=descend(loss, *self.optimizers))
        return kl
