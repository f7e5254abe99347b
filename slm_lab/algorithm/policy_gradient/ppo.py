"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Generator, Tensor

from slm_lab.algorithm.base import Round, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged, without_effect
from slm_lab.algorithm.parts.advantages import Estimates
from slm_lab.algorithm.parts.held_noise import HeldNoise, NoiseSteps, fading_hold, noise_width
from slm_lab.algorithm.parts.minibatches import Minibatches
from slm_lab.algorithm.policy_gradient.actor_critic import ActorCritic
from slm_lab.algorithm.policy_gradient.keys import EpochKeys
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.lib.math_util import symlog
from slm_lab.net import descend, training


class PPOKeys(EpochKeys, frozen=True):
    clip_eps_spec: Schedule = Field(
        Schedule(start_val=0.2), description="The clip range: how far the probability ratio can move from 1."
    )
    clip_vloss: bool = Field(
        False, description="Also clip the change of the value at `clip_eps_spec`, and halve the value loss."
    )
    symlog: bool = Field(False, description="Compute the value loss on the symlog of the values and targets.")
    target_kl: PositiveFloat | None = Field(
        None,
        description="Stop the epochs on a rollout early, after a gradient step whose approximate KL divergence is "
        "above this value.",
    )
    advantage_scope: Literal["minibatch", "batch"] = Field(
        "minibatch",
        description="Whether advantages are normalised in each minibatch, or once over the whole rollout (`batch`).",
    )
    noise_steps_spec: NoiseSteps = None

    @model_validator(mode="after")
    def _noise_is_fresh_for_a_correction(self) -> Self:
        if self.noise_steps_spec and (self.policy_lag or self.advantage == "vtrace"):
            raise SpecError(
                "noise_steps_spec", "must be null with V-trace or policy_lag, which assume new noise at every step"
            )
        return self

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        defaults = super().defaults(context)
        keys: dict[str, Any] = {"clip_eps_spec": {"start_val": 0.2}}
        if not (context.spaces.action.has_numbers or context.spaces.game):
            keys["entropy_coef_spec"] = {"start_val": 0.01 if context.has_images else 0.005}
            if context.max_frame >= 400_000 and not context.has_images:  # a long run can afford to look further ahead
                keys["gamma"] = 0.995
        family = str(context.algorithm.get("action_pdtype", "default"))
        corrects = context.algorithm.get("policy_lag") or defaults["algorithm"]["advantage"] == "vtrace"
        is_alone = not (context.spaces.multi_agent or context.spaces.game)
        if not corrects and _can_hold_noise(context.spaces.action, family) and is_alone:
            keys["noise_steps_spec"] = fading_hold(context.max_frame // 10)
        rate = 1.2e-3 if context.max_frame < 50_000 else 6e-4
        if context.spaces.game:
            rate = 1e-3
            if context.spaces.game.takes_turns and defaults["algorithm"]["advantage"] == "gae":
                keys["lam"] = 0.7  # who won says little of one move, when both sides err at random
        if context.has_large_images:
            rate = 2.5e-4
        return merged(defaults, algorithm=keys, net={"optim_spec": {"lr": rate}})

    def notices(self, setup: Setup) -> list[str]:
        notices = super().notices(setup)
        if self.clip_vloss and self.normalize_v_targets:
            notices += without_effect({"normalize_v_targets": "clip_vloss uses a different value loss"})
        return notices


def _can_hold_noise(space: ActionSpace, family: str) -> bool:
    is_normal = space.kind == "continuous" and family.lower() in ("default", "normal", "multivariatenormal")
    return is_normal or space.kind == "discrete"


def clipped_surrogate(ratio: Tensor, advantages: Tensor, eps: Tensor) -> Tensor:
    """Returns the objective of Schulman et al. 2017, eq. 7, at each step [T, B]."""
    return torch.minimum(ratio * advantages, ratio.clamp(1 - eps, 1 + eps) * advantages)


def clipped_value_loss(values: Tensor, old_values: Tensor, eps: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns half the larger `loss`: of the values, or of the values held near the old ones (Engstrom et al. 2020)."""
    clipped = old_values + (values - old_values).clamp(-eps, eps)
    return 0.5 * torch.maximum(loss(values), loss(clipped))


class PPO(ActorCritic):
    """Proximal policy optimisation: several epochs on each rollout, with a clipped probability ratio."""

    Keys = PPOKeys
    keys: PPOKeys
    memories = ("OnPolicyBatchReplay",)
    metrics = (*ActorCritic.metrics, "kl", "clip_fraction")
    compilable = True

    def __init__(self, keys: PPOKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.minibatches = Minibatches[Estimates](self, keys.minibatch_size)
        self.step = setup.compiler(self._step)
        if keys.noise_steps_spec and not _can_hold_noise(setup.spaces.action, keys.action_pdtype):
            raise SpecError(
                "agent.algorithm.noise_steps_spec", "needs a Categorical or a Normal policy. Set it to null."
            )
        self.noise = HeldNoise(self.dials, setup, noise_width(setup.spaces.action), limit=1.0)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        policy = self.policy(self.actor.hidden(features), mask)
        actions = policy.mode() if generator is None else self.noise.sample(policy, generator)
        return actions, policy.log_prob(actions)

    action_probabilities = ActorCritic.action_probabilities  # held noise leaves them as they are

    def train_on(self, batch: Batch[Tensor]) -> None:
        self.noise.limit_by_endings(batch)
        estimates = self.prepare(batch)
        self.minibatches.keep(batch, estimates)
        for epoch in range(self.keys.training_epoch):
            if epoch and self.keys.advantage == "vtrace":  # its ratios have changed
                self.minibatches.keep(batch, self.prepare(batch)._replace(values=estimates.values))
            steps, kl = self.minibatches.run_epoch(self.step, stop_above=self.keys.target_kl)
            self.gradient_steps += steps
            if self.keys.target_kl and steps and float(kl) > self.keys.target_kl:
                return

    def prepare(self, batch: Batch[Tensor]) -> Estimates:
        estimates = super().prepare(batch)
        if self.keys.advantage_scope == "minibatch":
            return estimates
        return estimates._replace(advantages=self.scale_advantages(estimates.advantages, batch.weight))

    def _step(self, rows: Tensor, real: Tensor) -> Tensor:
        """Takes one gradient step on a minibatch, and returns the KL divergence from the policy that acted."""
        batch, estimates = self.minibatches.take(rows, real)
        advantages = estimates.advantages
        if self.keys.advantage_scope == "minibatch":
            advantages = self.scale_advantages(advantages, batch.weight)
        with training(*self.nets):
            outputs = self.read(batch)
            log_ratio = (outputs.log_prob - batch.log_prob).clamp(max=20)
            values = outputs.values
        ratio = log_ratio.exp()
        gains = self.step_objective(ratio, advantages)
        loss = self.actor_loss(gains, outputs.policy, batch) + self.critic_loss(values, estimates, batch)
        with torch.no_grad():
            kl = weighted_mean(ratio - 1 - log_ratio, batch.weight)  # unbiased, and never negative
            clip_fraction = weighted_mean(((ratio - 1).abs() > self.dials.clip_eps).float(), batch.weight)
        grad_norm = descend(loss, *self.optimizers)
        self.meter.record(loss=loss, kl=kl, clip_fraction=clip_fraction, grad_norm=grad_norm)
        return kl

    def step_objective(self, ratio: Tensor, advantages: Tensor) -> Tensor:
        """Returns what the policy climbs at each step, from its ratio to the policy that acted and the advantage."""
        return clipped_surrogate(ratio, advantages, self.dials.clip_eps)

    def value_errors(self, values: Tensor, estimates: Estimates) -> Tensor:
        if not self.keys.clip_vloss:
            return super().value_errors(values, estimates)
        targets = self.squash(estimates.targets)

        def loss(values: Tensor) -> Tensor:
            return self.setup.critic_net.keys.loss_spec(self.squash(values), targets)

        return clipped_value_loss(values, estimates.values, self.dials.clip_eps, loss)

    def squash(self, values: Tensor) -> Tensor:
        return symlog(values) if self.keys.symlog else values

    def work(self, batch_frames: int | None) -> Round:
        return self.minibatches.work(self.keys.training_epoch)
