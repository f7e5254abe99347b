"""Advantage actor-critic (Mnih et al. 2016), and what the other algorithms with a state-value critic take from it."""

from functools import cached_property
from typing import Any, ClassVar, cast

import torch
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import ANY_ACTIONS, Algorithm, FeaturesOf, Setup
from slm_lab.algorithm.constraints.on_policy import OnPolicyConstraint
from slm_lab.algorithm.parts.advantages import AdvantageScaler, Estimates, TargetScale, estimate, explained_variance
from slm_lab.algorithm.parts.channels import weighed
from slm_lab.algorithm.parts.rollout_values import RolloutEstimator
from slm_lab.algorithm.policy_gradient.keys import ActorCriticKeys, CriticKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.memory import Memory
from slm_lab.net import Branches, Distribution, Features, Net, PolicyHead, Preprocess, ValueHead, descend, training


def policy_gradient(log_prob: Tensor, advantages: Tensor) -> Tensor:
    """Returns the objective whose gradient is that of Mnih et al. 2016, section 4. All are [T, B]."""
    return log_prob * advantages.detach()


class PolicyOutputs:
    """The outputs of the actor and the critic for a batch. Each part is computed when first asked for."""

    def __init__(self, algorithm: "ActorCritic", batch: Batch[Tensor], actor: Features, critic: Features) -> None:
        self._algorithm = algorithm
        self._batch = batch
        self._actor = actor
        self._critic = critic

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
        if self._critic is self._actor:
            return self._algorithm.value(self._actor_hidden)
        return self._algorithm.value(self._algorithm.critic.hidden(self._critic.now))

    @cached_property
    def next_values(self) -> Tensor:
        features = self._critic.next
        with torch.no_grad():
            return self._algorithm.value(self._algorithm.critic.hidden(features))


class ActorCritic(Algorithm):
    """Advantage actor-critic: one gradient step on each rollout, with any advantage estimator."""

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
    more_dials = {"entropy_coef": 0.0}
    compilable = True
    has_critic = True
    takes_channels = True
    constraint = OnPolicyConstraint

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.scale_advantages = AdvantageScaler(self.keys.normalize_advantages).to(setup.device)
        self.target_scale = TargetScale().to(setup.device)
        self.critic_view = self.keys.critic_view(self, keys).to(setup.device)
        self._add_nets()
        self.critic_view.check(self.critic, setup.critic_net.path)
        self.add_channels()
        self.estimate_rollout = RolloutEstimator(self)

    def _add_nets(self) -> None:
        setup = self.setup

        def policy_head(width: int) -> PolicyHead:
            return PolicyHead(setup.net.keys, width, setup.spaces.action, self.keys.action_pdtype)

        if setup.net.keys.shared:
            net, _ = self.add_net("shared", setup.net, lambda width: Branches([policy_head(width), ValueHead(width)]))
            self.name_net("actor", net)
            self.name_net("critic", net)
        else:
            self.add_net("actor", setup.net, policy_head)
            self.add_net("critic", setup.critic_net, ValueHead)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        return self.policy(self.actor.hidden(features), mask).draw(generator)

    def action_probabilities(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.policy(self.actor.hidden(features), mask).probabilities()

    def estimate_value(self, features_of: FeaturesOf, mask: Tensor) -> Tensor:
        if self.critic_view.also_reads:
            raise ValueError(
                f"{self.keys.name}'s critic needs {self.critic_view.also_reads}, so it cannot give a value for one "
                "observation"
            )
        return self.value(self.critic.hidden(features_of(self.critic)))

    # The round

    def learn(self, memory: Memory) -> None:
        self.train_on(memory.sample(self.frame))

    def train_on(self, batch: Batch[Tensor]) -> None:
        self.update(batch)
        self.gradient_steps += 1

    @cached_property
    def update(self) -> Any:
        return self._update if self.setup.whole_episodes else self.setup.compiler(self._update)

    def _update(self, batch: Batch[Tensor]) -> None:
        with training(*self.nets):
            loss = self.loss(batch)
        self.meter.record(loss=loss, grad_norm=descend(loss, *self.optimizers))

    def loss(self, batch: Batch[Tensor]) -> Tensor:
        outputs = self.read(batch)
        estimates = self.estimate(batch, outputs.values, outputs.next_values, outputs.log_prob)
        gains = policy_gradient(outputs.log_prob, self.scale_advantages(estimates.advantages, batch.weight))
        return self.actor_loss(gains, outputs.policy, batch) + self.critic_loss(outputs.values, estimates, batch)

    # The two losses

    def actor_loss(self, gains: Tensor, policy: Distribution, batch: Batch[Tensor]) -> Tensor:
        """Returns minus the mean of the policy's objective at each step, `gains` [T, B], and of the entropy bonus."""
        policy_loss = -weighted_mean(gains, batch.weight)
        entropy = weighted_mean(policy.entropy(), batch.weight)
        self.meter.record(policy_loss=policy_loss, entropy=entropy)
        return self.dials.policy_loss_coef * policy_loss - self.entropy_weight() * entropy

    def entropy_weight(self) -> Tensor:
        return self.dials.entropy_coef

    def critic_loss(self, values: Tensor, estimates: Estimates, batch: Batch[Tensor]) -> Tensor:
        outputs = self.critic_view.to_outputs(values)
        estimates = Estimates(*map(self.critic_view.to_outputs, estimates))
        value_loss = weighted_mean(self.value_errors(outputs, estimates), batch.weight)
        self.meter.record(value_loss=value_loss)
        return self.dials.val_loss_coef * value_loss

    def value_errors(self, values: Tensor, estimates: Estimates) -> Tensor:
        scale = self.target_scale if self.keys.normalize_v_targets else lambda values: values
        return self.setup.critic_net.keys.loss_spec(scale(self.squash(values)), scale(self.squash(estimates.targets)))

    def squash(self, values: Tensor) -> Tensor:
        """Returns values on the scale that the critic's loss is measured on."""
        return values

    # Advantages and targets

    def prepare(self, batch: Batch[Tensor]) -> Estimates:
        """Returns estimates for a surrogate that multiplies each advantage by the ratio to the policy that acted."""
        estimates, log_prob = self.estimate_rollout(batch)
        estimates = self.critic_view.absorb(estimates, batch.weight)
        # V-trace has already weighed each step by its clipped ratio, so the ratio itself is taken back out.
        inverse_ratio = (batch.log_prob - log_prob).clamp(-20, 20).exp()
        return estimates._replace(advantages=estimates.advantages * inverse_ratio)

    @torch.no_grad()
    def estimate(self, batch: Batch[Tensor], values: Tensor, next_values: Tensor, log_prob: Tensor) -> Estimates:
        """Returns advantages and targets from the present critic and policy. The batch is never changed."""
        estimates = estimate(self.keys, self.dials, batch, values, next_values, log_prob - batch.log_prob)
        if self.keys.advantage == "vtrace":
            clipped = (log_prob - batch.log_prob).exp() > self.dials.rho_bar * (1 + 1e-4)  # beyond rounding
            self.meter.record(rho_clip_fraction=weighted_mean(clipped.float(), batch.weight))
        if self.keys.normalize_v_targets:
            self.target_scale.absorb(self.squash(estimates.targets), batch.weight)
        explained = explained_variance(values, estimates.targets, batch.weight)
        self.meter.record(value=weighted_mean(values, batch.weight), explained_variance=explained)
        advantages = estimates.advantages
        for channel in self.reward_channels:
            advantages = advantages + channel.advantages(batch)
        return estimates._replace(advantages=weighed(advantages, self.reward_channels))

    # Running the nets

    def read(self, batch: Batch[Tensor], replayed: bool = False) -> PolicyOutputs:
        features_of = Net.read_replay if replayed else Net.read_rollout
        actor = features_of(self.actor, batch)
        critic = actor if self.critic is self.actor else features_of(self.critic, self.critic_view.inputs(batch))
        return PolicyOutputs(self, batch, actor, critic)

    def next_values_at(self, batch: Batch[Tensor], rows: Tensor) -> Tensor:
        """Returns the next values where `rows` [T, B] is true, each read from its stored state."""
        return self.read(batch.map(lambda field: field[rows][None])).next_values[0]

    def policy(self, hidden: Tensor, mask: Tensor) -> Distribution:
        head = cast(PolicyHead, _branch(self.actor.head, 0))
        return head.distribution(head(hidden), mask)

    def value(self, hidden: Tensor) -> Tensor:
        return self.critic_view.to_values(_branch(self.critic.head, 1)(hidden))

    def preprocess_for(self, name: str) -> Preprocess:
        if name == "critic" and self.critic_view.preprocess:
            return self.critic_view.preprocess
        return super().preprocess_for(name)

    def weights(self) -> dict[str, Tensor]:
        return super().weights() | self.critic_view.state_dict(prefix="central.")


def _branch(head: nn.Module, index: int) -> nn.Module:
    """Returns the policy's (0) or the value's (1) part of a shared net's head, or a separate net's whole head."""
    return head[index] if isinstance(head, Branches) else head
