"""Soft actor-critic (Haarnoja et al. 2018; for discrete actions, Christodoulou 2019), and CrossQ."""

import math
from typing import Any, ClassVar, Literal, Self, cast

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Given, Setup
from slm_lab.algorithm.twin_critics import Proposal, TwinCriticKeys, TwinCritics
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, Fraction, Keys, changed, is_on
from slm_lab.lib.math_util import linear_decay, symlog
from slm_lab.net.distributions import Categorical, Normal
from slm_lab.net.heads import PolicyHead
from slm_lab.net.layers import training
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
    alpha_anneal_frames: NonNegativeInt = Field(0, description="If not 0, frames over which `fixed_alpha` falls to 0.")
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


class SoftActorCritic(TwinCritics):
    """Maximises return plus entropy, with a learned temperature."""

    Keys = SACKeys
    actions = ("discrete", "continuous")
    net_keys: ClassVar[frozenset[str]] = TwinCritics.net_keys | {"log_std_init"}
    metrics = (*TwinCritics.metrics, "entropy", "alpha")
    more_dials = TwinCritics.more_dials | {"entropy_ratio": 0.0, "fixed_alpha": 0.0}

    def __init__(self, keys: SACKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        if self.discrete and setup.net.keys.log_std_init is not None:
            raise SpecError("agent.net.log_std_init", "discrete actions have no deviation. Remove this key.")
        temperature = Temperature(min(max(0.0, keys.log_alpha_min), keys.log_alpha_max)).to(setup.device)
        optim = setup.net.keys.optim_spec
        optim = optim.model_copy(update={"lr": keys.alpha_lr or optim.lr, "weight_decay": 0.0})
        plain = {"optim_spec": optim, "clip_grad_val": None, "lr_scheduler_spec": None}
        self.add_optimizer("temperature", temperature, setup.net.keys.model_copy(update=plain))
        self.follow_schedules(0)

    def notices(self) -> list[str]:
        learning = ("target_entropy", "entropy_anneal", "alpha_lr", "log_alpha_min", "log_alpha_max")
        unread = [name for name in learning if changed(self.keys, name) and self.keys.fixed_alpha is not None]
        return super().notices() + [f"agent.algorithm.{name} has no effect: fixed_alpha is set" for name in unread]

    def adapt_net(self, name: str, net: nn.Module) -> None:
        if self.keys.spectral_norm and name != "actor":
            hidden = [layer for layer in net.get_submodule("body").modules() if isinstance(layer, nn.Linear)]
            if not hidden:
                raise SpecError("agent.algorithm.spectral_norm", "the critics have no hidden layer to normalise")
            nn.utils.parametrizations.spectral_norm(hidden[-1])

    @property
    def temperature(self) -> Temperature:
        return cast(Temperature, self.trained["temperature"])

    @property
    def alpha(self) -> Tensor:
        return self.temperature.log_alpha.detach().exp() if self.keys.fixed_alpha is None else self.dials.fixed_alpha

    def follow_schedules(self, frame: int) -> None:
        super().follow_schedules(frame)
        keys, ratio = self.keys, 0.6 if self.discrete else 1.0
        if anneal := keys.entropy_anneal:
            ratio = linear_decay(anneal.start_ratio, anneal.end_ratio, 0, anneal.frames, frame)
        self.dials.set("entropy_ratio", ratio)
        if keys.fixed_alpha and keys.alpha_anneal_frames:
            self.dials.set("fixed_alpha", linear_decay(keys.fixed_alpha, 0, 0, keys.alpha_anneal_frames, frame))

    def make_actor_head(self, width: int) -> nn.Module:
        return PolicyHead(self.setup.net.keys, width, self.setup.spaces.action, self.keys.action_pdtype)

    def policy(self, features: Tensor, mask: Tensor) -> Any:
        assert isinstance(self.actor.head, PolicyHead)
        return self.actor.head.distribution(self.actor(features), mask)

    def explore(self, features: Tensor, mask: Tensor, generator: Generator | None) -> Tensor:
        policy = self.policy(features, mask)
        actions = policy.mode() if generator is None else policy.sample(generator)
        return actions if self.discrete else actions.tanh()

    def propose(self, policy: Categorical | Normal) -> Proposal:
        if isinstance(policy, Categorical):
            return Proposal(policy.log_probs.exp(), policy.entropy())
        actions, log_prob = policy.draw_squashed(self.setup.generator)
        return Proposal(actions, -log_prob)

    def propose_next(self, batch: Batch[Tensor]) -> Proposal:
        return self.propose(self.policy(self.actor.read_replay(batch).next, batch.next_mask))

    def worth(self, answers: list[Tensor], proposal: Proposal) -> Tensor:
        return super().worth(answers, proposal) + self.alpha * proposal.entropy

    def critic_errors(self, values: Tensor, targets: Tensor) -> Tensor:
        return super().critic_errors(*(symlog(x) if self.keys.symlog else x for x in (values, targets)))

    def target_entropy(self, mask: Tensor) -> Tensor:
        space = self.setup.spaces.action
        if self.keys.target_entropy != "auto" and not self.keys.entropy_anneal:
            return self.dials.target_entropy
        if space.masked:
            return self.dials.entropy_ratio * mask.sum(-1, dtype=torch.float32).log()
        return self.dials.entropy_ratio * (math.log(space.choices[0]) if self.discrete else -space.size)

    def _actor_step(self, batch: Batch[Tensor]) -> None:
        with training(self.actor):
            proposal = self.propose(self.policy(self.actor.read_replay(batch).now, batch.mask))
        loss = -weighted_mean(self.judge(batch, proposal), batch.weight)
        real = batch.weight.sign()
        entropy = weighted_mean(proposal.entropy, real)
        self.meter.record(policy_loss=loss, entropy=entropy, alpha=self.alpha)
        if self.keys.entropy_penalty_coef:
            loss = loss + 0.5 * self.dials.entropy_penalty_coef * self.temperature.drift(entropy).square()
        descend(loss, self.optimizers[0])
        if self.keys.fixed_alpha is None:
            excess = weighted_mean(proposal.entropy.detach() - self.target_entropy(batch.mask), real)
            optimizer = self.optimizers[-1]
            optimizer.apply_gradient(excess[None])  # the gradient of log_alpha * excess
            optimizer.master.clamp_(self.dials.log_alpha_min, self.dials.log_alpha_max)
            optimizer.weights.copy_(optimizer.master)


class CrossQ(SoftActorCritic):
    """SAC without target nets: batch-normalised critics read both ends of a transition at once (Bhatt et al. 2024)."""

    net_keys = frozenset({"log_std_init"})

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        norms = [prefix + norm for prefix in ("", "critic_") for norm in ("batch_norm", "layer_norm")]
        chosen = given.net_type == "MLPNet" and any(is_on({**given.net, **given.critic_net}, n) for n in norms)
        return super().defaults(given) | {"critic_net": {} if chosen else {"batch_renorm": True}}

    def now_and_next(self, batch: Batch[Tensor], proposal: Proposal) -> tuple[list[Tensor], list[Tensor]]:
        choices = batch.action if self.discrete else torch.cat([batch.action, proposal.choice])
        with training(*self.critics):
            readings = [critic.read_replay(batch) for critic in self.critics]
            joint = [torch.cat([reading.now, reading.next]) for reading in readings]
            answers = [self.ask(*pair, choices).chunk(2) for pair in zip(self.critics, joint, strict=True)]
        return [now for now, _ in answers], [following.detach() for _, following in answers]
