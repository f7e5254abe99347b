"""Soft actor-critic (Haarnoja et al. 2018; for discrete actions, Christodoulou 2019)."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Generator, Tensor, nn

from slm_lab.algorithm.constraints.off_policy import ReplayConstraint
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged, without_effect
from slm_lab.algorithm.parts.channels import weighed
from slm_lab.algorithm.parts.critics import Critics, TwinCriticKeys, Values, least_of, mean_of
from slm_lab.algorithm.setup import Setup
from slm_lab.algorithm.twin_critic.base import OffPolicyActorCritic
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, Keys, Whole, changed
from slm_lab.lib.math_util import linear_decay, symlog
from slm_lab.net import TARGET_KEYS, Categorical, Normal, PolicyHead, descend, training

_SCALED_ALPHA = 0.01  # the default first temperatures
_RAW_ALPHA = 1.0


class EntropyAnneal(Keys, frozen=True):
    start_ratio: float = Field(
        description="The initial target entropy. It is a multiple of ln(number of actions) for discrete actions, or "
        "of minus the action dimension for continuous actions."
    )
    end_ratio: float = Field(description="The final target entropy, in the same unit.")
    frames: Count = Field(
        description="The number of frames over which the target moves from `start_ratio` to `end_ratio`."
    )


ActorValue = Annotated[
    Literal["min", "mean"],
    Field(description="Whether the actor maximises the minimum or the mean of the critics' values."),
]


class SACKeys(TwinCriticKeys, frozen=True):
    explore_var_spec: None = Field(
        None, description="Must be null, because the agent explores by sampling from its policy."
    )
    target_entropy: float | Literal["auto"] = Field(
        "auto",
        description="The entropy that the temperature is tuned to reach. `auto` is minus the action dimension for "
        "continuous actions, or 0.6 ln(number of actions) for discrete actions.",
    )
    entropy_anneal: EntropyAnneal | None = Field(
        None, description="A target entropy that changes linearly during training. It replaces `target_entropy`."
    )
    alpha_lr: PositiveFloat | None = Field(
        None,
        description="The learning rate of the temperature. Null uses the actor's learning rate. Default: 0.0004 if "
        "rewards are scaled, except in SimbaV2.",
    )
    alpha_init: PositiveFloat = Field(
        _SCALED_ALPHA,
        description="The initial temperature (the entropy coefficient). Default: 1 if rewards are not scaled.",
    )
    log_alpha_min: float = Field(-20.0, description="The lower bound on the logarithm of the temperature.")
    log_alpha_max: float = Field(2.0, description="The upper bound on the logarithm of the temperature.")
    fixed_alpha: NonNegativeFloat | None = Field(
        None,
        description="Use this temperature instead of learning one. A value above 0 turns reward scaling off, except "
        "in SimbaV2.",
    )
    alpha_anneal_frames: Whole = Field(
        0, description="The number of frames over which `fixed_alpha` falls to 0. With 0 it stays constant."
    )
    entropy_penalty_coef: NonNegativeFloat = Field(
        0.0,
        description="The coefficient of a penalty on the difference between the policy's entropy and its running mean.",
    )
    symlog: bool = Field(False, description="Compute the critics' loss on the symlog of the values and targets.")
    spectral_norm: bool = Field(
        False, description="Apply spectral normalisation to the last hidden layer of each critic."
    )
    actor_value: ActorValue = "min"

    ensemble: ClassVar[bool] = False  # even of two critics

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.log_alpha_min > self.log_alpha_max:
            raise SpecError("log_alpha_max", f"must be at least log_alpha_min, which is {self.log_alpha_min}")
        is_default = self.alpha_init in (_SCALED_ALPHA, _RAW_ALPHA)  # which starts at the nearer bound instead
        if not (is_default or self.log_alpha_min <= math.log(self.alpha_init) <= self.log_alpha_max):
            bounds = f"log_alpha_min and log_alpha_max, {self.log_alpha_min:g} to {self.log_alpha_max:g}"
            raise SpecError("alpha_init", f"has the logarithm {math.log(self.alpha_init):g}, outside {bounds}")
        if self.alpha_anneal_frames and self.fixed_alpha is None:
            raise SpecError("alpha_anneal_frames", "lowers fixed_alpha, which is not set. Set it, or remove this key.")
        if self.entropy_anneal and self.target_entropy != "auto":
            raise SpecError("entropy_anneal", "cannot be used together with target_entropy. Give only one of them.")
        if self.action_pdtype not in ("default", "Normal", "MultivariateNormal", "Categorical", "GumbelSoftmax"):
            cause = f"the policy is a squashed Normal or a Categorical, not {self.action_pdtype}"
            raise SpecError("action_pdtype", cause)
        return self

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        keys = {"alpha_init": _RAW_ALPHA}
        if context.scales_rewards:  # a temperature that falls quickly leaves too little variety in the replay
            keys = {} if "fixed_alpha" in context.algorithm else {"alpha_lr": 4e-4}
        return merged(super().defaults(context), algorithm=keys)

    @classmethod
    def in_reward_units(cls, block: Mapping[str, Any]) -> bool:
        return bool(block.get("fixed_alpha")) or "log_alpha_min" in block or "log_alpha_max" in block

    def notices(self, setup: Setup) -> list[str]:
        learning = ("target_entropy", "entropy_anneal", "alpha_lr", "log_alpha_min", "log_alpha_max")
        unread = {key: "fixed_alpha is set" for key in learning if changed(self, key) and self.fixed_alpha is not None}
        return super().notices(setup) + without_effect(unread)


class ModernKeys(SACKeys, frozen=True):
    """The keys of the variants of SAC whose critics are always an ensemble, such as REDQ and TQC."""

    ensemble = True


class DistributionalKeys(ModernKeys, frozen=True):
    """The keys of SAC with distributional critics, which have their own losses and all take part in a target."""

    symlog: Literal[False] = Field(
        False, description="Must be false, because distributional critics have their own loss."
    )
    num_target_critics: int = Field(
        2, ge=2, le=2, description="Cannot be changed, because the target uses all critics."
    )


def temperature_gradient(entropy: Tensor, target_entropy: Tensor, weight: Tensor) -> Tensor:
    """Returns the mean excess of entropy: Haarnoja et al. 2018, eq. 18, with log alpha in the place of alpha."""
    return weighted_mean(entropy.detach() - target_entropy, weight)


class Draw(NamedTuple):
    """The actor's sampled actions for a batch, and their entropy, [T, B, ...]."""

    actions: Tensor  # squashed, or the probabilities of discrete ones
    entropy: Tensor


class Temperature(nn.Module):
    def __init__(self, log_alpha: float) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.tensor(log_alpha))
        self.mean_entropy = nn.Buffer(torch.zeros(()))
        self.updates = nn.Buffer(torch.zeros(()))

    def drift(self, entropy: Tensor) -> Tensor:
        """Returns the distance of `entropy` from its running mean, which it then joins."""
        self.mean_entropy.lerp_(entropy.detach(), (1 / self.updates.add_(1)).clamp_min(0.01))
        return entropy - self.mean_entropy


class SoftActorCritic(OffPolicyActorCritic):
    """Soft actor-critic: maximises return plus entropy, with a learned temperature."""

    Keys = SACKeys
    keys: SACKeys
    actions: ClassVar[tuple[str, ...]] = ("discrete", "continuous")
    net_keys = TARGET_KEYS | {"log_std_init"}
    metrics = (*OffPolicyActorCritic.metrics, "entropy", "alpha")
    more_dials = OffPolicyActorCritic.more_dials | {"entropy_ratio": 0.0, "fixed_alpha": 0.0}
    entropy_share: ClassVar[float] = 1.0  # of minus a continuous action's dimensions, in the `auto` target
    compilable = True
    constraint = ReplayConstraint

    def __init__(self, keys: SACKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.discrete = setup.spaces.action.kind == "discrete"
        if self.discrete and setup.net.keys.log_std_init is not None:
            raise SpecError("agent.net.log_std_init", "discrete actions have no standard deviation. Remove this key.")
        self.add_net("actor", setup.net, self.actor_head)
        self.critics = self.make_critics()
        self._add_temperature()
        self.add_channels()
        self.follow_schedules(0)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        policy = self.actor.policy(features, mask)
        actions = policy.mode() if generator is None else self.noise.sample(policy, generator)
        if not self.discrete:
            actions = actions.tanh()
        if generator is not None:
            actions = self.random_until_started(actions, mask, generator)
        return actions, features.new_zeros(len(features))

    def action_probabilities(self, features: Tensor, mask: Tensor) -> Tensor:
        chances = self.actor.policy(features, mask).probabilities()
        return chances if self.dials.get("started") else Categorical(torch.zeros_like(chances), mask).probabilities()

    def update_critics(self, batch: Batch[Tensor]) -> Tensor:
        with torch.no_grad():
            draw = self.draw(self.actor.read_replay(batch).next, batch.next_mask)
        for channel in self.reward_channels:
            channel.update(batch, draw.actions)
        now, next_q = self.now_and_next(batch, draw.actions)
        return self.fit(batch, now, next_q, draw)

    def update_actor(self, batch: Batch[Tensor]) -> None:
        with training(self.actor):
            draw = self.draw(self.actor.read_replay(batch).now, batch.mask)
        q = self.expected(self.critics.for_actor(batch, draw.actions))
        values = self.soft_value(q, draw, mean_of if self.keys.actor_value == "mean" else least_of)
        for channel in self.reward_channels:
            values = values + channel.values(batch, draw.actions)
        loss = self.actor_loss(batch, draw.actions, weighed(values, self.reward_channels))
        real = batch.weight.sign()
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

    def soft_value(self, q: Values, draw: Draw, combine: Callable[[Values], Tensor]) -> Tensor:
        """Returns the value of a draw with its entropy (Haarnoja et al. 2018, eq. 3; Christodoulou 2019, eq. 10)."""
        if self.discrete:  # on the critics' mean: the least of each action's values is far too low
            return (draw.actions * mean_of(q)).sum(-1) + self.alpha * draw.entropy
        return combine(q) + self.alpha * draw.entropy

    # What a variant changes

    def actor_head(self, width: int) -> nn.Module:
        return PolicyHead(self.setup.net.keys, width, self.setup.spaces.action, self.keys.action_pdtype)

    def make_critics(self) -> Critics:
        return Critics(self, self.targets, self.keys.ensemble)

    def now_and_next(self, batch: Batch[Tensor], next_actions: Tensor) -> tuple[Values, Values]:
        return self.critics.now(batch), self.critics.next(batch, next_actions)

    def fit(self, batch: Batch[Tensor], now: Values, next_q: Values, draw: Draw) -> Tensor:
        """Steps the critics, from their outputs now and the targets' at the next draw. Returns each row's error."""
        targets = self.backup(batch, self.soft_value(next_q, draw, self.critics.lowest))
        return self.critics.fit(batch, now, targets, symlog if self.keys.symlog else lambda values: values)

    # The temperature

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
        keys = self.keys
        ratio = 0.6 if self.discrete else self.entropy_share
        anneal = keys.entropy_anneal
        if anneal:
            ratio = linear_decay(anneal.start_ratio, anneal.end_ratio, 0, anneal.frames, frame)
        self.dials.set("entropy_ratio", ratio)
        if keys.fixed_alpha and keys.alpha_anneal_frames:
            self.dials.set("fixed_alpha", linear_decay(keys.fixed_alpha, 0, 0, keys.alpha_anneal_frames, frame))

    def _add_temperature(self) -> None:
        """Adds a temperature that learns with the actor's optimiser, without its clipping, decay or schedule."""
        keys = self.keys
        net = self.setup.net.keys
        log_alpha = min(max(math.log(keys.alpha_init), keys.log_alpha_min), keys.log_alpha_max)
        optim = net.optim_spec.model_copy(update={"lr": keys.alpha_lr or net.optim_spec.lr, "weight_decay": 0.0})
        plain = {"optim_spec": optim, "clip_grad_val": None, "lr_scheduler_spec": None}
        self.add_optimizer("temperature", Temperature(log_alpha), net.model_copy(update=plain))

    def adapt_net(self, name: str, net: nn.Module) -> None:
        super().adapt_net(name, net)
        if self.keys.spectral_norm and name != "actor":
            hidden = [layer for layer in net.get_submodule("body").modules() if isinstance(layer, nn.Linear)]
            if not hidden:
                raise SpecError("agent.algorithm.spectral_norm", "the critics have no hidden layer to normalise")
            nn.utils.parametrizations.spectral_norm(hidden[-1])
