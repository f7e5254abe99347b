"""An actor that climbs two critics, all trained from replay: what SAC, TD3 and CrossQ share."""

from typing import Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Given, Round, Setup
from slm_lab.algorithm.off_policy import ReplayLearner, ReplayLearnerKeys
from slm_lab.algorithm.random import random_actions
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count
from slm_lab.lib.math_util.targets import pick, td_target
from slm_lab.memory import Memory
from slm_lab.net.heads import QHead, ValueHead
from slm_lab.net.keys import TARGET_KEYS
from slm_lab.net.layers import training
from slm_lab.net.net import Net
from slm_lab.net.optimizer import descend


class TwinCriticKeys(ReplayLearnerKeys, frozen=True):
    action_policy: Literal["default"] = Field("default", description="Actions are random until training starts.")
    policy_delay: Count = Field(1, description="Critic steps for each step of the actor and of the targets.")


class Proposal(NamedTuple):
    """What an actor would do, [T, B, ...]: continuous actions, or the probabilities of discrete ones."""

    choice: Tensor
    entropy: Tensor


class TwinCritics(ReplayLearner):
    """A subclass gives the actor's head, `explore`, `propose_next` and `_actor_step`."""

    net_keys: ClassVar[frozenset[str]] = TARGET_KEYS
    metrics: ClassVar[tuple[str, ...]] = ("loss", "policy_loss", "q_value", "td_error", "grad_norm")
    has_critic = True
    more_dials: ClassVar[dict[str, float]] = {"started": 0.0}

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        space = setup.spaces.action
        self.discrete = space.kind == "discrete"
        if not space.bounded:
            cause = f"{keys.name} squashes actions between bounds, and some have none. Bound them, or use PPO."
            raise SpecError("agent.algorithm.name", cause)
        self.add_net("actor", setup.net, self.make_actor_head)
        for name in ("q1", "q2"):
            self.add_net(name, setup.critic_net, self._make_critic_head, extra=0 if self.discrete else space.size)
        self.critics, self.critic_optimizers = self.nets[1:], self.optimizers[1:]
        if self.net_keys >= TARGET_KEYS:
            for critic, optimizer in zip(self.critics, self.critic_optimizers, strict=True):
                self.add_target(critic, optimizer)
        self.critic_step, self.actor_step = setup.compiler(self._critic_step), setup.compiler(self._actor_step)

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        small = given.spaces.obs.size <= 10
        return {
            "algorithm": {"training_iter": given.num_envs, "training_start_step": max(1000, given.batch_size)},
            "memory": {"batch_size": 16 if given.net_type == "RecurrentNet" else 128 if small else 256},
            "net": {"hid_layers": [64, 64] if small else [256, 256]},
        }

    @property
    def actor(self) -> Net:
        return self.nets[0]

    def make_actor_head(self, width: int) -> nn.Module:
        raise NotImplementedError

    def explore(self, features: Tensor, mask: Tensor, generator: Generator | None) -> Tensor:
        raise NotImplementedError

    def propose_next(self, batch: Batch[Tensor]) -> Proposal:
        raise NotImplementedError

    def _actor_step(self, batch: Batch[Tensor]) -> None:
        raise NotImplementedError

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        actions = self.explore(features, mask, generator)
        if generator is not None:
            actions = torch.where(
                self.dials.started > 0, actions, random_actions(self.setup.spaces.action, mask, generator)
            )
        return actions, features.new_zeros(len(features))

    def follow_schedules(self, frame: int) -> None:
        super().follow_schedules(frame)
        self.dials.set("started", frame >= self.keys.training_start_step)

    def work(self, batch_frames: int | None) -> Round:
        return Round(self.keys.training_iter, batch_frames)

    def learn(self, memory: Memory) -> None:
        for _ in range(self.keys.training_iter * self.started):
            batch = memory.sample(self.frame)
            memory.feedback(self.critic_step(batch))
            self.gradient_steps += 1
            delayed = self.gradient_steps % self.keys.policy_delay == 0
            if delayed:
                self.actor_step(batch)
            # A replacement that falls due must not be lost to the delay, which only thins out Polyak updates.
            if delayed or self.setup.critic_net.keys.update_type == "replace":
                self.update_targets(min(self.target_updates_due(), 1))

    def ask(self, critic: Net, features: Tensor, choice: Tensor) -> Tensor:
        """A critic's value of continuous actions, or its values of all discrete ones."""
        return critic(features) if self.discrete else critic(features, choice)

    def worth(self, answers: list[Tensor], proposal: Proposal) -> Tensor:
        """The lower of the two critics' answers. Over discrete actions their mean, since the lower is far too low."""
        if self.discrete:
            return (proposal.choice * (answers[0] + answers[1])).sum(-1) / 2
        return torch.minimum(answers[0], answers[1])

    def judge(self, batch: Batch[Tensor], proposal: Proposal) -> Tensor:
        """The worth of a proposal for the batch's own observations, with a gradient for the actor alone."""
        with torch.no_grad():
            features = [critic.read_replay(batch).now for critic in self.critics]
        answers = [self.ask(*pair, proposal.choice) for pair in zip(self.critics, features, strict=True)]
        return self.worth(answers, proposal)

    def now_and_next(self, batch: Batch[Tensor], proposal: Proposal) -> tuple[list[Tensor], list[Tensor]]:
        """Each critic's answer for the actions taken, and for the proposal at the next observations."""
        with training(*self.critics):
            now = [self.ask(critic, critic.read_replay(batch).now, batch.action) for critic in self.critics]
        targets = self.target_nets[: len(self.critics)]
        return now, [self.ask(target, target.read_replay(batch).next, proposal.choice) for target in targets]

    def critic_errors(self, values: Tensor, targets: Tensor) -> Tensor:
        return self.setup.critic_net.keys.loss_spec(values, targets)

    def _critic_step(self, batch: Batch[Tensor]) -> Tensor:
        with torch.no_grad():
            proposal = self.propose_next(batch)
        now, following = self.now_and_next(batch, proposal)
        first, second = (pick(answer, batch.action) if self.discrete else answer for answer in now)
        targets = td_target(batch.reward, self.worth(following, proposal), batch.terminated, self.discount(batch))
        loss = weighted_mean(self.critic_errors(first, targets) + self.critic_errors(second, targets), batch.weight)
        errors, real = ((first - targets).abs() + (second - targets).abs()).detach() / 2, batch.weight.sign()
        q_value, td_error = weighted_mean(first, real), weighted_mean(errors, real)
        self.meter.record(
            loss=loss, q_value=q_value, td_error=td_error, grad_norm=descend(loss, *self.critic_optimizers)
        )
        return errors

    def _make_critic_head(self, width: int) -> nn.Module:
        choices = self.setup.spaces.action.choices
        return QHead(self.setup.critic_net.keys, width, choices[0]) if self.discrete else ValueHead(width)
