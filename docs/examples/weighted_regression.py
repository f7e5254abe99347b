"""Advantage-weighted regression (Peng et al. 2019), on fresh rollouts."""

from typing import NamedTuple

import torch
from pydantic import Field

from slm_lab.extend import Algorithm, LearnerKeys, Minibatches, PolicyHead, ValueHead, descend, training, weighted_mean
from slm_lab.lib.math_util import gae, standardize


class RegressionKeys(LearnerKeys, frozen=True):
    training_frequency: int = Field(128, gt=0, description="Vector steps between updates.")
    training_epoch: int = Field(4, gt=0, description="Passes over each rollout.")
    minibatch_size: int = Field(64, gt=0, description="Frames in a gradient step.")
    lam: float = Field(0.95, ge=0, le=1, description="The lambda of the critic's targets.")
    temperature: float = Field(1, gt=0, description="Lower values favour the best actions more.")


class Targets(NamedTuple):
    returns: torch.Tensor
    advantages: torch.Tensor


def weighted_likelihood(log_prob, advantages, temperature):
    """Each action is imitated in proportion to the exponential of its advantage, up to 20. All [T, B]."""
    return log_prob * (advantages / temperature).exp().clamp(max=20)


class WeightedRegression(Algorithm):
    """Regresses a critic on returns, and a policy on its own better actions."""

    Keys = RegressionKeys
    memories = ("OnPolicyBatchReplay",)
    metrics = ("loss", "grad_norm", "entropy")
    has_critic = True
    compilable = True

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        space = setup.spaces.action
        self.add_net("actor", setup.net, lambda width: PolicyHead(setup.net.keys, width, space, keys.action_pdtype))
        self.add_net("critic", setup.critic_net, ValueHead)
        self.rollout = Minibatches(self, keys.minibatch_size)
        self.step = setup.compiler(self._step)

    def choose(self, features, mask, generator):
        return self.actor.policy(features, mask).draw(generator)

    def learn(self, memory):
        batch = memory.sample(self.frame)
        self.rollout.keep(batch, self.targets(batch))
        for _ in range(self.keys.training_epoch):
            for minibatch in self.rollout.shuffled():
                self.step(*minibatch)
                self.gradient_steps += 1

    @torch.no_grad()
    def targets(self, batch):
        seen = self.critic.read_rollout(batch)
        values, ends = self.critic(seen.now), (batch.terminated, batch.truncated)
        advantages = gae(batch.reward, values, self.critic(seen.next), *ends, self.dials.gamma, self.dials.lam)
        return Targets(values + advantages, standardize(advantages))

    def _step(self, *minibatch):
        batch, targets = self.rollout.take(*minibatch)
        with training(*self.nets):
            policy = self.actor.policy(self.actor.read_rollout(batch).now, batch.mask)
            values = self.critic(self.critic.read_rollout(batch).now)
        likelihood = weighted_likelihood(policy.log_prob(batch.action), targets.advantages, self.dials.temperature)
        loss = weighted_mean((values - targets.returns).square() - likelihood, batch.weight)
        entropy = weighted_mean(policy.entropy(), batch.weight)
        self.meter.record(loss=loss, entropy=entropy, grad_norm=descend(loss, *self.optimizers))
