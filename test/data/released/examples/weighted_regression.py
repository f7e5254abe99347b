"""An algorithm of your own."""

from pydantic import Field

from slm_lab.extend import Algorithm, LearnerKeys, PolicyHead, descend, training, weighted_mean
from slm_lab.lib.math_util import calc_returns, standardize


class WeightedRegression(Algorithm):
    """Imitates its own actions, each weighted by the exponential of the return that followed."""

    class Keys(LearnerKeys, frozen=True):
        training_frequency: int = Field(128, gt=0, description="Vector steps in a round.")
        temperature: float = Field(1.0, gt=0, description="Lower values favour the best returns more.")

    memories = ("OnPolicyBatchReplay",)
    metrics = ("loss", "grad_norm", "entropy")
    compilable = True

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        space = setup.spaces.action
        self.add_net("actor", setup.net, lambda width: PolicyHead(setup.net.keys, width, space, keys.action_pdtype))
        self.update = setup.compiler(self._update)

    def policy(self, features, mask):
        actor = self.nets[0]
        return actor.head.distribution(actor(features), mask)

    def choose(self, features, mask, generator):
        return self.policy(features, mask).draw(generator)

    def learn(self, memory):
        self.update(memory.sample(self.frame))
        self.gradient_steps += 1

    def _update(self, batch):
        returns = calc_returns(batch.reward, batch.terminated | batch.truncated, self.dials.gamma)
        weights = (standardize(returns) / self.dials.temperature).exp().clamp(max=20)
        with training(*self.nets):
            policy = self.policy(self.nets[0].read_rollout(batch).now, batch.mask)
        loss = -weighted_mean(weights * policy.log_prob(batch.action), batch.weight)
        entropy = weighted_mean(policy.entropy(), batch.weight)
        self.meter.record(loss=loss, entropy=entropy, grad_norm=descend(loss, *self.optimizers))
