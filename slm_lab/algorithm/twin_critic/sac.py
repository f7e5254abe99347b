"""Soft actor-critic (Haarnoja et al. 2018; for discrete actions, Christodoulou 2019)."""

import math
from typing import Literal, NamedTuple, Self, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Algorithm, Round, Setup
from slm_lab.algorithm.keys import without_effect
from slm_lab.algorithm.parts.critics import TwinCriticKeys, TwinCritics, random_until_started
from slm_lab.algorithm.parts.replay import REPLAYS, TargetNets, n_step_discount
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, Fraction, Keys, Whole, changed
from slm_lab.lib.math_util import linear_decay, symlog
from slm_lab.lib.math_util.targets import td_target
from slm_lab.memory import Memory
from slm_lab.net.distributions import Categorical, Normal
from slm_lab.net.heads import PolicyHead
from slm_lab.net.keys import TARGET_KEYS
from slm_lab.net.layers import training
from slm_lab.net.net import Net
from slm_lab.net.optimizer import descend


class EntropyAnneal(Keys, frozen=True):
    start_ratio: float = Field(description="The first target, as a share of ln(actions), or of -dimensions.")
    end_ratio: float = Field(description="The last.")
    frames: Count = Field(description="Frames from the one to the other.")


class SACKeys(TwinCriticKeys, frozen=True):
    gamma: Fraction = Field(0.98, description="The discount. Higher ones learn slowly without Polyak targets.")
    explore_var_spec: None = Field(None, description="Must be null: the policy explores by sampling from itself.")
    target_entropy: float | Literal["auto"] = Field(
        "auto", description="What the temperature steers toward. `auto` is -dimensions, or 0.6 ln(actions)."
    )
    entropy_anneal: EntropyAnneal | None = Field(None, description="A target that moves, in place of that.")
    alpha_lr: PositiveFloat | None = Field(None, description="The temperature's learning rate, if not the actor's.")
    log_alpha_min: float = Field(-5.0, description="The lowest log temperature. It starts at 0.")
    log_alpha_max: float = Field(2.0, description="The highest.")
    fixed_alpha: NonNegativeFloat | None = Field(None, description="A temperature that is set, not learned.")
    alpha_anneal_frames: Whole = Field(0, description="If not 0, frames over which `fixed_alpha` falls to 0.")
    entropy_penalty_coef: NonNegativeFloat = Field(0.0, description="Penalises entropy's drift from its running mean.")
    symlog: bool = Field(False, description="Measure the critics' loss on the symlog of values.")
    spectral_norm: bool = Field(False, description="Spectral normalisation of each critic's last hidden layer.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.log_alpha_min > self.log_alpha_max:
            raise SpecError("log_alpha_max", f"must be at least log_alpha_min, which is {self.log_alpha_min}")
        if self.alpha_anneal_frames and self.fixed_alpha is None:
            raise SpecError("alpha_anneal_frames", "lowers fixed_alpha, which is not set. Set it, or remove this key.")
        if self.entropy_anneal and self.target_entropy != "auto":
            raise SpecError("entropy_anneal", "takes the place of target_entropy. Give only one of them.")
        if self.action_pdtype not in ("default", "Normal", "MultivariateNormal", "Categorical", "GumbelSoftmax"):
            raise SpecError(
                "action_pdtype", f"the policy is a squashed Normal or a Categorical, not {self.action_pdtype}"
            )
        return self

    def notices(self, algorithm: Algorithm) -> list[str]:
        learning = ("target_entropy", "entropy_anneal", "alpha_lr", "log_alpha_min", "log_alpha_max")
        unread = {key: "fixed_alpha is set" for key in learning if changed(self, key) and self.fixed_alpha is not None}
        return super().notices(algorithm) + without_effect(unread)


def soft_value(q1: Tensor, q2: Tensor, entropy: Tensor, alpha: Tensor) -> Tensor:
    """Haarnoja et al. 2018, eq. 3, from one drawn action, whose -log probability is `entropy`. All [T, B]."""
    return torch.minimum(q1, q2) + alpha * entropy


def discrete_soft_value(q1: Tensor, q2: Tensor, probs: Tensor, entropy: Tensor, alpha: Tensor) -> Tensor:
    """Christodoulou 2019, eq. 10, over [T, B, A]. It takes the critics' mean, since the lower is far too low."""
    return (probs * (q1 + q2)).sum(-1) / 2 + alpha * entropy


def temperature_gradient(entropy: Tensor, target_entropy: Tensor, weight: Tensor) -> Tensor:
    """Haarnoja et al. 2018, eq. 18, with log alpha in the place of alpha: the mean excess of entropy."""
    return weighted_mean(entropy.detach() - target_entropy, weight)


class Draw(NamedTuple):
    """What the actor would do, [T, B, ...]."""

    actions: Tensor  # squashed, or the probabilities of discrete ones
    entropy: Tensor


class Temperature(nn.Module):
    mean_entropy: Tensor
    updates: Tensor

    def __init__(self, log_alpha: float) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.tensor(log_alpha))
        self.register_buffer("mean_entropy", torch.zeros(()))
        self.register_buffer("updates", torch.zeros(()))

    def drift(self, entropy: Tensor) -> Tensor:
        """The distance of `entropy` from its running mean, which it then joins."""
        self.mean_entropy.lerp_(entropy.detach(), (1 / self.updates.add_(1)).clamp_min(0.01))
        return entropy - self.mean_entropy


class SoftActorCritic(Algorithm):
    """Maximises return plus entropy, with a learned temperature."""

    Keys = SACKeys
    keys: SACKeys
    actor: Net
    actions = ("discrete", "continuous")
    memories = REPLAYS
    net_keys = TARGET_KEYS | {"log_std_init"}
    metrics = ("loss", "policy_loss", "q_value", "td_error", "grad_norm", "entropy", "alpha")
    has_critic = has_target_nets = True
    more_dials = {"started": 0.0, "entropy_ratio": 0.0, "fixed_alpha": 0.0}

    def __init__(self, keys: SACKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        net, space = setup.net.keys, setup.spaces.action
        self.discrete = space.kind == "discrete"
        if self.discrete and net.log_std_init is not None:
            raise SpecError("agent.net.log_std_init", "discrete actions have no deviation. Remove this key.")
        self.targets = TargetNets(setup)
        self.add_net("actor", setup.net, lambda width: PolicyHead(net, width, space, keys.action_pdtype))
        self.critics = TwinCritics(self, self.targets if self.has_target_nets else None)
        self._add_temperature()
        self.critic_step, self.actor_step = setup.compiler(self._critic_step), setup.compiler(self._actor_step)
        self.follow_schedules(0)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        policy = self.actor.policy(features, mask)
        actions = policy.mode() if generator is None else policy.sample(generator)
        if not self.discrete:
            actions = actions.tanh()
        if generator is not None:
            actions = random_until_started(self, actions, mask, generator)
        return actions, features.new_zeros(len(features))

    def learn(self, memory: Memory) -> None:
        if self.frame <= self.keys.training_start_step:
            return
        for _ in range(self.keys.training_iter):
            batch = memory.sample(self.frame)
            memory.feedback(self.critic_step(batch))
            self.gradient_steps += 1
            if actor_due := self.gradient_steps % self.keys.policy_delay == 0:
                self.actor_step(batch)
            self.targets.follow_step(self.last_round, self.frame, actor_due)

    def _critic_step(self, batch: Batch[Tensor]) -> Tensor:
        with torch.no_grad():
            draw = self.draw(self.actor.read_replay(batch).next, batch.next_mask)
        now, following = self.now_and_next(batch, draw.actions)
        discount = n_step_discount(self.dials.gamma, batch, self.keys.num_step_returns)
        targets = td_target(batch.reward, self.value(following, draw), batch.terminated, discount)
        return self.critics.fit(batch, now, targets, symlog if self.keys.symlog else lambda values: values)

    def _actor_step(self, batch: Batch[Tensor]) -> None:
        with training(self.actor):
            draw = self.draw(self.actor.read_replay(batch).now, batch.mask)
        values = self.value(self.critics.for_actor(batch, draw.actions, self.critics.nets), draw)
        loss, real = -weighted_mean(values, batch.weight), batch.weight.sign()
        entropy = weighted_mean(draw.entropy, real)
        self.meter.record(policy_loss=loss, entropy=entropy, alpha=self.alpha)
        if self.keys.entropy_penalty_coef:
            loss = loss + 0.5 * self.dials.entropy_penalty_coef * self.temperature.drift(entropy).square()
        descend(loss, self.optimizer_of("actor"))
        if self.keys.fixed_alpha is None:
            optimizer = self.optimizer_of("temperature")
            optimizer.apply_gradient(temperature_gradient(draw.entropy, self.target_entropy(batch.mask), real)[None])
            optimizer.master.clamp_(self.dials.log_alpha_min, self.dials.log_alpha_max)
            optimizer.weights.copy_(optimizer.master)

    def draw(self, features: Tensor, mask: Tensor) -> Draw:
        policy = self.actor.policy(features, mask)
        if isinstance(policy, Categorical):
            return Draw(policy.log_probs.exp(), policy.entropy())
        actions, log_prob = cast(Normal, policy).draw_squashed(self.setup.generator)
        return Draw(actions, -log_prob)

    def now_and_next(self, batch: Batch[Tensor], next_actions: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        return self.critics.now_and_next(batch, next_actions)

    def value(self, q: list[Tensor], draw: Draw) -> Tensor:
        """The soft value of a state, from each critic's values of a draw there."""
        if self.discrete:
            return discrete_soft_value(q[0], q[1], draw.actions, draw.entropy, self.alpha)
        return soft_value(q[0], q[1], draw.entropy, self.alpha)

    @property
    def temperature(self) -> Temperature:
        return cast(Temperature, self.trained["temperature"])

    @property
    def alpha(self) -> Tensor:
        return self.temperature.log_alpha.detach().exp() if self.keys.fixed_alpha is None else self.dials.fixed_alpha

    def target_entropy(self, mask: Tensor) -> Tensor:
        space = self.setup.spaces.action
        if self.keys.target_entropy != "auto" and not self.keys.entropy_anneal:
            return self.dials.target_entropy
        if space.masked:
            return self.dials.entropy_ratio * mask.sum(-1, dtype=torch.float32).log()
        return self.dials.entropy_ratio * (math.log(space.choices[0]) if self.discrete else -space.size)

    def follow_schedules(self, frame: int) -> None:
        super().follow_schedules(frame)
        keys, ratio = self.keys, 0.6 if self.discrete else 1.0
        self.dials.set("started", frame >= keys.training_start_step)
        if anneal := keys.entropy_anneal:
            ratio = linear_decay(anneal.start_ratio, anneal.end_ratio, 0, anneal.frames, frame)
        self.dials.set("entropy_ratio", ratio)
        if keys.fixed_alpha and keys.alpha_anneal_frames:
            self.dials.set("fixed_alpha", linear_decay(keys.fixed_alpha, 0, 0, keys.alpha_anneal_frames, frame))

    def work(self, batch_frames: int | None) -> Round:
        return Round(self.keys.training_iter, batch_frames)

    def adapt_net(self, name: str, net: nn.Module) -> None:
        if self.keys.spectral_norm and name in ("q1", "q2"):
            hidden = [layer for layer in net.get_submodule("body").modules() if isinstance(layer, nn.Linear)]
            if not hidden:
                raise SpecError("agent.algorithm.spectral_norm", "the critics have no hidden layer to normalise")
            nn.utils.parametrizations.spectral_norm(hidden[-1])

    def _add_temperature(self) -> None:
        """It learns with the actor's optimiser, without its clipping, decay or schedule."""
        keys, net = self.keys, self.setup.net.keys
        temperature = Temperature(min(max(0.0, keys.log_alpha_min), keys.log_alpha_max)).to(self.setup.device)
        optim = net.optim_spec.model_copy(update={"lr": keys.alpha_lr or net.optim_spec.lr, "weight_decay": 0.0})
        plain = {"optim_spec": optim, "clip_grad_val": None, "lr_scheduler_spec": None}
        self.add_optimizer("temperature", temperature, net.model_copy(update=plain))
