"""Critics that learn from replay, and the keys of the algorithms whose actor maximises their values."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from slm_lab.algorithm.base import Algorithm, FeaturesOf, MakeHead, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged, without_effect
from slm_lab.algorithm.parts.held_noise import fading_hold
from slm_lab.algorithm.parts.meter import value_step
from slm_lab.algorithm.parts.replay import ReplayLearnerKeys, sized_defaults
from slm_lab.algorithm.parts.targets import TargetNets, polyak_defaults
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, changed
from slm_lab.lib.math_util.targets import pick
from slm_lab.net import Dropout, Net, QHead, ValueHead, insert_after, training

NumCritics = Annotated[
    int,
    Field(
        ge=1, le=1000, description="The number of critics. Any number other than two is built as one ensemble network."
    ),
]
CriticUpdates = Annotated[
    int,
    Field(
        ge=1,
        le=10**6,
        description="The number of critic gradient steps, each on a new batch, for each of the `training_iter` "
        "updates (the update-to-data ratio of REDQ).",
    ),
]
CriticDropout = Annotated[
    float,
    Field(
        ge=0,
        lt=1,
        description="The dropout rate after each hidden layer of the critics. The dropout is also active when targets "
        "are computed.",
    ),
]
Values = Sequence[Tensor] | Tensor  # one for each critic


class TwinCriticKeys(ReplayLearnerKeys, frozen=True):
    action_policy: Literal["default"] = Field(
        "default",
        description="Cannot be changed. Actions are uniformly random until `training_start_step`, and then come from "
        "the actor.",
    )
    policy_delay: Count = Field(
        1,
        description="The number of critic updates for each update of the actor and the target networks. Default: 2 "
        "for TD3 and TD3BC.",
    )
    num_critics: NumCritics = 2
    num_target_critics: PositiveInt = Field(
        2,
        le=1000,
        description="The target is the minimum over this many critics, which are drawn at random for each update.",
    )
    critic_updates: CriticUpdates = 1
    critic_dropout: CriticDropout = 0.0

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        keys = {
            "training_iter": context.num_envs,
            "training_start_step": max(min(context.max_frame // 10, 2000), context.batch_size),
            "noise_steps_spec": fading_hold(context.max_frame // 5),
        }
        critic = {} if context.sets_net("batch_norm", "batch_renorm") else {"layer_norm": True}
        defaults = merged(super().defaults(context), **sized_defaults(context))
        return merged(defaults, algorithm=keys, net=polyak_defaults(context, 0.02), critic_net=critic)

    def search_space(self) -> dict[str, list[Any]]:
        return super().search_space() | {"agent.algorithm.num_step_returns__choice": [1, 3, 5]}

    def notices(self, setup: Setup) -> list[str]:
        notices = super().notices(setup)
        if changed(self, "num_target_critics") and (self.num_critics <= 2 or setup.spaces.action.kind == "discrete"):
            notices += without_effect({"num_target_critics": "the target uses all critics"})
        return notices

    def numbers_per_frame(self, width: int) -> int:
        return width * max(self.num_critics // 2, 1)


def least_of(values: Values) -> Tensor:
    """Returns the minimum over the critics: a pair of tensors, or an ensemble's first dimension."""
    return values.amin(0) if isinstance(values, Tensor) else torch.minimum(*values)


def mean_of(values: Values) -> Tensor:
    return values.mean(0) if isinstance(values, Tensor) else (values[0] + values[1]) / 2


def add_dropout(algorithm: Algorithm, name: str, net: nn.Module) -> None:
    """Inserts the algorithm's `critic_dropout` after each hidden layer of any network but the actor."""
    if name != "actor" and algorithm.dials.get("critic_dropout"):
        layer = Dropout(algorithm.dials.critic_dropout, algorithm.setup.generator)
        insert_after(net.get_submodule("body.trunk"), nn.Linear, lambda _: layer)


class Critics:
    """Adds critics to an algorithm, and their slow copies to `targets` if it is given.

    A pair are the nets `q1` and `q2`. Any other number, or an `ensemble`, is the one net `q`. A critic's values are
    [T, B] for continuous actions; [T, B, A] for discrete ones, whatever the actions; and whatever its own `head` gives.
    """

    def __init__(
        self, algorithm: Algorithm, targets: TargetNets | None, ensemble: bool = False, head: MakeHead | None = None
    ) -> None:
        self.keys = cast(TwinCriticKeys, algorithm.keys)
        self.meter = algorithm.meter
        self.setup = setup = algorithm.setup
        self.discrete = setup.spaces.action.kind == "discrete"
        self.ensemble = ensemble or self.keys.num_critics != 2
        if not setup.spaces.action.bounded:
            cause = f"{self.keys.name} needs bounded actions, but the action space has infinite bounds"
            raise SpecError("agent.algorithm.name", f"{cause}. Give it finite bounds, or use PPO.")
        head = head or self._make_head
        action_size = 0 if self.discrete else setup.spaces.action.size
        if self.ensemble:
            made = [algorithm.add_net("q", setup.critic_net, head, action_size, members=self.keys.num_critics)]
        else:
            made = [algorithm.add_net(name, setup.critic_net, head, action_size) for name in ("q1", "q2")]
        self.nets = [net for net, _ in made]
        self.optimizers = [optimizer for _, optimizer in made]
        self.target_nets = [] if targets is None else [targets.add(net, optimizer) for net, optimizer in made]

    def values(self, critic: Net, features: Tensor, actions: Tensor) -> Tensor:
        return critic(features) if self.discrete else critic(features, actions)

    def for_actor(self, batch: Batch[Tensor], actions: Tensor, critics: Sequence[Net] | None = None) -> Values:
        """Returns each critic's values of other actions at the batch's observations, for an actor to climb."""
        critics = critics or self.nets
        with torch.no_grad():
            features = [critic.read_replay(batch).now for critic in critics]
        return self._each([self.values(*pair, actions) for pair in zip(critics, features, strict=True)])

    def at(self, features_of: FeaturesOf, actions: Tensor) -> Values:
        """Returns each critic's values of one step's actions [B, ...], as a batch of that one step."""
        return self._each([self.values(net, features_of(net)[None], actions[None]) for net in self.nets])

    def now(self, batch: Batch[Tensor]) -> Values:
        """Returns each critic's values of the actions taken."""
        with training(*self.nets):
            return self._each([self.values(net, net.read_replay(batch).now, batch.action) for net in self.nets])

    def next(self, batch: Batch[Tensor], next_actions: Tensor) -> Values:
        """Returns each target net's values of `next_actions`, at the observations that the rows bootstrap from."""
        return self._each([self.values(net, net.read_replay(batch).next, next_actions) for net in self.target_nets])

    @torch.no_grad()
    def slow_value(self, batch: Batch[Tensor]) -> Tensor:
        """Returns the target nets' lowest value of the actions taken."""
        values = [self.values(target, target.read_replay(batch).now, batch.action) for target in self.target_nets]
        return self.lowest(self._each([self._of_actions_taken(q, batch) for q in values]))

    def lowest(self, values: Values) -> Tensor:
        """Returns the lowest value of `num_target_critics`, which are drawn afresh at each call (Chen et al. 2021)."""
        if isinstance(values, Tensor) and len(values) > max(self.keys.num_target_critics, 2):
            lots = torch.rand(len(values), generator=self.setup.generator, device=values.device)
            drawn = (lots[:, None] > lots).sum(-1) < self.keys.num_target_critics
            values = torch.where(drawn[:, None, None], values, torch.inf)
        return least_of(values)

    def fit(
        self, batch: Batch[Tensor], now: Values, targets: Tensor, scale: Callable[[Tensor], Tensor] = lambda x: x
    ) -> Tensor:
        """Steps all critics toward `targets`, with the loss measured on `scale`. Returns each row's error."""
        loss = self.setup.critic_net.keys.loss_spec
        if isinstance(now, Tensor):
            now = self._of_actions_taken(now, batch)
            losses = loss(scale(now), scale(targets).expand_as(now)).sum(0)
            return self.step(batch, losses, (now - targets).abs().mean(0), now.mean(0))
        first, second = (self._of_actions_taken(values, batch) for values in now)
        losses = loss(scale(first), scale(targets)) + loss(scale(second), scale(targets))
        return self.step(batch, losses, ((first - targets).abs() + (second - targets).abs()) / 2, first)

    def step(self, batch: Batch[Tensor], losses: Tensor, errors: Tensor, values: Tensor) -> Tensor:
        """Descends the mean of `losses` [T, B]. Returns the errors, from which priorities are made."""
        value_step(self.meter, self.optimizers, weighted_mean(losses, batch.weight), values, errors, batch.weight)
        return errors.detach()

    def _of_actions_taken(self, values: Tensor, batch: Batch[Tensor]) -> Tensor:
        return pick(values, batch.action.expand(values.shape[:-1])) if self.discrete else values

    def _each(self, outputs: list[Tensor]) -> Values:
        return outputs[0] if self.ensemble else outputs

    def _make_head(self, width: int) -> nn.Module:
        if self.discrete:
            return QHead(self.setup.critic_net.keys, width, self.setup.spaces.action.choices[0])
        return nn.Sequential(nn.Linear(width, 1), nn.Flatten(-2)) if self.ensemble else ValueHead(width)
