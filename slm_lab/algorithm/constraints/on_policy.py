"""A constraint for policy gradients: the cost advantage, times the multiplier, is added to the reward's."""

import numpy as np
import torch
from torch import Tensor

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.constraints.channel import Constraint, CostCritic
from slm_lab.algorithm.constraints.limit import Limit
from slm_lab.algorithm.parts.minibatches import Minibatches
from slm_lab.algorithm.parts.rollout_values import CHUNK_NUMBERS, split_in_time
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.columns import Column
from slm_lab.lib.derive import derive
from slm_lab.lib.math_util import gae
from slm_lab.net import ValueHead, descend

_RESPONSE_ROUNDS = 10
_LAMBDA = 0.95
_EPOCHS = 4
_MINIBATCHES = 16
_SMALLEST_MINIBATCH = 64


class OnPolicyConstraint(Constraint):
    def __init__(self, keys: Limit, algorithm: Algorithm) -> None:
        setup = algorithm.setup
        frames = algorithm.frequency * setup.num_envs
        super().__init__(keys, algorithm, CostCritic(algorithm, ValueHead, 0, {}), _RESPONSE_ROUNDS * frames)
        self.advantage = f"cost advantage {keys.metric}"
        self.columns = {**self.columns, self.advantage: Column()}
        self.generator = torch.Generator(setup.device)  # its own, so that a slack constraint changes nothing
        size = max(frames // _MINIBATCHES, _SMALLEST_MINIBATCH)
        self.minibatches = Minibatches[tuple[Tensor]](algorithm, size, self.generator)
        self.step = setup.compiler(self._step)
        self.estimate = setup.compiler(self._estimate)

    def advantages(self, batch: Batch[Tensor]) -> Tensor:
        return self.price * batch.extras[self.advantage]

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        rollout = super().__call__(rollout)
        batch = rollout.tensors(self.setup.device)
        values, next_values = self._read(batch)
        advantages = self.estimate(batch.extras[self.cost], values, next_values, self.ends(batch), batch.truncated)
        self.minibatches.keep(batch, (advantages + values,))
        self.generator.manual_seed(derive(self.setup.generator.initial_seed(), self.cost, self.algorithm.rounds))
        with torch.enable_grad():
            for _ in range(_EPOCHS):
                self.minibatches.run_epoch(self.step)
        return rollout.with_extras(**{self.advantage: advantages.numpy(force=True).copy()})

    @torch.no_grad()
    def _read(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the critic's values [T, B] of each row, and of the observation that it led to."""
        net = self.critic.net
        pieces = split_in_time(batch, CHUNK_NUMBERS // batch.obs[0].numel(), net.body.window)
        features = [net.read_rollout(piece) for piece in pieces]
        return torch.cat([net(piece.now) for piece in features]), torch.cat([net(piece.next) for piece in features])

    def _estimate(self, costs: Tensor, values: Tensor, next_values: Tensor, ends: Tensor, cuts: Tensor) -> Tensor:
        return gae(costs / self.critic.scale.unit, values, next_values, ends, cuts, self.algorithm.dials.gamma, _LAMBDA)

    def _step(self, rows: Tensor, real: Tensor) -> Tensor:
        batch, (targets,) = self.minibatches.take(rows, real)
        net = self.critic.net
        loss = weighted_mean((net(net.read_rollout(batch).now) - targets).square(), batch.weight)
        descend(loss, self.critic.optimizer)
        self.meter.record(cost_value_loss=loss)
        return loss.detach()
