"""Advantage actor-critic (Mnih et al. 2016), and what the other algorithms with a state-value critic take from it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor

from slm_lab.algorithm.base import ANY_ACTIONS, Algorithm, Setup
from slm_lab.algorithm.parts.advantages import AdvantageScaler, Estimates, TargetScale, estimate, explained_variance
from slm_lab.algorithm.parts.curiosity import ADVANTAGE, Curiosity
from slm_lab.algorithm.policy_gradient.keys import ActorCriticKeys, CriticKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.memory import Memory
from slm_lab.net.distributions import Distribution
from slm_lab.net.heads import Branches, PolicyHead, ValueHead
from slm_lab.net.layers import training
from slm_lab.net.net import Features, Net
from slm_lab.net.optimizer import descend
from slm_lab.net.preprocess import Preprocess

_CHUNK_NUMBERS = 1 << 22  # of observations, read at once
_CACHED = 512  # frames whose activations stay in the cache


def policy_gradient(log_prob: Tensor, advantages: Tensor) -> Tensor:
    """The objective whose gradient is that of Mnih et al. 2016, section 4. All [T, B]."""
    return log_prob * advantages.detach()


class Assessment:
    """What the actor and the critic make of a batch. Each part is computed when first asked for."""

    def __init__(self, algorithm: "ActorCritic", batch: Batch[Tensor], actor: Features, critic: Features) -> None:
        self._algorithm, self._batch, self._actor, self._critic = algorithm, batch, actor, critic

    @cached_property
    def _actor_hidden(self) -> Tensor:
        return self._algorithm.actor.hidden(self._actor.now)

    @cached_property
    def policy(self) -> Distribution:
        return self._algorithm.policy(self._actor_hidden, self._batch.mask)

    @cached_property
    def log_prob(self) -> Tensor:
        return self.policy.log_prob(self._batch.action)

    @cached_property
    def values(self) -> Tensor:
        shared = self._critic is self._actor
        return self._algorithm.value(self._actor_hidden if shared else self._algorithm.critic.hidden(self._critic.now))

    @cached_property
    def next_values(self) -> Tensor:
        features = self._critic.next
        with torch.no_grad():
            return self._algorithm.value(self._algorithm.critic.hidden(features))


class ActorCritic(Algorithm):
    """One gradient step on each rollout, with any advantage estimator."""

    Keys: ClassVar[type[CriticKeys]] = ActorCriticKeys
    keys: CriticKeys
    actor: Net
    critic: Net  # the actor itself, where they share a body
    actions = ANY_ACTIONS
    memories: ClassVar[tuple[str, ...]] = ("OnPolicyBatchReplay", "OnPolicyReplay", "OnPolicyCrossEntropy")
    net_keys = frozenset({"log_std_init", "shared"})
    metrics: ClassVar[tuple[str, ...]] = (
        *("loss", "policy_loss", "entropy", "grad_norm", "value_loss", "value"),
        *("explained_variance", "rho_clip_fraction", "policy_lag"),
    )
    has_critic = takes_curiosity = True
    more_dials = {"entropy_coef": 0.0}
    usual_advantage: ClassVar[str] = "gae"
    # With one step a round the critic learns slowly, and standardising turns its errors into full-sized policy steps.
    # Long rollouts of sampled returns lean on it least.
    usual_lam: ClassVar[float] = 1.0
    usual_rollout_frames: ClassVar[int] = 512

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.scale_advantages = AdvantageScaler(self.keys.normalize_advantages).to(setup.device)
        self.target_scale = TargetScale().to(setup.device)
        self.central_part = part(self, keys).to(setup.device) if (part := self.keys.central_critic) else None
        self.policy_heads: list[PolicyHead] = []  # a list, so that the net alone owns the head
        if setup.net.keys.shared:
            net, _ = self.add_net("shared", setup.net, lambda w: Branches([self.make_policy_head(w), ValueHead(w)]))
            self.name_net("actor", net)
            self.name_net("critic", net)
        else:
            self.add_net("actor", setup.net, self.make_policy_head)
            self.add_net("critic", setup.critic_net, ValueHead)
        if self.central_part and self.critic.state_size:
            raise SpecError(f"{setup.critic_net.path}.type", "a critic of the global state has no memory. Use MLPNet.")
        if setup.curiosity:
            self.add_transform(Curiosity(self, setup.curiosity))
        self.update = self._update if setup.whole_episodes else setup.compiler(self._update)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        return self.policy(self.actor.hidden(features), mask).draw(generator)

    # The round

    def learn(self, memory: Memory) -> None:
        self.train_on(memory.sample(self.frame))

    def train_on(self, batch: Batch[Tensor]) -> None:
        self.update(batch)
        self.gradient_steps += 1

    def _update(self, batch: Batch[Tensor]) -> None:
        with training(*self.nets):
            loss = self.loss(batch)
        self.meter.record(loss=loss, grad_norm=descend(loss, *self.optimizers))

    def loss(self, batch: Batch[Tensor]) -> Tensor:
        seen = self.assess(batch)
        estimates = self.estimate(batch, seen.values, seen.next_values, seen.log_prob)
        objective = policy_gradient(seen.log_prob, self.scale_advantages(estimates.advantages, batch.weight))
        return self.actor_loss(objective, seen.policy, batch) + self.critic_loss(seen.values, estimates, batch)

    # The two losses

    def actor_loss(self, gains: Tensor, policy: Distribution, batch: Batch[Tensor]) -> Tensor:
        """Minus the mean of the policy's objective at each step, `gains` [T, B], and of the entropy bonus."""
        policy_loss = -weighted_mean(gains, batch.weight)
        entropy = weighted_mean(policy.entropy(), batch.weight)
        self.meter.record(policy_loss=policy_loss, entropy=entropy)
        return self.dials.policy_loss_coef * policy_loss - self.entropy_weight() * entropy

    def entropy_weight(self) -> Tensor:
        return self.dials.entropy_coef

    def critic_loss(self, values: Tensor, estimates: Estimates, batch: Batch[Tensor]) -> Tensor:
        if self.central_part:
            values, estimates = self.central_part.outputs(values), Estimates(*map(self.central_part.outputs, estimates))
        value_loss = weighted_mean(self.value_errors(values, estimates), batch.weight)
        self.meter.record(value_loss=value_loss)
        return self.dials.val_loss_coef * value_loss

    def value_errors(self, values: Tensor, estimates: Estimates) -> Tensor:
        scale = self.target_scale if self.keys.normalize_v_targets else lambda x: x
        return self.setup.critic_net.keys.loss_spec(scale(self.squash(values)), scale(self.squash(estimates.targets)))

    def squash(self, values: Tensor) -> Tensor:
        """Values on the scale that the critic's loss is measured on."""
        return values

    # Advantages and targets

    @torch.no_grad()
    def estimate(self, batch: Batch[Tensor], values: Tensor, next_values: Tensor, log_prob: Tensor) -> Estimates:
        """Advantages and targets from the present critic and policy. What the batch stores is never changed."""
        estimates = estimate(self.keys, self.dials, batch, values, next_values, log_prob - batch.log_prob)
        if self.keys.advantage == "vtrace":
            clipped = (log_prob - batch.log_prob).exp() > self.dials.rho_bar * (1 + 1e-4)  # beyond rounding
            self.meter.record(rho_clip_fraction=weighted_mean(clipped.float(), batch.weight))
        if self.keys.normalize_v_targets:
            self.target_scale.absorb(self.squash(estimates.targets), batch.weight)
        explained = explained_variance(values, estimates.targets, batch.weight)
        self.meter.record(value=weighted_mean(values, batch.weight), explained_variance=explained)
        if self.setup.curiosity:
            return estimates._replace(advantages=estimates.advantages + batch.extras[ADVANTAGE])
        return estimates

    @torch.no_grad()
    def estimate_rollout(self, batch: Batch[Tensor]) -> tuple[Estimates, Tensor]:
        """Estimates for a long rollout, read a piece at a time, and the log-probabilities that they were made with."""
        cut = (
            batch.truncated.clone()
        )  # the next row has each row's next value, except after a time limit and at the end
        cut[-1] = True
        if self._estimate_at_once and batch.obs.numel() <= _CHUNK_NUMBERS and not self.setup.spaces.obs.has_images:
            places, (steps, envs) = cut.flatten().nonzero()[:, 0], cut.shape
            usual = 2 * envs + steps * envs // 64  # so that there are two shapes to compile for, at most
            padding = places[:1].expand((usual if len(places) <= usual else cut.numel()) - len(places))
            *estimates, log_prob = self._estimate_at_once(batch, torch.cat([places, padding]))
            return Estimates(*estimates), log_prob
        now, log_prob = self._read_in_pieces(batch, _CHUNK_NUMBERS // batch.obs[0].numel())
        following = now.roll(-1, 0)
        following[cut] = self.next_values_at(batch, cut)
        return self.estimate(batch, now, following, log_prob), log_prob

    @cached_property
    def _estimate_at_once(self) -> Callable[..., tuple[Tensor, ...]] | None:
        """Not for a subclass that takes part in estimating, since there it may read Python values."""
        parts = self.assess, self.estimate, self.next_values_at, self.policy, self.squash, self.value
        is_plain = all(getattr(part, "__module__", "").startswith("slm_lab.") for part in parts)
        return self.setup.compiler(self._estimate_with_cuts_at) if is_plain and self.setup.compiler.enabled else None

    @torch.no_grad()
    def _estimate_with_cuts_at(self, batch: Batch[Tensor], places: Tensor) -> tuple[Tensor, ...]:
        """The same, with no shape that depends on a value."""
        steps, envs = batch.reward.shape
        now, log_prob = self._read_in_pieces(batch, steps if self.state_size else max(_CACHED // envs, steps // 32))
        ends = self.assess(batch.map(lambda field: field.flatten(0, 1).index_select(0, places)[None]))
        following = now.roll(-1, 0).flatten().index_copy_(0, places, ends.next_values[0]).view_as(now)
        return *self.estimate(batch, now, following, log_prob), log_prob

    def _read_in_pieces(self, batch: Batch[Tensor], steps: int) -> tuple[Tensor, Tensor]:
        """The values and log-probabilities of a rollout, from about so many steps at a time."""
        rows = self.window * max(steps // self.window, 1)
        values, log_probs = [], []
        for piece in map(batch.like, zip(*(array.split(rows) for array in batch.arrays()), strict=True)):
            seen = self.assess(piece)
            values.append(seen.values)
            log_probs.append(seen.log_prob if self.keys.advantage == "vtrace" else piece.log_prob)
        return torch.cat(values), torch.cat(log_probs)

    def prepare(self, batch: Batch[Tensor]) -> Estimates:
        """Estimates for a surrogate that multiplies each advantage by the ratio to the policy that acted."""
        estimates, log_prob = self.estimate_rollout(batch)
        estimates = self.central_part.absorb(estimates, batch.weight) if self.central_part else estimates
        # V-trace has already weighed each step by its clipped ratio, so the ratio itself is taken back out.
        return estimates._replace(advantages=estimates.advantages * (batch.log_prob - log_prob).clamp(-20, 20).exp())

    # Running the nets

    def assess(self, batch: Batch[Tensor], replayed: bool = False) -> Assessment:
        read = Net.read_replay if replayed else Net.read_rollout
        actor, seen = read(self.actor, batch), self.central_part.view(batch) if self.central_part else batch
        return Assessment(self, batch, actor, actor if self.critic is self.actor else read(self.critic, seen))

    def next_values_at(self, batch: Batch[Tensor], rows: Tensor) -> Tensor:
        """Next values where `rows` [T, B] is true, each read from its stored state."""
        return self.assess(batch.map(lambda field: field[rows][None])).next_values[0]

    def policy(self, hidden: Tensor, mask: Tensor) -> Distribution:
        head = self.policy_heads[0]
        return head.distribution(head(hidden), mask)

    def value(self, hidden: Tensor) -> Tensor:
        head = self.critic.head
        outputs = (head[1] if isinstance(head, Branches) else head)(hidden)
        return self.central_part.values(outputs) if self.central_part else outputs

    def preprocess_for(self, name: str) -> Preprocess:
        return self.central_part.preprocess if self.central_part and name == "critic" else self.preprocess

    def weights(self) -> dict[str, Tensor]:
        return super().weights() | (self.central_part.state_dict(prefix="central.") if self.central_part else {})

    def make_policy_head(self, width: int) -> PolicyHead:
        head = PolicyHead(self.setup.net.keys, width, self.setup.spaces.action, self.keys.action_pdtype)
        self.policy_heads.append(head)
        return head

    @cached_property
    def window(self) -> int:
        """The steps of a rollout that are unrolled together."""
        return min(self.needs().window, self.frequency)
