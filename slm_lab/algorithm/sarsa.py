"""SARSA (Rummery and Niranjan 1994)."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from slm_lab.algorithm.action_values import ActionValueLearner, ExplorationKeys
from slm_lab.algorithm.base import Given, Setup
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Count
from slm_lab.lib.math_util import nstep_returns
from slm_lab.lib.math_util.targets import pick
from slm_lab.memory import Memory
from slm_lab.net.layers import training, weight_noise
from slm_lab.net.optimizer import descend


class SARSAKeys(ExplorationKeys, frozen=True):
    training_frequency: Count = Field(8, description="Vector steps in a round; with OnPolicyReplay, episodes.")
    num_step_returns: Count = Field(1, description="Rewards summed before a target bootstraps.")


class SARSA(ActionValueLearner):
    """Learns the values of the exploring policy itself, one step for each rollout."""

    Keys = SARSAKeys
    prefers_tanh = True

    def __init__(self, keys: SARSAKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.update = self._update if setup.whole_episodes else setup.compiler(self._update)

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        defaults = super().defaults(given)
        if given.memory == "OnPolicyReplay":
            defaults["algorithm"]["training_frequency"] = 1
        return defaults

    def learn(self, memory: Memory) -> None:
        self.update(memory.sample(self.frame))
        self.gradient_steps += 1

    @torch.no_grad()
    def targets(self, batch: Batch[Tensor], next_q: Tensor) -> Tensor:
        # The next row has the action taken next, except at a time limit and at the end: there one is drawn.
        drawn = self.explore(next_q, batch.next_mask, self.setup.generator)
        next_action = torch.cat([torch.where(batch.truncated[:-1], drawn[:-1], batch.action[1:]), drawn[-1:]])
        ends, n = (batch.terminated, batch.truncated), self.keys.num_step_returns
        return nstep_returns(batch.reward, pick(next_q, next_action), *ends, self.dials.gamma, n)

    def _update(self, batch: Batch[Tensor]) -> None:
        reading = self.q.read_rollout(batch)
        with weight_noise(self.noisy_layers(), self.setup.generator):
            with training(self.q):
                taken = pick(self.q(reading.now), batch.action)
            targets = self.targets(batch, self.q(reading.next))
        loss = weighted_mean(self.setup.net.keys.loss_spec(taken, targets), batch.weight)
        q_value, td_error = (weighted_mean(x, batch.weight) for x in (taken, (targets - taken).abs()))
        self.meter.record(loss=loss, q_value=q_value, td_error=td_error, grad_norm=descend(loss, *self.optimizers))
