"""Deep Q-learning. Three choices are independent: who picks the next action, the backup, and what a value is."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Algorithm, Round, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext
from slm_lab.algorithm.parts.exploration import Exploration, ExplorationKeys
from slm_lab.algorithm.parts.meter import value_step
from slm_lab.algorithm.parts.replay import REPLAYS, ReplayLearnerKeys, n_step_discount
from slm_lab.algorithm.parts.targets import TargetNets
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Repeats
from slm_lab.lib.math_util import double_q_target
from slm_lab.lib.math_util.targets import pick
from slm_lab.memory import Memory
from slm_lab.net.distributions import allowed
from slm_lab.net.heads import QHead
from slm_lab.net.keys import Q_HEAD_KEYS, TARGET_KEYS
from slm_lab.net.layers import NoisyLinear, training, weight_noise
from slm_lab.net.net import Net
from slm_lab.net.optimizer import Optimizer

Double = Annotated[bool, Field(description="The online net picks the next action, and the target net scores it.")]


class QLearningKeys(ExplorationKeys, ReplayLearnerKeys, frozen=True):
    training_batch_iter: Repeats = Field(1, description="Gradient steps on each batch.")

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        defaults = super().defaults(given._replace(net={**algorithm.presets.get("net", {}), **given.net}), algorithm)
        defaults["algorithm"]["training_start_step"] = given.batch_size
        if "training_frequency" not in given.algorithm:
            # Long rounds hold the target net still, although by default it is replaced after each of them.
            cheap = algorithm.cheap_steps and given.is_mlp
            defaults["algorithm"] |= {"training_frequency": 256, "training_iter": 128 if cheap else 64}
        defaults["memory"]["batch_size"] = 16 if given.recurrent else 64
        return {block: keys | algorithm.presets.get(block, {}) for block, keys in defaults.items()}


class DQNKeys(QLearningKeys, frozen=True):
    double: Double = False


class DoubleDQNKeys(DQNKeys, frozen=True):
    """DQN in which the online net picks the next action (van Hasselt et al. 2016)."""

    double: Double = True


class Fit(NamedTuple):
    """For each row, [T, B]."""

    loss: Tensor
    error: Tensor  # what its priority is made from
    value: Tensor


def td_fit(values: Tensor, targets: Tensor, loss: Callable[[Tensor, Tensor], Tensor]) -> Fit:
    """The loss of Mnih et al. 2015, for the values of the actions taken and their targets. All [T, B]."""
    return Fit(loss(values, targets), (targets - values).abs(), values)


class Lookahead:
    """What the nets make of a batch, without gradient and with forbidden actions ruled out. Each part is lazy."""

    def __init__(self, algorithm: "DQN", batch: Batch[Tensor]) -> None:
        self._algorithm, self._batch = algorithm, batch
        self.online = algorithm.q.read_replay(batch)
        self.target = algorithm.target.read_replay(batch) if algorithm.targets else self.online

    @cached_property
    def q(self) -> Tensor:
        """The target net's values now."""
        return self._values(self._algorithm.target, self.target.now, self._batch.mask)

    @cached_property
    def next_q(self) -> Tensor:
        """The target net's next values."""
        return self._values(self._algorithm.target, self.target.next, self._batch.next_mask)

    @cached_property
    def chooser(self) -> Tensor:
        """The values by which the next action is picked."""
        if isinstance(keys := self._algorithm.keys, DQNKeys) and keys.double:
            return self._values(self._algorithm.q, self.online.next, self._batch.next_mask)
        return self.next_q

    @torch.no_grad()
    def _values(self, net: Net, features: Tensor, mask: Tensor) -> Tensor:
        return allowed(self._algorithm.action_values(net, features, self._algorithm.setup.generator), mask)


class DQN(Algorithm):
    """Q-learning from replay, with a target net (Mnih et al. 2015)."""

    Keys: ClassVar[type[QLearningKeys]] = DQNKeys
    keys: QLearningKeys
    actions = ("discrete",)
    memories = REPLAYS
    net_keys = Q_HEAD_KEYS | TARGET_KEYS
    metrics = ("loss", "q_value", "td_error", "grad_norm")
    has_target_net: ClassVar[bool] = True
    presets: ClassVar[Defaults] = {}  # how a variant's defaults differ
    cheap_steps: ClassVar[bool] = True  # if so, an MLP takes twice as many by default
    prefers_tanh: ClassVar[bool] = False  # on small tasks, where with ReLU it stalls

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self._exploration = Exploration(self, keys)
        self.targets = TargetNets(setup)
        self.target_nets: list[Net] = []  # in the order added
        q, optimizer = self.add_net("q", setup.net, self.make_head)
        if self.has_target_net:
            self.add_target(q, optimizer)
        self.update = setup.compiler(self._update)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        with weight_noise(self.noisy_layers(), generator, per_row=True):
            values = self.action_values(self.q, features, generator)
        return self.explore(values, mask, generator), values.new_zeros(len(values))

    # The round

    def learn(self, memory: Memory) -> None:
        for _ in range(self.keys.training_iter if self.started else 0):
            batch = memory.sample(self.frame)
            for _ in range(self.keys.training_batch_iter):
                errors = self.update(batch)
                self.gradient_steps += 1
            memory.feedback(errors)
        self.update_targets(self.target_updates_due())

    def _update(self, batch: Batch[Tensor]) -> Tensor:
        ahead = Lookahead(self, batch)
        with weight_noise(self.noisy_layers(), self.setup.generator):
            with training(self.q):
                hidden = self.q.hidden(ahead.online.now)
            fit = self.fit(hidden, batch, ahead)
        loss = weighted_mean(fit.loss, batch.weight)
        value_step(self.meter, self.optimizers, loss, fit.value, fit.error, batch.weight)
        return fit.error.detach()

    # What a variant changes

    def backup(self, batch: Batch[Tensor], ahead: Lookahead) -> Tensor:
        """The reward, plus the target net's discounted value of the best next action, unless the episode ended."""
        return double_q_target(batch.reward, ahead.chooser, ahead.next_q, batch.terminated, self.discount(batch))

    def fit(self, hidden: Tensor, batch: Batch[Tensor], ahead: Lookahead) -> Fit:
        """Compare the online head's outputs on `hidden` with their targets."""
        values = pick(self.q.head(hidden), batch.action)
        return td_fit(values, self.backup(batch, ahead), self.setup.net.keys.loss_spec)

    def make_head(self, width: int) -> nn.Module:
        return QHead(self.setup.net.keys, width, self.setup.spaces.action.choices[0])

    def action_values(self, net: Net, features: Tensor, generator: Generator | None) -> Tensor:
        """Expected values [..., A]. Without a generator the answer is always the same."""
        return net(features)

    def explore(self, values: Tensor, mask: Tensor, generator: Generator | None) -> Tensor:
        return self._exploration(values, mask, generator)

    # Its parts

    @property
    def q(self) -> Net:
        return self.nets[0]

    @property
    def target(self) -> Net:
        return self.target_nets[0] if self.target_nets else self.q

    @property
    def started(self) -> bool:
        return self.frame > self.keys.training_start_step

    def discount(self, batch: Batch[Tensor]) -> Tensor:
        return n_step_discount(self.dials.gamma, batch, self.keys.num_step_returns)

    def noisy_layers(self) -> list[NoisyLinear]:
        return self._exploration.noisy_layers()

    def add_target(self, net: Net, optimizer: Optimizer) -> None:
        self.target_nets.append(self.targets.add(net, optimizer))

    def target_updates_due(self) -> int:
        return self.targets.due(self.last_round, self.frame)

    def update_targets(self, times: int) -> None:
        self.targets.follow(times)

    def work(self, batch_frames: int | None) -> Round:
        return Round(self.keys.training_iter * self.keys.training_batch_iter, batch_frames)


class VanillaDQN(DQN):
    """Q-learning from replay, with no target net (Mnih et al. 2013)."""

    Keys = QLearningKeys
    net_keys, has_target_net = Q_HEAD_KEYS, False
    cheap_steps, prefers_tanh = False, True
