"""SARSA (Rummery and Niranjan 1994)."""

import torch
from pydantic import Field
from torch import Tensor

from slm_lab.algorithm.base import Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.exploration import ExplorationKeys, tanh_net
from slm_lab.algorithm.parts.meter import value_step
from slm_lab.algorithm.value.base import ValueLearner
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Repeats, Steps
from slm_lab.lib.math_util import nstep_returns
from slm_lab.lib.math_util.targets import pick
from slm_lab.memory import Memory
from slm_lab.net import training, weight_noise


class SARSAKeys(ExplorationKeys, frozen=True):
    training_frequency: Steps = Field(
        8,
        description="The number of steps of each environment instance between updates. With OnPolicyReplay it counts "
        "episodes.",
    )
    num_step_returns: Repeats = Field(
        1, description="The number of rewards that a target sums before it bootstraps (n-step returns)."
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        keys = {"training_frequency": 1} if context.memory == "OnPolicyReplay" else {}
        return merged(super().defaults(context), algorithm=keys, net=tanh_net(context))


def sarsa_targets(batch: Batch[Tensor], next_q: Tensor, drawn: Tensor, gamma: Tensor, n: int) -> Tensor:
    """Returns n-step returns that bootstrap from the action taken next (Sutton and Barto 2018, eq. 7.4).

    The next row has that action, except at a time limit and at the end: there the `drawn` one stands in.
    """
    next_action = torch.cat([torch.where(batch.truncated[:-1], drawn[:-1], batch.action[1:]), drawn[-1:]])
    return nstep_returns(batch.reward, pick(next_q, next_action), batch.terminated, batch.truncated, gamma, n)


class SARSA(ValueLearner):
    """Learns the values of the exploring policy itself, one step for each rollout."""

    Keys = SARSAKeys
    keys: SARSAKeys
    compilable = True

    def __init__(self, keys: SARSAKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.update = self._update if setup.whole_episodes else setup.compiler(self._update)

    def learn(self, memory: Memory) -> None:
        self.update(memory.sample(self.frame))
        self.gradient_steps += 1

    @torch.no_grad()
    def targets(self, batch: Batch[Tensor], next_q: Tensor) -> Tensor:
        drawn = self.explore(next_q, batch.next_mask, self.setup.generator)
        return sarsa_targets(batch, next_q, drawn, self.dials.gamma, self.keys.num_step_returns)

    def _update(self, batch: Batch[Tensor]) -> None:
        features = self.q.read_rollout(batch)
        with weight_noise(self.noisy_layers(), self.setup.generator):
            with training(self.q):
                taken = pick(self.q(features.now), batch.action)
            targets = self.targets(batch, self.q(features.next))
        loss = weighted_mean(self.setup.net.keys.loss_spec(taken, targets), batch.weight)
        value_step(self.meter, self.optimizers, loss, taken, (targets - taken).abs(), batch.weight)
