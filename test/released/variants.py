"""A user's file, written from the docs of 0.2. It stands for programs that cannot be edited, so do not adapt it."""

import numpy as np
import torch
from pydantic import Field

from slm_lab.extend import (
    DQN,
    PPO,
    Batch,
    DQNKeys,
    Layout,
    Memory,
    MemoryKeys,
    PPOKeys,
    QHead,
    Request,
    Schedule,
    Transform,
    weighted_mean,
)
from slm_lab.lib.math_util import double_q_target


def taken(values, actions):
    return values.gather(-1, actions.long().unsqueeze(-1)).squeeze(-1)


class RestatedDQN(DQN):
    """DQN's own formulas, with no call to the methods that they replace."""

    compilable = True

    def make_head(self, width):
        return QHead(self.setup.net.keys, width, self.setup.spaces.action.choices[0])

    def action_values(self, net, features, generator):
        return net(features)

    def explore(self, values, mask, generator):
        if generator is None:
            return values.argmax(-1)
        draws = torch.rand((*values.shape[:-1], 1 + values.shape[-1]), generator=generator, device=values.device)
        return torch.where(draws[..., :1] < self.dials.explore_var, draws[..., 1:], values).argmax(-1)

    def backup(self, batch, ahead):
        discount = self.dials.gamma**batch.steps
        return double_q_target(batch.reward, ahead.chooser, ahead.next_q, batch.terminated, discount)

    def fit(self, hidden, batch, ahead):
        value = taken(self.q.head(hidden), batch.action)
        error = value - self.backup(batch, ahead)
        return super().fit(hidden, batch, ahead)._replace(loss=error.square(), error=error.abs(), value=value)


class GapDQN(DQN):
    """Advantage learning with an absolute loss."""

    class Keys(DQNKeys, frozen=True):
        gap: float = Field(0.25, description="The share of the action gap that is taken off a target.")
        horizon: float = Field(0.5, description="The discount, in place of gamma.")

    metrics = (*DQN.metrics, "gap")

    @torch.no_grad()
    def backup(self, batch, ahead):
        self.meter.record(gap=self.dials.gap)
        target = double_q_target(batch.reward, ahead.chooser, ahead.next_q, batch.terminated, self.dials.horizon)
        return target - self.dials.gap * (ahead.q.amax(-1) - taken(ahead.q, batch.action))

    def fit(self, hidden, batch, ahead):
        fit = super().fit(hidden, batch, ahead)
        return fit._replace(loss=fit.error)


class ConstantHead(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.values = torch.nn.Parameter(torch.tensor([1.0, 3.0]))

    def forward(self, hidden):
        return self.values.expand(*hidden.shape[:-1], 2)


class StubbornDQN(DQN):
    """Takes action 0 although it values it at 1 and the other at 3, and moves that value toward 5."""

    def make_head(self, width):
        return ConstantHead()

    def explore(self, values, mask, generator):
        return values.new_zeros(len(values), dtype=torch.long)

    def backup(self, batch, ahead):
        return torch.full_like(batch.reward, 5.0)


class RestatedPPO(PPO):
    """PPO's own formulas, with no call to the methods that they replace."""

    compilable = True

    def step_objective(self, ratio, advantages):
        eps = self.dials.clip_eps
        return torch.minimum(ratio * advantages, ratio.clamp(1 - eps, 1 + eps) * advantages)

    def actor_loss(self, gains, policy, batch):
        policy_loss = -weighted_mean(gains, batch.weight)
        entropy = weighted_mean(policy.entropy(), batch.weight)
        self.meter.record(policy_loss=policy_loss, entropy=entropy)
        return self.dials.policy_loss_coef * policy_loss - self.dials.entropy_coef * entropy

    def critic_loss(self, values, estimates, batch):
        value_loss = weighted_mean((values - estimates.targets).square(), batch.weight)
        self.meter.record(value_loss=value_loss)
        return self.dials.val_loss_coef * value_loss


class Quartered(Transform):
    def __call__(self, rollout):
        rollout.reward[:] /= 4
        return rollout


class TunedPPO(PPO):
    """Each override does what a key of PPO could, and the built-in step must heed it."""

    class Keys(PPOKeys, frozen=True):
        bonus_spec: Schedule = Field(Schedule(start_val=0.0), description="The weight of the entropy bonus.")
        share: float = Field(0.25, description="The weight of the policy's objective.")

    metrics = (*PPO.metrics, "share")
    compilable = True

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.add_transform(Quartered())

    def prepare(self, batch):
        estimates = super().prepare(batch)
        return estimates._replace(advantages=4 * estimates.advantages)

    def step_objective(self, ratio, advantages):
        return 2 * super().step_objective(ratio, advantages)

    def actor_loss(self, gains, policy, batch):
        self.meter.record(share=self.dials.share)
        policy_loss = -weighted_mean(self.dials.share * gains, batch.weight)
        return policy_loss - self.dials.bonus * weighted_mean(policy.entropy(), batch.weight)

    def critic_loss(self, values, estimates, batch):
        return 0.25 * weighted_mean((values - estimates.targets).abs(), batch.weight)


class LastRollout(Memory):
    """OnPolicyBatchReplay, from nothing."""

    class Keys(MemoryKeys, frozen=True):
        pass

    @classmethod
    def layout(cls, keys, needs):
        frames = needs.frequency * needs.num_envs
        return Layout(frames, frames, frames * needs.row_bytes)

    def request(self, frame):
        return Request(self.needs.frequency)

    def add(self, rollout):
        obs, mask, first, state, action, log_prob, reward, *rest = map(np.copy, rollout)
        self.kept = Batch(obs, mask, first, state, action, log_prob, reward, *rest)
        return True

    def sample(self, frame):
        return self.kept.tensors(self.needs.device)
