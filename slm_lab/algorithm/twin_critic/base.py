"""What the off-policy actor-critics share: their training iteration, and random actions until training starts."""

from typing import Any, ClassVar

import torch
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Algorithm, FeaturesOf, Round, Setup
from slm_lab.algorithm.parts.critics import Critics, TwinCriticKeys, Values, add_dropout, mean_of
from slm_lab.algorithm.parts.held_noise import HeldNoise, noise_width
from slm_lab.algorithm.parts.replay import REPLAYS, n_step_discount
from slm_lab.algorithm.parts.targets import TargetNets
from slm_lab.algorithm.random import random_actions
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.math_util import td_target
from slm_lab.lib.math_util.targets import pick
from slm_lab.memory import Memory
from slm_lab.net import TARGET_KEYS, Categorical, Net


class OffPolicyActorCritic(Algorithm):
    """A subclass adds the net `actor` and its `Critics`, and defines `choose`, `update_critics` and `update_actor`."""

    Keys: ClassVar[type[TwinCriticKeys]] = TwinCriticKeys
    keys: TwinCriticKeys
    actor: Net
    critics: Critics

    actions: ClassVar[tuple[str, ...]] = ("continuous",)
    memories = REPLAYS
    net_keys = TARGET_KEYS
    metrics: ClassVar[tuple[str, ...]] = ("loss", "policy_loss", "q_value", "td_error", "grad_norm")
    more_dials = {"started": 0.0}
    has_critic = True
    squashes_actions = True

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.targets = TargetNets(setup)
        self.noise = HeldNoise(self.dials, setup, noise_width(setup.spaces.action))
        self.first_noise = HeldNoise(self.dials, setup, noise_width(setup.spaces.action))  # before training starts
        self.critic_step = setup.compiler(self.update_critics)
        self.actor_step = setup.compiler(self.update_actor)
        self.dials.set("started", keys.training_start_step == 0)

    def update_critics(self, batch: Batch[Tensor]) -> Tensor:
        """Takes one gradient step of the critics, and returns each row's error [T, B]."""
        raise NotImplementedError

    def update_actor(self, batch: Batch[Tensor]) -> None:
        """Takes one gradient step of the actor."""
        raise NotImplementedError

    def backup(self, batch: Batch[Tensor], next_values: Tensor) -> Tensor:
        """Returns the critics' target for each row, from the value [T, B] that it bootstraps from."""
        return td_target(batch.reward, next_values, batch.terminated, self.discount(batch))

    def actor_loss(self, batch: Batch[Tensor], actions: Tensor, values: Tensor) -> Tensor:
        """Returns the actor's loss, from its actions and their values [T, B]."""
        return -weighted_mean(values, batch.weight)

    def expected(self, outputs: Values) -> Values:
        """Returns each critic's value, from its outputs."""
        return outputs

    def estimate_value(self, features_of: FeaturesOf, mask: Tensor) -> Tensor:
        """Returns the critics' mean value of the greedy action."""
        actions, _ = self.choose(features_of(self.actor), mask, None)
        values = mean_of(self.expected(self.critics.at(features_of, actions)))[0]
        return pick(values, actions) if self.critics.discrete else values

    def learn(self, memory: Memory) -> None:
        keys = self.keys
        if self.frame <= keys.training_start_step:
            return
        for _ in range(keys.training_iter):
            actor_is_due = (self.gradient_steps // keys.critic_updates + 1) % keys.policy_delay == 0
            for updates_left in reversed(range(keys.critic_updates)):
                batch = memory.borrow(self.frame)
                memory.feedback(self.critic_step(batch))
                self.gradient_steps += 1
                if actor_is_due and not updates_left:
                    self.actor_step(batch)
                self.targets.follow_step(self.last_round, self.frame, actor_is_due)

    def random_until_started(self, actions: Tensor, mask: Tensor, generator: Generator) -> Tensor:
        """Returns `actions` from `training_start_step` on, and uniformly random ones before."""
        space = self.setup.spaces.action
        if space.has_numbers:
            uniform = self.first_noise.hold(random_actions(space, mask, generator), generator)
        else:
            logits = torch.zeros(len(mask), space.choices[0], device=mask.device)
            uniform = self.first_noise.sample(Categorical(logits, mask), generator)
        return torch.where(self.dials.started > 0, actions, uniform)

    def discount(self, batch: Batch[Tensor]) -> Tensor:
        return n_step_discount(self.dials.gamma, batch, self.keys.num_step_returns)

    def follow_schedules(self, frame: int) -> None:
        super().follow_schedules(frame)
        self.dials.set("started", frame >= self.keys.training_start_step)

    def work(self, batch_frames: int | None) -> Round:
        return Round(self.keys.training_iter * self.keys.critic_updates, batch_frames)

    def adapt_net(self, name: str, net: nn.Module) -> None:
        add_dropout(self, name, net)
