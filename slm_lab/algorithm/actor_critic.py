"""Advantage actor-critic (Mnih et al. 2016)."""

from functools import cached_property
from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from slm_lab.algorithm.advantages import (
    Estimates,
    EstimatorKeys,
    TargetScale,
    estimate,
    estimator_defaults,
    weighted_variance,
)
from slm_lab.algorithm.base import Given, Setup
from slm_lab.algorithm.policy_gradient import PolicyGradient, PolicyKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Count
from slm_lab.net.distributions import Distribution
from slm_lab.net.heads import Branches, ValueHead
from slm_lab.net.layers import training
from slm_lab.net.net import Reading
from slm_lab.net.optimizer import descend


class CriticKeys(EstimatorKeys, PolicyKeys, frozen=True):
    val_loss_coef: NonNegativeFloat = Field(1.0, description="The weight of the critic's loss.")
    normalize_v_targets: bool = Field(False, description="Measure the critic's loss in deviations of its targets.")
    policy_lag: NonNegativeInt = Field(0, description="Act with the weights of this many rounds ago, in one process.")


class ActorCriticKeys(CriticKeys, frozen=True):
    training_frequency: Count = Field(
        512,
        description="Vector steps in a round, unless n-step returns set that; with OnPolicyReplay, episodes. "
        "Default: 512 frames (32 for A3C and IMPALA), or 32 steps if more.",
    )


class Assessment:
    """What the actor and the critic make of a batch. Each part is computed when first asked for."""

    def __init__(self, algorithm: "ActorCritic", batch: Batch[Tensor], readings: list[Reading]) -> None:
        self._algorithm, self._batch, self._readings = algorithm, batch, readings

    @cached_property
    def _actor_hidden(self) -> Tensor:
        return self._algorithm.nets[0].hidden(self._readings[0].now)

    @cached_property
    def policy(self) -> Distribution:
        return self._algorithm.policy(self._actor_hidden, self._batch.mask)

    @cached_property
    def log_prob(self) -> Tensor:
        return self.policy.log_prob(self._batch.action)

    @cached_property
    def values(self) -> Tensor:
        nets = self._algorithm.nets
        return self._algorithm.value(self._actor_hidden if len(nets) == 1 else nets[1].hidden(self._readings[1].now))

    @cached_property
    def next_values(self) -> Tensor:
        features = self._readings[-1].next
        with torch.no_grad():
            return self._algorithm.value(self._algorithm.nets[-1].hidden(features))


class ActorCritic(PolicyGradient):
    """One gradient step on each rollout, with any advantage estimator."""

    Keys: ClassVar[Any] = ActorCriticKeys
    memories: ClassVar[tuple[str, ...]] = ("OnPolicyBatchReplay", "OnPolicyReplay", "OnPolicyCrossEntropy")
    net_keys = frozenset({"log_std_init", "shared"})
    metrics: ClassVar[tuple[str, ...]] = (
        *PolicyGradient.metrics,
        "value_loss",
        "value",
        "explained_variance",
        "rho_clip_fraction",
        "policy_lag",
    )
    has_critic = True
    usual_advantage: ClassVar[str] = "gae"
    # With one step a round the critic learns slowly, and standardising turns its errors into full-sized policy steps.
    # Long rollouts of sampled returns lean on it least.
    usual_lam: ClassVar[float] = 1.0
    usual_rollout_frames: ClassVar[int] = 512

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        if getattr(setup.net.keys, "shared", False):
            self.add_net("shared", setup.net, lambda width: Branches([self.make_policy_head(width), ValueHead(width)]))
        else:
            self.add_net("actor", setup.net, self.make_policy_head)
            self.add_net("critic", setup.critic_net, ValueHead)
        self.target_scale = TargetScale().to(setup.device)

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        estimator = estimator_defaults(given.algorithm, cls.usual_advantage, cls.usual_lam)
        defaults = super().defaults(given) | {"algorithm": estimator}
        defaults["net"]["shared"] = given.spaces.obs.has_images
        if estimator["advantage"] == "monte_carlo" and "OnPolicyReplay" in cls.memories:
            defaults["memory"] = {"name": "OnPolicyReplay"}
        if given.memory == "OnPolicyReplay" or (given.memory is None and "memory" in defaults):
            defaults["algorithm"]["training_frequency"] = 1
        elif given.memory == "OnPolicyCrossEntropy":
            defaults["algorithm"]["training_frequency"] = 16
        else:
            estimator["training_frequency"] = cls._usual_rollout(given.num_envs)
        return defaults

    @classmethod
    def _usual_rollout(cls, num_envs: int) -> int:
        return max(cls.usual_rollout_frames // num_envs, 32)

    def notices(self) -> list[str]:
        keys, unread = self.keys, {}
        if keys.lam is not None and keys.advantage not in ("gae", "vtrace"):
            unread["lam"] = f"the {keys.advantage} advantage has no lambda"
        if keys.num_step_returns is not None and keys.advantage != "n_step":
            unread["num_step_returns"] = f"the advantage is {keys.advantage}"
        plain = (self.frequency, self._usual_rollout(self.setup.num_envs))
        if getattr(keys, "training_frequency", self.frequency) not in plain:
            unread["training_frequency"] = "num_step_returns sets the length of a round"
        return [f"agent.algorithm.{key} has no effect: {cause}" for key, cause in unread.items()]

    @property
    def frequency(self) -> int:
        sets_rollout = self.keys.advantage == "n_step" and not self.setup.whole_episodes
        return int(self.keys.num_step_returns if sets_rollout else self.keys.training_frequency)

    def value(self, hidden: Tensor) -> Tensor:
        head = self.nets[-1].head
        return (head[1] if isinstance(head, Branches) else head)(hidden)

    def assess(self, batch: Batch[Tensor], replayed: bool = False) -> Assessment:
        return Assessment(
            self, batch, [(net.read_replay if replayed else net.read_rollout)(batch) for net in self.nets]
        )

    def next_values_at(self, batch: Batch[Tensor], rows: Tensor) -> Tensor:
        """Next values where `rows` [T, B] is true, each read from its stored state."""
        return self.assess(batch.map(lambda field: field[rows][None])).next_values[0]

    @torch.no_grad()
    def estimate(self, batch: Batch[Tensor], values: Tensor, next_values: Tensor, log_prob: Tensor) -> Estimates:
        """Advantages and targets from the present critic and policy. What the batch stores is never changed."""
        estimates = estimate(self.keys, self.dials, batch, values, next_values, log_prob - batch.log_prob)
        if self.keys.advantage == "vtrace":
            clipped = (log_prob - batch.log_prob).exp() > self.dials.rho_bar * (1 + 1e-4)  # beyond rounding
            self.meter.record(rho_clip_fraction=weighted_mean(clipped.float(), batch.weight))
        if self.keys.normalize_v_targets:
            self.target_scale.absorb(self.squash(estimates.targets), batch.weight)
        missed, spread = (weighted_variance(x, batch.weight) for x in (estimates.targets - values, estimates.targets))
        explained = (1 - missed / (spread + 1e-8)).clamp_min(-1)
        self.meter.record(value=weighted_mean(values, batch.weight), explained_variance=explained)
        return estimates

    def squash(self, values: Tensor) -> Tensor:
        """Values on the scale that the critic's loss is measured on."""
        return values

    def value_errors(self, values: Tensor, estimates: Estimates) -> Tensor:
        scale = self.target_scale if self.keys.normalize_v_targets else lambda x: x
        return self.setup.critic_net.keys.loss_spec(scale(self.squash(values)), scale(self.squash(estimates.targets)))

    def critic_loss(self, values: Tensor, estimates: Estimates, batch: Batch[Tensor]) -> Tensor:
        value_loss = weighted_mean(self.value_errors(values, estimates), batch.weight)
        self.meter.record(value_loss=value_loss)
        return self.dials.val_loss_coef * value_loss

    def loss(self, batch: Batch[Tensor]) -> Tensor:
        seen = self.assess(batch)
        estimates = self.estimate(batch, seen.values, seen.next_values, seen.log_prob)
        gains = seen.log_prob * self.scale_advantages(estimates.advantages, batch.weight)
        return self.actor_loss(gains, seen.policy, batch) + self.critic_loss(seen.values, estimates, batch)

    def _update(self, batch: Batch[Tensor]) -> None:
        with training(*self.nets):
            loss = self.loss(batch)
        self.meter.record(loss=loss, grad_norm=descend(loss, *self.optimizers))
