"""Trust region policy optimisation (Schulman et al. 2015)."""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from slm_lab.algorithm.base import Algorithm, Round, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.advantages import Estimates
from slm_lab.algorithm.parts.minibatches import Minibatches, take_steps
from slm_lab.algorithm.policy_gradient.actor_critic import ActorCritic
from slm_lab.algorithm.policy_gradient.keys import EpochKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Repeats
from slm_lab.net.layers import training
from slm_lab.net.optimizer import descend, flatten


class TRPOKeys(EpochKeys, frozen=True):
    max_kl: PositiveFloat = Field(0.01, description="The most that a step may change the policy, as mean KL.")
    cg_iterations: Repeats = Field(10, description="Conjugate-gradient iterations.")
    cg_damping: NonNegativeFloat = Field(0.01, description="Added to the diagonal of the Fisher matrix.")
    max_backtracks: NonNegativeInt = Field(10, le=10_000, description="Halvings that the line search tries.")

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        defaults = super().defaults(given, algorithm)
        longer = {"time_horizon": 2 * defaults["algorithm"]["time_horizon"]}
        return merged(defaults, algorithm=longer, net={"shared": False})

    def notices(self, algorithm: Algorithm) -> list[str]:
        actor, critic = algorithm.setup.net.keys, algorithm.setup.critic_net.keys
        return super().notices(algorithm) + [
            f"agent.net.{key} has no effect on TRPO's actor, whose steps max_kl sets, and its critic has its own"
            for key in ("optim_spec", "lr_scheduler_spec", "clip_grad_val")
            if getattr(actor, key) not in (getattr(critic, key), type(actor).model_fields[key].default)
        ]


def surrogate(log_ratio: Tensor, advantages: Tensor, weight: Tensor) -> Tensor:
    """Schulman et al. 2015, eq. 14, with advantages in the place of action values. All [T, B]."""
    return weighted_mean(log_ratio.exp() * advantages, weight)


def conjugate_gradient(multiply: Callable[[Tensor], Tensor], wanted: Tensor, iterations: int) -> Tensor:
    """Solve multiply(x) = wanted, for a positive definite product, starting from zero (their appendix C)."""
    x, residual, direction = torch.zeros_like(wanted), wanted, wanted
    size = start = residual.dot(residual)
    for _ in range(iterations):
        if size <= 1e-12 * start:
            break
        product = multiply(direction)
        if not (curvature := direction.dot(product)) > 0:
            break
        x, residual = x + size / curvature * direction, residual - size / curvature * product
        size, previous = residual.dot(residual), size
        direction = residual + size / previous * direction
    return x


class TRPO(ActorCritic):
    """A natural-gradient step within a KL limit, then a minibatch fit of a separate critic."""

    Keys = TRPOKeys
    keys: TRPOKeys
    memories = ("OnPolicyBatchReplay",)
    metrics = (*ActorCritic.metrics, "kl", "step_size", "step_accepted")
    shares_weights = False
    usual_lam = 0.95

    def __init__(self, keys: TRPOKeys, setup: Setup) -> None:
        if setup.net.keys.shared:
            raise SpecError(
                "agent.net.shared", "fitting a shared critic would move TRPO's policy past max_kl. Set false."
            )
        super().__init__(keys, setup)
        self.store = Minibatches[Estimates](self, keys.minibatch_size, next_obs=False)
        self.gradient, self.fisher_product = setup.compiler(self._gradient), setup.compiler(self._fisher_product)
        self.measure, self.fit_critic = setup.compiler(self._measure), setup.compiler(self._fit_critic)

    def train_on(self, batch: Batch[Tensor]) -> None:
        estimates = self.prepare(batch)
        self.step_policy(batch, self.scale_advantages(estimates.advantages, batch.weight))
        self.gradient_steps += 1
        self.store.keep(batch, estimates)
        for _ in range(self.keys.training_epoch):
            self.gradient_steps += take_steps(self.fit_critic, self.store.shuffled())[0]

    def step_policy(self, batch: Batch[Tensor], advantages: Tensor) -> None:
        gradient, old_outputs = self.gradient(batch, advantages)
        direction = conjugate_gradient(lambda v: self.fisher_product(batch, v), gradient, self.keys.cg_iterations)
        step = direction * (2 * self.keys.max_kl / (direction.dot(self.fisher_product(batch, direction)) + 1e-8)).sqrt()
        weights, before = self.optimizer_of("actor").weights, self.measure(batch, advantages, old_outputs)[0]
        start, accepted, kl = weights.clone(), 0.0, torch.zeros_like(before)
        for fraction in (0.5**i for i in range(self.keys.max_backtracks + 1) if gradient.any()):
            weights.copy_(start + fraction * step)
            objective, change = self.measure(batch, advantages, old_outputs)
            if objective.isfinite() and objective >= before and change <= self.keys.max_kl:
                accepted, kl = fraction, change
                break
        else:
            weights.copy_(start)
        self.meter.record(kl=kl, step_size=kl.new_tensor(accepted), step_accepted=kl.new_tensor(float(accepted > 0)))

    def _outputs(self, batch: Batch[Tensor]) -> Tensor:
        return self.actor(self.actor.read_rollout(batch).now)

    def _objective(self, outputs: Tensor, batch: Batch[Tensor], advantages: Tensor) -> tuple[Tensor, ...]:
        """The surrogate with its entropy bonus, the surrogate alone, and the entropy."""
        policy = self.policy_heads[0].distribution(outputs, batch.mask)
        improvement = surrogate(policy.log_prob(batch.action) - batch.log_prob, advantages, batch.weight)
        entropy = weighted_mean(policy.entropy(), batch.weight)
        return self.dials.policy_loss_coef * improvement + self.entropy_weight() * entropy, improvement, entropy

    def _kl(self, old_outputs: Tensor, outputs: Tensor, batch: Batch[Tensor]) -> Tensor:
        old, new = (self.policy_heads[0].distribution(x, batch.mask) for x in (old_outputs, outputs))
        return weighted_mean(old.kl(new), batch.weight)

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
        batch, estimates = self.store.take(rows, real)
        with training(self.critic):
            loss = self.critic_loss(self.assess(batch).values, estimates, batch)
        descend(loss, self.optimizer_of("critic"))
        self.meter.record(loss=loss)

    def settings(self) -> dict[str, float]:
        """The learning rate is the critic's, since the actor has none."""
        return super().settings() | {"lr": self.optimizer_of("critic").dials.get("lr")}

    def work(self, batch_frames: int | None) -> Round:
        _, count, windows = self.store.split()
        return Round(1 + self.keys.training_epoch * count, windows * self.window)
