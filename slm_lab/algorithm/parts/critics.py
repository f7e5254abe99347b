"""Critics that learn from replay, and the keys of an actor that climbs them."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged, without_effect
from slm_lab.algorithm.parts.meter import value_step
from slm_lab.algorithm.parts.replay import ReplayLearnerKeys, sized_defaults
from slm_lab.algorithm.parts.targets import TargetNets
from slm_lab.algorithm.random import random_actions
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, GrownKeys, changed
from slm_lab.lib.math_util.targets import pick
from slm_lab.memory import Memory
from slm_lab.net.heads import QHead, ValueHead
from slm_lab.net.layers import Dropout, insert_after, training
from slm_lab.net.net import Net

NumCritics = Annotated[int, Field(ge=1, le=1000, description="Critics. Any number but two makes an ensemble.")]
CriticUpdates = Annotated[
    int, Field(ge=1, le=10**6, description="Critic steps, each on a new batch, in one step of a round.")
]
CriticDropout = Annotated[
    float, Field(ge=0, lt=1, description="Dropout after each of the critics' hidden layers. It is always on.")
]
Values = Sequence[Tensor] | Tensor  # one for each critic


class TwinCriticKeys(ReplayLearnerKeys, GrownKeys, frozen=True):
    later: ClassVar[tuple[str, ...]] = (
        "num_critics",
        "num_target_critics",
        "critic_updates",
        "critic_dropout",
        "actor_value",
    )

    action_policy: Literal["default"] = Field("default", description="Actions are random until training starts.")
    policy_delay: Count = Field(1, description="Critic steps for each step of the actor and of the targets.")
    num_critics: NumCritics = 2
    num_target_critics: PositiveInt = Field(
        2, le=1000, description="Critics drawn at random, whose lowest value is a target."
    )
    critic_updates: CriticUpdates = 1
    critic_dropout: CriticDropout = 0.0

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        start = {"training_iter": given.num_envs, "training_start_step": max(1000, given.batch_size)}
        return merged(sized_defaults(given), algorithm=start)

    def notices(self, algorithm: Algorithm) -> list[str]:
        idle = changed(self, "num_target_critics") and (
            self.num_critics <= 2 or algorithm.setup.spaces.action.kind == "discrete"
        )
        cause = {"num_target_critics": "targets take all the critics"} if idle else {}
        return super().notices(algorithm) + without_effect(cause)

    def numbers_per_frame(self, width: int) -> int:
        return width * max(self.num_critics // 2, 1)


def least_of(values: Values) -> Tensor:
    return values.amin(0) if isinstance(values, Tensor) else torch.minimum(*values)


def mean_of(values: Values) -> Tensor:
    return values.mean(0) if isinstance(values, Tensor) else (values[0] + values[1]) / 2


def learn_in_turn(algorithm: Any, memory: Memory) -> None:
    """A round of an algorithm that has a `critic_step`, an `actor_step` and `targets`."""
    keys = algorithm.keys
    for _ in range(keys.training_iter if algorithm.frame > keys.training_start_step else 0):
        actor_due = (algorithm.gradient_steps // keys.critic_updates + 1) % keys.policy_delay == 0
        for left in reversed(range(keys.critic_updates)):
            batch = memory.sample(algorithm.frame)
            memory.feedback(algorithm.critic_step(batch))
            algorithm.gradient_steps += 1
            if actor_due and not left:
                algorithm.actor_step(batch)
            algorithm.targets.follow_step(algorithm.last_round, algorithm.frame, actor_due)


def add_dropout(algorithm: Algorithm, name: str, net: nn.Module) -> None:
    if name != "actor" and algorithm.dials.get("critic_dropout"):
        layer = Dropout(algorithm.dials.critic_dropout, algorithm.setup.generator)
        insert_after(net.get_submodule("body.trunk"), nn.Linear, lambda _: layer)


def random_until_started(algorithm: Algorithm, actions: Tensor, mask: Tensor, generator: Generator) -> Tensor:
    """`actions` once the dial `started` is set, and before that random ones."""
    uniform = random_actions(algorithm.setup.spaces.action, mask, generator)
    return torch.where(algorithm.dials.started > 0, actions, uniform)


class Critics:
    """Adds critics to an algorithm, and their slow copies to `targets` if it is given.

    A pair are the nets `q1` and `q2`. Any other number, or an `ensemble`, is the one net `q`. A critic's values are
    [T, B] for continuous actions; [T, B, A] for discrete ones, whatever the actions; and whatever its own `head` gives.
    """

    def __init__(
        self,
        algorithm: Any,
        targets: TargetNets | None,
        ensemble: bool = False,
        head: Callable[[int], nn.Module] | None = None,
    ) -> None:
        self.meter, self.choice, self.space = algorithm.meter, algorithm.setup.critic_net, algorithm.setup.spaces.action
        self.discrete, self.keys, self.generator = (
            self.space.kind == "discrete",
            algorithm.keys,
            algorithm.setup.generator,
        )
        if not self.space.bounded:
            cause = f"{algorithm.keys.name} squashes actions between bounds, and some have none"
            raise SpecError("agent.algorithm.name", f"{cause}. Bound them, or use PPO.")
        extra, self.ensemble = 0 if self.discrete else self.space.size, ensemble or self.keys.num_critics != 2
        names, members = (["q"], self.keys.num_critics) if self.ensemble else (["q1", "q2"], 0)
        made = [algorithm.add_net(name, self.choice, head or self._make_head, extra, members) for name in names]
        self.nets, self.optimizers = [net for net, _ in made], [optimizer for _, optimizer in made]
        self.target_nets = [] if targets is None else [targets.add(*pair) for pair in made]

    def values(self, critic: Net, features: Tensor, actions: Tensor) -> Tensor:
        return critic(features) if self.discrete else critic(features, actions)

    def for_actor(self, batch: Batch[Tensor], actions: Tensor, critics: Sequence[Net]) -> Values:
        """Values of other actions at the batch's observations, for an actor to climb."""
        with torch.no_grad():
            features = [critic.read_replay(batch).now for critic in critics]
        return self._each([self.values(*pair, actions) for pair in zip(critics, features, strict=True)])

    def now_and_next(self, batch: Batch[Tensor], next_actions: Tensor) -> tuple[Values, Values]:
        """Each critic's values of the actions taken, and its target net's values of `next_actions`."""
        now = self.now(batch)
        following = [self.values(target, target.read_replay(batch).next, next_actions) for target in self.target_nets]
        return now, self._each(following)

    def now(self, batch: Batch[Tensor]) -> Values:
        with training(*self.nets):
            return self._each(
                [self.values(critic, critic.read_replay(batch).now, batch.action) for critic in self.nets]
            )

    @torch.no_grad()
    def slow_value(self, batch: Batch[Tensor]) -> Tensor:
        """The target nets' lowest value of the actions taken."""
        values = [self.values(target, target.read_replay(batch).now, batch.action) for target in self.target_nets]
        return self.lowest(
            self._each([pick(q, batch.action.expand(q.shape[:-1])) if self.discrete else q for q in values])
        )

    def lowest(self, values: Values) -> Tensor:
        """The lowest of `num_target_critics` of them, which are drawn afresh at each call (Chen et al. 2021)."""
        if isinstance(values, Tensor) and len(values) > max(self.keys.num_target_critics, 2):
            lots = torch.rand(len(values), generator=self.generator, device=values.device)
            drawn = (lots[:, None] > lots).sum(-1) < self.keys.num_target_critics
            values = torch.where(drawn[:, None, None], values, torch.inf)
        return least_of(values)

    def fit(
        self, batch: Batch[Tensor], now: Values, targets: Tensor, scale: Callable[[Tensor], Tensor] = lambda x: x
    ) -> Tensor:
        """One step of all critics toward `targets`, with the loss measured on `scale`. Returns each row's error."""
        loss = self.choice.keys.loss_spec
        if isinstance(now, Tensor):
            now = pick(now, batch.action.expand(now.shape[:-1])) if self.discrete else now
            losses = loss(scale(now), scale(targets).expand_as(now)).sum(0)
            return self.step(batch, losses, (now - targets).abs().mean(0), now.mean(0))
        first, second = (pick(values, batch.action) if self.discrete else values for values in now)
        losses = loss(scale(first), scale(targets)) + loss(scale(second), scale(targets))
        return self.step(batch, losses, ((first - targets).abs() + (second - targets).abs()) / 2, first)

    def step(self, batch: Batch[Tensor], losses: Tensor, errors: Tensor, values: Tensor) -> Tensor:
        """All [T, B]. Returns the errors, from which priorities are made."""
        value_step(self.meter, self.optimizers, weighted_mean(losses, batch.weight), values, errors, batch.weight)
        return errors.detach()

    def _each(self, outputs: list[Tensor]) -> Values:
        return outputs[0] if self.ensemble else outputs

    def _make_head(self, width: int) -> nn.Module:
        if self.discrete:
            return QHead(self.choice.keys, width, self.space.choices[0])
        return nn.Sequential(nn.Linear(width, 1), nn.Flatten(-2)) if self.ensemble else ValueHead(width)
