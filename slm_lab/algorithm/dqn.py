"""Deep Q-learning. Three choices are independent: who picks the next action, the backup, and what a value is."""

from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from slm_lab.algorithm.action_values import ActionValueLearner, ExplorationKeys
from slm_lab.algorithm.base import Given, Round, Setup
from slm_lab.algorithm.off_policy import ReplayLearner, ReplayLearnerKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Count
from slm_lab.lib.math_util import double_q_target
from slm_lab.lib.math_util.targets import pick
from slm_lab.memory import Memory
from slm_lab.net.distributions import allowed
from slm_lab.net.keys import Q_HEAD_KEYS, TARGET_KEYS
from slm_lab.net.layers import training, weight_noise
from slm_lab.net.net import Net
from slm_lab.net.optimizer import descend


class VanillaDQNKeys(ExplorationKeys, ReplayLearnerKeys, frozen=True):
    training_batch_iter: Count = Field(1, description="Gradient steps on each batch.")


class DQNKeys(VanillaDQNKeys, frozen=True):
    double: bool = Field(False, description="The online net picks the next action, and the target net scores it.")


class Lookahead:
    """What the nets make of a batch, without gradient and with forbidden actions ruled out. Each part is lazy."""

    def __init__(self, algorithm: "VanillaDQN", batch: Batch[Tensor]) -> None:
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
        if not getattr(self._algorithm.keys, "double", False):
            return self.next_q
        return self._values(self._algorithm.q, self.online.next, self._batch.next_mask)

    @torch.no_grad()
    def _values(self, net: Net, features: Tensor, mask: Tensor) -> Tensor:
        return allowed(self._algorithm.action_values(net, features, self._algorithm.setup.generator), mask)


class Fit(NamedTuple):
    """For each row, [T, B]."""

    loss: Tensor
    error: Tensor  # what its priority is made from
    value: Tensor


class VanillaDQN(ActionValueLearner, ReplayLearner):
    """Q-learning from replay, with no target net (Mnih et al. 2013)."""

    Keys: ClassVar[Any] = VanillaDQNKeys
    memories = ReplayLearner.memories
    presets: ClassVar[dict[str, dict[str, Any]]] = {}  # how a variant's defaults differ
    cheap_steps: ClassVar[bool] = False  # if so, an MLP takes twice as many by default
    prefers_tanh: ClassVar[bool] = True

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.update = setup.compiler(self._update)

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        defaults = super().defaults(given._replace(net={**cls.presets.get("net", {}), **given.net}))
        defaults["algorithm"]["training_start_step"] = given.batch_size
        if "training_frequency" not in given.algorithm:
            # Long rounds hold the target net still, although by default it is replaced after each of them.
            cheap = cls.cheap_steps and given.net_type in ("MLPNet", "DuelingMLPNet")
            defaults["algorithm"] |= {"training_frequency": 256, "training_iter": 128 if cheap else 64}
        defaults["memory"]["batch_size"] = 16 if given.net_type == "RecurrentNet" else 64
        return {block: keys | cls.presets.get(block, {}) for block, keys in defaults.items()}

    @property
    def target(self) -> Net:
        return self.target_nets[0] if self.target_nets else self.q

    def work(self, batch_frames: int | None) -> Round:
        return Round(self.keys.training_iter * self.keys.training_batch_iter, batch_frames)

    def learn(self, memory: Memory) -> None:
        for _ in range(self.keys.training_iter * self.started):
            batch = memory.sample(self.frame)
            for _ in range(self.keys.training_batch_iter):
                errors = self.update(batch)
                self.gradient_steps += 1
            memory.feedback(errors)
        self.update_targets(self.target_updates_due())

    def backup(self, batch: Batch[Tensor], ahead: Lookahead) -> Tensor:
        return double_q_target(batch.reward, ahead.chooser, ahead.next_q, batch.terminated, self.discount(batch))

    def fit(self, hidden: Tensor, batch: Batch[Tensor], ahead: Lookahead) -> Fit:
        """Compare the online head's outputs on `hidden` with their targets."""
        taken, targets = pick(self.q.head(hidden), batch.action), self.backup(batch, ahead)
        return Fit(self.setup.net.keys.loss_spec(taken, targets), (targets - taken).abs(), taken)

    def _update(self, batch: Batch[Tensor]) -> Tensor:
        ahead = Lookahead(self, batch)
        with weight_noise(self.noisy_layers(), self.setup.generator):
            with training(self.q):
                hidden = self.q.hidden(ahead.online.now)
            fit = self.fit(hidden, batch, ahead)
        loss, real = weighted_mean(fit.loss, batch.weight), batch.weight.sign()
        q_value, td_error = weighted_mean(fit.value, real), weighted_mean(fit.error, real)
        self.meter.record(loss=loss, q_value=q_value, td_error=td_error, grad_norm=descend(loss, *self.optimizers))
        return fit.error.detach()


class DQN(VanillaDQN):
    """Q-learning from replay, with a target net (Mnih et al. 2015)."""

    Keys: ClassVar[Any] = DQNKeys
    net_keys = Q_HEAD_KEYS | TARGET_KEYS
    cheap_steps, prefers_tanh = True, False

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.add_target(self.q, self.optimizers[0])


class DoubleDQN(DQN):
    """DQN in which the online net picks the next action (van Hasselt et al. 2016)."""

    presets = {"algorithm": {"double": True}}
