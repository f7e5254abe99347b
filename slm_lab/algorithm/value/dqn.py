"""Deep Q-learning. Three choices are independent: who picks the next action, the backup, and what a value is."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from slm_lab.algorithm.base import Round, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged, without_effect
from slm_lab.algorithm.parts.exploration import ExplorationKeys
from slm_lab.algorithm.parts.held_noise import fading_hold
from slm_lab.algorithm.parts.meter import value_step
from slm_lab.algorithm.parts.replay import REPLAYS, ReplayLearnerKeys, n_step_discount
from slm_lab.algorithm.parts.targets import TargetNets, polyak_defaults
from slm_lab.algorithm.value.base import ValueLearner
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Repeats
from slm_lab.lib.math_util import double_q_target
from slm_lab.lib.math_util.targets import pick
from slm_lab.memory import Memory
from slm_lab.net import Q_HEAD_KEYS, TARGET_KEYS, Net, allowed, training, weight_noise

Double = Annotated[
    bool,
    Field(
        description="Use double Q-learning: the online network chooses the next action, and the target network gives "
        "its value."
    ),
]


class QLearningKeys(ExplorationKeys, ReplayLearnerKeys, frozen=True):
    training_batch_iter: Repeats = Field(1, description="The number of gradient steps on each batch.")
    num_step_returns: Repeats = Field(
        3,
        description="The number of rewards that a target sums before it bootstraps (n-step returns). Default: 1 with "
        "hindsight replay.",
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        defaults = super().defaults(context)
        keys: dict[str, Any] = {"training_start_step": max(min(context.max_frame // 50, 1000), context.batch_size)}
        if "training_frequency" not in context.algorithm:  # long rounds cost less for each step
            keys |= {"training_frequency": 128, "training_iter": 64 if context.is_mlp else 32}
        if not context.suits_n_steps:
            keys["num_step_returns"] = 1
        policy = context.algorithm.get("action_policy", defaults["algorithm"]["action_policy"])
        # Holds that outlast a spec's own fall of epsilon bias its n-step targets for the rest of the run.
        is_default_fall = str(policy).lower() == "epsilon_greedy" and "explore_var_spec" not in context.algorithm
        if is_default_fall and not context.spaces.game:  # where the same move again is seldom a push the same way
            keys["noise_steps_spec"] = fading_hold(context.max_frame // 5)
        net = polyak_defaults(context, 0.001 if context.has_large_images else 0.005)
        net |= {"hid_layers": [128, 128], "optim_spec": {"lr": 1e-4 if context.has_large_images else 1e-3}}
        return merged(defaults, algorithm=keys, net=net, memory={"batch_size": 16 if context.recurrent else 64})

    def notices(self, setup: Setup) -> list[str]:
        is_unread = self.noise_steps_spec and not self.action_policy.startswith("epsilon")
        unread = (
            {"noise_steps_spec": "it applies only if action_policy is epsilon_greedy or epsilon_softmax"}
            if is_unread
            else {}
        )
        return super().notices(setup) + without_effect(unread)

    def search_space(self) -> dict[str, list[Any]]:
        steps = {"agent.algorithm.num_step_returns__choice": [1, 3, 5]} if self.num_step_returns > 1 else {}
        return super().search_space() | steps | {"agent.memory.batch_size__choice": [32, 64, 128, 256]}


class DQNKeys(QLearningKeys, frozen=True):
    double: Double = False


class DoubleDQNKeys(DQNKeys, frozen=True):
    """DQN in which the online net picks the next action (van Hasselt et al. 2016)."""

    double: Double = True


class Fit(NamedTuple):
    """How well each row [T, B] fits its target."""

    loss: Tensor
    error: Tensor  # what its priority is made from
    value: Tensor


def td_fit(values: Tensor, targets: Tensor, loss: Callable[[Tensor, Tensor], Tensor]) -> Fit:
    """Returns the loss of Mnih et al. 2015, for the values [T, B] of the actions taken and their targets."""
    return Fit(loss(values, targets), (targets - values).abs(), values)


class Lookahead:
    """The networks' Q-values for a batch, masked and without gradient. Each is computed when first asked for."""

    def __init__(self, algorithm: "DQN", batch: Batch[Tensor]) -> None:
        self._algorithm = algorithm
        self._batch = batch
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
        keys = self._algorithm.keys
        if isinstance(keys, DQNKeys) and keys.double:
            return self._values(self._algorithm.q, self.online.next, self._batch.next_mask)
        return self.next_q

    @torch.no_grad()
    def _values(self, net: Net, features: Tensor, mask: Tensor) -> Tensor:
        return allowed(self._algorithm.action_values(net, features, self._algorithm.setup.generator), mask)


class DQN(ValueLearner):
    """Q-learning from replay, with a target net (Mnih et al. 2015)."""

    Keys: ClassVar[type[QLearningKeys]] = DQNKeys
    keys: QLearningKeys
    target: Net
    memories = REPLAYS
    net_keys = Q_HEAD_KEYS | TARGET_KEYS
    has_target_net: ClassVar[bool] = True
    compilable = True

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.targets = TargetNets(setup)
        self.name_net("target", self.targets.add(self.q, self.optimizer_of("q")) if self.has_target_net else self.q)
        self.update = setup.compiler(self._update)

    def learn(self, memory: Memory) -> None:
        if self.frame > self.keys.training_start_step:
            for _ in range(self.keys.training_iter):
                batch = memory.borrow(self.frame)
                for _ in range(self.keys.training_batch_iter):
                    errors = self.update(batch)
                    self.gradient_steps += 1
                memory.feedback(errors)
        self.targets.follow(self.targets.due(self.last_round, self.frame))

    def _update(self, batch: Batch[Tensor]) -> Tensor:
        ahead = Lookahead(self, batch)
        with weight_noise(self.noisy_layers(), self.setup.generator):
            with training(self.q):
                hidden = self.q.hidden(ahead.online.now)
            fit = self.fit(hidden, batch, ahead)
        loss = weighted_mean(fit.loss, batch.weight)
        value_step(self.meter, self.optimizers, loss, fit.value, fit.error, batch.weight)
        return fit.error.detach()

    # What a variant changes, besides `make_head`, `action_values` and `explore`

    def backup(self, batch: Batch[Tensor], ahead: Lookahead) -> Tensor:
        """Returns the reward, plus the target net's discounted value of the best next action if there is one."""
        return double_q_target(batch.reward, ahead.chooser, ahead.next_q, batch.terminated, self.discount(batch))

    def fit(self, hidden: Tensor, batch: Batch[Tensor], ahead: Lookahead) -> Fit:
        """Compares the online head's outputs on `hidden` with their targets."""
        values = pick(self.q.head(hidden), batch.action)
        return td_fit(values, self.backup(batch, ahead), self.setup.net.keys.loss_spec)

    def discount(self, batch: Batch[Tensor]) -> Tensor:
        return n_step_discount(self.dials.gamma, batch, self.keys.num_step_returns)

    def work(self, batch_frames: int | None) -> Round:
        return Round(self.keys.training_iter * self.keys.training_batch_iter, batch_frames)


class VanillaDQN(DQN):
    """Q-learning from replay, with no target net (Mnih et al. 2013)."""

    Keys = QLearningKeys
    net_keys = Q_HEAD_KEYS
    has_target_net = False
    compilable = True
