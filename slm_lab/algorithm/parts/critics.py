"""Two critics that learn from replay, and the keys of an actor that climbs them."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.keys import Defaults, Given
from slm_lab.algorithm.parts.replay import ReplayLearnerKeys, TargetNets
from slm_lab.algorithm.random import random_actions
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count
from slm_lab.lib.math_util.targets import pick
from slm_lab.net.heads import QHead, ValueHead
from slm_lab.net.layers import training
from slm_lab.net.net import Net
from slm_lab.net.optimizer import descend


class TwinCriticKeys(ReplayLearnerKeys, frozen=True):
    action_policy: Literal["default"] = Field("default", description="Actions are random until training starts.")
    policy_delay: Count = Field(1, description="Critic steps for each step of the actor and of the targets.")

    @classmethod
    def defaults(cls, given: Given, algorithm: Any) -> Defaults:
        small = given.spaces.obs.size <= 10
        return {
            "algorithm": {"training_iter": given.num_envs, "training_start_step": max(1000, given.batch_size)},
            "memory": {"batch_size": 16 if given.recurrent else 128 if small else 256},
            "net": {"hid_layers": [64, 64] if small else [256, 256]},
        }


def random_until_started(algorithm: Algorithm, actions: Tensor, mask: Tensor, generator: Generator) -> Tensor:
    """`actions` once the dial `started` is set, and before that random ones."""
    uniform = random_actions(algorithm.setup.spaces.action, mask, generator)
    return torch.where(algorithm.dials.started > 0, actions, uniform)


class TwinCritics:
    """Adds the nets `q1` and `q2` to an algorithm, and their slow copies to `targets` if it is given.

    A critic's values are [T, B] for continuous actions. For discrete ones they are [T, B, A], whatever the actions.
    """

    def __init__(self, algorithm: Algorithm, targets: TargetNets | None) -> None:
        self.meter, self.choice, self.space = algorithm.meter, algorithm.setup.critic_net, algorithm.setup.spaces.action
        self.discrete = self.space.kind == "discrete"
        if not self.space.bounded:
            cause = f"{algorithm.keys.name} squashes actions between bounds, and some have none"
            raise SpecError("agent.algorithm.name", f"{cause}. Bound them, or use PPO.")
        extra = 0 if self.discrete else self.space.size
        made = [algorithm.add_net(name, self.choice, self._make_head, extra) for name in ("q1", "q2")]
        self.nets, self.optimizers = [net for net, _ in made], [optimizer for _, optimizer in made]
        self.target_nets = [] if targets is None else [targets.add(*pair) for pair in made]

    def values(self, critic: Net, features: Tensor, actions: Tensor) -> Tensor:
        return critic(features) if self.discrete else critic(features, actions)

    def for_actor(self, batch: Batch[Tensor], actions: Tensor, critics: Sequence[Net]) -> list[Tensor]:
        """Values of other actions at the batch's observations, for an actor to climb."""
        with torch.no_grad():
            features = [critic.read_replay(batch).now for critic in critics]
        return [self.values(*pair, actions) for pair in zip(critics, features, strict=True)]

    def now_and_next(self, batch: Batch[Tensor], next_actions: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each critic's values of the actions taken, and its target net's values of `next_actions`."""
        with training(*self.nets):
            now = [self.values(critic, critic.read_replay(batch).now, batch.action) for critic in self.nets]
        return now, [self.values(target, target.read_replay(batch).next, next_actions) for target in self.target_nets]

    def fit(
        self, batch: Batch[Tensor], now: list[Tensor], targets: Tensor, scale: Callable[[Tensor], Tensor] = lambda x: x
    ) -> Tensor:
        """One step of both critics toward `targets`, with the loss measured on `scale`. Returns each row's error."""
        first, second = (pick(values, batch.action) if self.discrete else values for values in now)
        losses = [self.choice.keys.loss_spec(scale(values), scale(targets)) for values in (first, second)]
        loss = weighted_mean(losses[0] + losses[1], batch.weight)
        errors, real = ((first - targets).abs() + (second - targets).abs()).detach() / 2, batch.weight.sign()
        q_value, td_error = weighted_mean(first, real), weighted_mean(errors, real)
        self.meter.record(loss=loss, q_value=q_value, td_error=td_error, grad_norm=descend(loss, *self.optimizers))
        return errors

    def _make_head(self, width: int) -> nn.Module:
        return QHead(self.choice.keys, width, self.space.choices[0]) if self.discrete else ValueHead(width)
