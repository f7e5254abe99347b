"""Trust region policy optimisation (Schulman et al. 2015)."""

from collections.abc import Callable
from typing import Any, cast

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from slm_lab.algorithm.base import Round, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.advantages import Estimates
from slm_lab.algorithm.parts.minibatches import Minibatches
from slm_lab.algorithm.policy_gradient.actor_critic import ActorCritic
from slm_lab.algorithm.policy_gradient.keys import EpochKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Repeats, changed
from slm_lab.net import Distribution, PolicyHead, descend, flatten, training

_OPTIMIZER_KEYS = ("optim_spec", "lr_scheduler_spec", "clip_grad_val")  # which only the critic reads


class TRPOKeys(EpochKeys, frozen=True):
    max_kl: PositiveFloat = Field(
        0.01, description="The size of the trust region: the largest mean KL divergence that one policy step can cause."
    )
    cg_iterations: Repeats = Field(10, description="The number of conjugate gradient iterations.")
    cg_damping: NonNegativeFloat = Field(
        0.01, description="The damping that is added to the diagonal of the Fisher matrix."
    )
    max_backtracks: NonNegativeInt = Field(
        10, le=10_000, description="The maximum number of times that the line search halves the step."
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        defaults = merged(super().defaults(context), net={"shared": False})
        actor = {key: value for key, value in defaults["net"].items() if key not in _OPTIMIZER_KEYS}
        critic = {key: value for key, value in defaults["net"].items() if key in _OPTIMIZER_KEYS}
        return merged({**defaults, "net": actor}, critic_net=critic)

    def search_space(self) -> dict[str, list[Any]]:
        return super().search_space() | {"agent.algorithm.max_kl__loguniform": [0.003, 0.05]}

    def notices(self, setup: Setup) -> list[str]:
        actor = setup.net.keys
        return super().notices(setup) + [
            f"agent.net.{key} has no effect: max_kl sets the step size of TRPO's actor, and the critic has a separate "
            "value for this key"
            for key in _OPTIMIZER_KEYS
            if changed(actor, key) and getattr(actor, key) != getattr(setup.critic_net.keys, key)
        ]


def surrogate(log_ratio: Tensor, advantages: Tensor, weight: Tensor) -> Tensor:
    """Returns the objective of Schulman et al. 2015, eq. 14, with advantages [T, B] in the place of action values."""
    return weighted_mean(log_ratio.exp() * advantages, weight)


def conjugate_gradient(multiply: Callable[[Tensor], Tensor], wanted: Tensor, iterations: int) -> Tensor:
    """Solves multiply(x) = wanted, for a positive definite product, starting from zero (their appendix C)."""
    x = torch.zeros_like(wanted)
    residual = direction = wanted
    size = first_size = residual.dot(residual)
    for _ in range(iterations):
        if size <= 1e-12 * first_size:
            break
        product = multiply(direction)
        curvature = direction.dot(product)
        if not curvature > 0:
            break
        x = x + size / curvature * direction
        residual = residual - size / curvature * product
        previous_size = size
        size = residual.dot(residual)
        direction = residual + size / previous_size * direction
    return x


class TRPO(ActorCritic):
    """Trust region policy optimisation: a natural gradient step within a KL limit, and a separate critic."""

    Keys = TRPOKeys
    keys: TRPOKeys
    memories = ("OnPolicyBatchReplay",)
    metrics = (*ActorCritic.metrics, "kl", "step_size", "step_accepted")
    shares_weights = False
    compilable = True

    def __init__(self, keys: TRPOKeys, setup: Setup) -> None:
        if setup.net.keys.shared:
            cause = "fitting a shared critic would move TRPO's policy past max_kl. Set it to false."
            raise SpecError("agent.net.shared", cause)
        super().__init__(keys, setup)
        self.minibatches = Minibatches[Estimates](self, keys.minibatch_size)
        self.gradient = setup.compiler(self._gradient)
        self.fisher_product = setup.compiler(self._fisher_product)
        self.measure = setup.compiler(self._measure)
        self.fit_critic = setup.compiler(self._fit_critic)

    def train_on(self, batch: Batch[Tensor]) -> None:
        estimates = self.prepare(batch)
        self.step_policy(batch, self.scale_advantages(estimates.advantages, batch.weight))
        self.gradient_steps += 1
        self.minibatches.keep(batch, estimates)
        for _ in range(self.keys.training_epoch):
            steps, _ = self.minibatches.run_epoch(self.fit_critic)
            self.gradient_steps += steps

    def step_policy(self, batch: Batch[Tensor], advantages: Tensor) -> None:
        """Takes a natural gradient step, halved until it improves the objective within `max_kl`, or no step."""
        gradient, old_outputs = self.gradient(batch, advantages)
        direction = conjugate_gradient(lambda v: self.fisher_product(batch, v), gradient, self.keys.cg_iterations)
        curvature = direction.dot(self.fisher_product(batch, direction))
        full_step = direction * (2 * self.keys.max_kl / (curvature + 1e-8)).sqrt()
        weights = self.optimizer_of("actor").weights
        start = weights.clone()
        old_objective, _ = self.measure(batch, advantages, old_outputs)
        for halvings in range(self.keys.max_backtracks + 1 if gradient.any() else 0):
            fraction = 0.5**halvings
            weights.copy_(start + fraction * full_step)
            objective, kl = self.measure(batch, advantages, old_outputs)
            if objective.isfinite() and objective >= old_objective and kl <= self.keys.max_kl:
                break
        else:
            weights.copy_(start)
            fraction = 0.0
            kl = torch.zeros_like(old_objective)
        self.meter.record(kl=kl, step_size=kl.new_tensor(fraction), step_accepted=kl.new_tensor(float(fraction > 0)))

    def _outputs(self, batch: Batch[Tensor]) -> Tensor:
        return self.actor(self.actor.read_rollout(batch).now)

    def _distribution(self, outputs: Tensor, batch: Batch[Tensor]) -> Distribution:
        return cast(PolicyHead, self.actor.head).distribution(outputs, batch.mask)

    def _objective(self, outputs: Tensor, batch: Batch[Tensor], advantages: Tensor) -> tuple[Tensor, ...]:
        """Returns the surrogate with its entropy bonus, the surrogate alone, and the entropy."""
        policy = self._distribution(outputs, batch)
        improvement = surrogate(policy.log_prob(batch.action) - batch.log_prob, advantages, batch.weight)
        entropy = weighted_mean(policy.entropy(), batch.weight)
        return self.dials.policy_loss_coef * improvement + self.entropy_weight() * entropy, improvement, entropy

    def _kl(self, old_outputs: Tensor, outputs: Tensor, batch: Batch[Tensor]) -> Tensor:
        old_policy = self._distribution(old_outputs, batch)
        return weighted_mean(old_policy.kl(self._distribution(outputs, batch)), batch.weight)

    def _derivative(self, value: Tensor, create_graph: bool = False) -> Tensor:
        parameters = self.optimizer_of("actor").trained
        return flatten(torch.autograd.grad(value, parameters, create_graph=create_graph, materialize_grads=True))

    def _gradient(self, batch: Batch[Tensor], advantages: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._outputs(batch)
        objective, improvement, entropy = self._objective(outputs, batch, advantages)
        gradient = self._derivative(objective)
        self.meter.record(policy_loss=-improvement, entropy=entropy, grad_norm=gradient.square().sum().sqrt())
        return gradient, outputs.detach()

    def _fisher_product(self, batch: Batch[Tensor], vector: Tensor) -> Tensor:
        outputs = self._outputs(batch)
        slope = self._derivative(self._kl(outputs.detach(), outputs, batch), create_graph=True)
        return self._derivative((slope * vector).sum()) + self.dials.cg_damping * vector

    @torch.no_grad()
    def _measure(self, batch: Batch[Tensor], advantages: Tensor, old_outputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._outputs(batch)
        return self._objective(outputs, batch, advantages)[0], self._kl(old_outputs, outputs, batch)

    def _fit_critic(self, rows: Tensor, real: Tensor) -> None:
        batch, estimates = self.minibatches.take(rows, real)
        with training(self.critic):
            loss = self.critic_loss(self.read(batch).values, estimates, batch)
        descend(loss, self.optimizer_of("critic"))
        self.meter.record(loss=loss)

    def settings(self) -> dict[str, float]:
        return super().settings() | {"lr": self.optimizer_of("critic").dials.get("lr")}  # the actor has none

    def work(self, batch_frames: int | None) -> Round:
        critic = self.minibatches.work(self.keys.training_epoch)
        return critic._replace(steps=1 + critic.steps)
