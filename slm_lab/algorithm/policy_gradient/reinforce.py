"""REINFORCE (Williams 1992)."""

from pydantic import Field
from torch import Generator, Tensor

from slm_lab.algorithm.base import ANY_ACTIONS, Algorithm, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.advantages import AdvantageScaler
from slm_lab.algorithm.policy_gradient.keys import PolicyKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Steps
from slm_lab.lib.math_util import calc_returns
from slm_lab.memory import Memory
from slm_lab.net import Net, PolicyHead, descend, training


class ReinforceKeys(PolicyKeys, frozen=True):
    training_frequency: Steps = Field(
        2,
        description="The number of episodes between updates. With OnPolicyBatchReplay it counts steps of each "
        "environment instance.",
    )
    center_return: bool = Field(
        False,
        description="Subtract the batch's mean return as a baseline. `normalize_advantages: standardize` also does "
        "this.",
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        frequency = {"OnPolicyBatchReplay": 256, "OnPolicyCrossEntropy": 16}.get(context.memory or "", 2)
        return merged(super().defaults(context), algorithm={"training_frequency": frequency})


def reinforce_loss(log_prob: Tensor, returns: Tensor, weight: Tensor) -> Tensor:
    """Returns the loss whose gradient is minus the update of Williams 1992, section 5. All are [T, B]."""
    return -weighted_mean(log_prob * returns, weight)


class Reinforce(Algorithm):
    """The policy gradient on Monte Carlo returns, with no critic."""

    Keys = ReinforceKeys
    keys: ReinforceKeys
    actor: Net
    actions = ANY_ACTIONS
    memories = ("OnPolicyReplay", "OnPolicyBatchReplay", "OnPolicyCrossEntropy")
    net_keys = frozenset({"log_std_init"})
    metrics = ("loss", "policy_loss", "entropy", "grad_norm")
    more_dials = {"entropy_coef": 0.0}
    compilable = True

    def __init__(self, keys: ReinforceKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        space = setup.spaces.action
        self.scale_advantages = AdvantageScaler(keys.normalize_advantages).to(setup.device)
        self.add_net("actor", setup.net, lambda width: PolicyHead(setup.net.keys, width, space, keys.action_pdtype))
        self.update = self._update if setup.whole_episodes else setup.compiler(self._update)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        return self.actor.policy(features, mask).draw(generator)

    def action_probabilities(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.actor.policy(features, mask).probabilities()

    def learn(self, memory: Memory) -> None:
        self.update(memory.sample(self.frame))
        self.gradient_steps += 1

    def _update(self, batch: Batch[Tensor]) -> None:
        returns = calc_returns(batch.reward, batch.terminated | batch.truncated, self.dials.gamma)
        if self.keys.center_return:
            returns = returns - weighted_mean(returns, batch.weight)
        returns = self.scale_advantages(returns, batch.weight)
        with training(self.actor):
            policy = self.actor.policy(self.actor.read_rollout(batch).now, batch.mask)
        policy_loss = reinforce_loss(policy.log_prob(batch.action), returns, batch.weight)
        entropy = weighted_mean(policy.entropy(), batch.weight)
        loss = self.dials.policy_loss_coef * policy_loss - self.dials.entropy_coef * entropy
        grad_norm = descend(loss, *self.optimizers)
        self.meter.record(loss=loss, policy_loss=policy_loss, entropy=entropy, grad_norm=grad_norm)
