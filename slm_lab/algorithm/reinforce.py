"""REINFORCE (Williams 1992)."""

from typing import Any

from pydantic import Field
from torch import Tensor

from slm_lab.algorithm.base import Given, Setup
from slm_lab.algorithm.policy_gradient import PolicyGradient, PolicyKeys
from slm_lab.lib.batch import Batch
from slm_lab.lib.keys import Count
from slm_lab.lib.math_util import calc_returns, center_mean
from slm_lab.net.layers import training
from slm_lab.net.optimizer import descend


class ReinforceKeys(PolicyKeys, frozen=True):
    training_frequency: Count = Field(2, description="Episodes in a round; with OnPolicyBatchReplay, vector steps.")
    center_return: bool = Field(False, description="Subtract the batch's mean return. Standardising does so too.")


class Reinforce(PolicyGradient):
    """The policy gradient on Monte Carlo returns, with no critic."""

    Keys = ReinforceKeys
    memories = ("OnPolicyReplay", "OnPolicyBatchReplay", "OnPolicyCrossEntropy")

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.add_net("actor", setup.net, self.make_policy_head)

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        frequency = {"OnPolicyBatchReplay": 256, "OnPolicyCrossEntropy": 16}.get(given.memory or "", 2)
        return super().defaults(given) | {"algorithm": {"training_frequency": frequency}}

    def _update(self, batch: Batch[Tensor]) -> None:
        returns = calc_returns(batch.reward, batch.terminated | batch.truncated, self.dials.gamma)
        advantages = self.scale_advantages(center_mean(returns) if self.keys.center_return else returns, batch.weight)
        actor = self.nets[0]
        with training(actor):
            policy = self.policy(actor.hidden(actor.read_rollout(batch).now), batch.mask)
        loss = self.actor_loss(policy.log_prob(batch.action) * advantages, policy, batch)
        self.meter.record(loss=loss, grad_norm=descend(loss, *self.optimizers))
