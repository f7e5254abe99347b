"""A user's file, written against the release. It stands for programs that cannot be edited, so do not adapt it."""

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
    descend,
    training,
    weighted_mean,
)
from slm_lab.lib.math_util import double_q_target, gae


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

    def discount(self, batch):
        return self.dials.gamma**batch.steps

    def backup(self, batch, ahead):
        return double_q_target(batch.reward, ahead.chooser, ahead.next_q, batch.terminated, self.discount(batch))

    def fit(self, hidden, batch, ahead):
        value, target = taken(self.q.head(hidden), batch.action), self.backup(batch, ahead)
        loss = self.setup.net.keys.loss_spec(value, target)
        return super().fit(hidden, batch, ahead)._replace(loss=loss, error=(target - value).abs(), value=value)

    def learn(self, memory):
        if self.started:
            for _ in range(self.keys.training_iter):
                memory.feedback(self.update(memory.sample(self.frame)))
                self.gradient_steps += 1
        self.update_targets(self.target_updates_due())


class GapDQN(DQN):
    """Double advantage learning with a dueling head and an absolute loss, from the nets' own readings."""

    class Keys(DQNKeys, frozen=True):
        gap: float = Field(0.0, description="The share of the action gap that is taken off a target.")
        horizon: float = Field(0.5, description="The discount, in place of gamma.")

    presets = {"algorithm": {"gap": 0.25}, "net": {"dueling": True}}
    metrics = (*DQN.metrics, "gap", "mismatch")

    def discount(self, batch):
        return self.dials.horizon**batch.steps

    @torch.no_grad()
    def backup(self, batch, ahead):
        now, following = self.target(ahead.target.now), self.target(ahead.target.next)
        mismatch = (now - ahead.q).abs() + (following - ahead.next_q).abs() + (ahead.chooser - following).abs()
        self.meter.record(gap=self.dials.gap, mismatch=mismatch.sum())
        target = double_q_target(
            batch.reward, self.q(ahead.online.next), following, batch.terminated, self.discount(batch)
        )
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
    """PPO's own formulas, down to the gradient step."""

    compilable = True

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.step = setup.compiler(self.own_step)

    def entropy_weight(self):
        return self.dials.entropy_coef

    def actor_loss(self, gains, policy, batch):
        policy_loss, entropy = -weighted_mean(gains, batch.weight), weighted_mean(policy.entropy(), batch.weight)
        self.meter.record(policy_loss=policy_loss, entropy=entropy)
        return self.dials.policy_loss_coef * policy_loss - self.entropy_weight() * entropy

    def value_errors(self, values, estimates):
        return self.setup.critic_net.keys.loss_spec(values, estimates.targets)

    def critic_loss(self, values, estimates, batch):
        value_loss = weighted_mean(self.value_errors(values, estimates), batch.weight)
        self.meter.record(value_loss=value_loss)
        return self.dials.val_loss_coef * value_loss

    def estimate(self, batch, values, next_values, log_prob):
        ends = batch.terminated, batch.truncated
        advantages = gae(batch.reward, values, next_values, *ends, self.dials.gamma, self.dials.lam)
        usual = super().estimate(batch, values, next_values, log_prob)
        return usual._replace(advantages=advantages, targets=advantages + values, values=values)

    def prepare(self, batch):
        estimates, _ = self.estimate_rollout(batch)
        return estimates

    def train_on(self, batch):
        self.store.keep(batch, self.prepare(batch))
        for _ in range(self.keys.training_epoch):
            for rows, real in self.minibatches():
                self.step(rows, real)
                self.gradient_steps += 1

    def own_step(self, rows, real):
        batch, estimates = self.store.take(rows, real)
        advantages, eps = self.scale_advantages(estimates.advantages, batch.weight), self.dials.clip_eps
        with training(*self.nets):
            seen = self.assess(batch)
            log_ratio, values = (seen.log_prob - batch.log_prob).clamp(max=20), seen.values
        ratio = log_ratio.exp()
        gains = torch.minimum(ratio * advantages, ratio.clamp(1 - eps, 1 + eps) * advantages)
        loss = self.actor_loss(gains, seen.policy, batch) + self.critic_loss(values, estimates, batch)
        self.meter.record(loss=loss, grad_norm=descend(loss, *self.optimizers))


class TunedPPO(PPO):
    """Each override does what a key of PPO could, and the built-in step must heed it."""

    class Keys(PPOKeys, frozen=True):
        bonus_spec: Schedule = Field(Schedule(start_val=0.0), description="The weight of the entropy bonus.")
        passes: int = Field(1, description="Passes in each epoch.")

    metrics = (*PPO.metrics, "share")
    more_dials = PPO.more_dials | {"share": 0.5}
    compilable = True

    @classmethod
    def defaults(cls, given):
        defaults = super().defaults(given)
        defaults["algorithm"]["passes"] = given.num_envs
        return defaults

    def notices(self):
        return [*super().notices(), f"{len(self.nets)} nets, {len(self.optimizers)} optimisers"]

    def entropy_weight(self):
        return self.dials.bonus

    def actor_loss(self, gains, policy, batch):
        self.meter.record(share=self.dials.share)
        return super().actor_loss(self.dials.share * gains, policy, batch)

    def value_errors(self, values, estimates):
        return (values - estimates.targets).abs()

    def critic_loss(self, values, estimates, batch):
        return 0.25 * super().critic_loss(values, estimates, batch)

    def prepare(self, batch):
        estimates = super().prepare(batch)
        return estimates._replace(advantages=4 * estimates.advantages)

    def train_on(self, batch):
        super().train_on(batch._replace(reward=batch.reward / 4))

    def minibatches(self):
        for _ in range(self.keys.passes):
            yield from super().minibatches()


class WatchedPPO(PPO):
    """Wraps the built-in step, and records what it saw."""

    metrics = (*PPO.metrics, "rows", "steps", "step_kl")

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        step = self.step

        def watched(rows, real):
            kl = step(rows, real)
            self.meter.record(rows=real.sum().float(), steps=self.optimizers[1].count.clone(), step_kl=kl)
            return kl

        self.step = watched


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
