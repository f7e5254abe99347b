"""Users' algorithms that lean on the seams."""

import numpy as np
import torch
from pydantic import Field
from torch import nn

from slm_lab.extend import DQN, PPO, SAC, TD3, Column, PPOKeys, Schedule, Transform, ValueHead, weighted_mean


class ThirdNet(PPO):
    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.add_net("third", setup.critic_net, ValueHead)


class Forgotten(PPO):
    class Keys(PPOKeys, frozen=True):
        held: str = "attribute"

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        layer = nn.Linear(4, 1)
        self.aux = {"list": [layer], "parameter": layer.weight, "late": None}.get(keys.held, layer)
        if keys.held == "frozen":
            layer.requires_grad_(False)
        if keys.held == "trained":
            self.add_optimizer("aux", layer, setup.net.keys)

    def train_on(self, batch):
        if self.aux is None:
            self.aux = nn.Linear(4, 1)
        super().train_on(batch)


class Unsaved(PPO):
    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.scale = torch.ones(())


class Unclipped(PPO):
    def step_objective(self, ratio, advantages):
        return ratio * advantages


class RandomFeatures(nn.Module):
    def __init__(self, keys, shape):
        super().__init__()
        self.layer = nn.Linear(shape[0], 8).requires_grad_(False)

    def forward(self, obs):
        return self.layer(obs).relu()


class Probing(PPO):
    """Records, from inside its step, how far a minibatch is from what `Numbered` would give."""

    class Keys(PPOKeys, frozen=True):
        num_workers: int = 3
        num_actors: int = 3
        weight: float = Field(1)
        ramp_spec: Schedule = Field(2)

    metrics = (*PPO.metrics, "off", "weight", "ramp")
    compilable = True

    def actor_loss(self, gains, policy, batch):
        off = weighted_mean((batch.next_obs[..., 2] - batch.obs[..., 2] - 1).abs(), batch.weight)
        self.meter.record(off=off, weight=self.dials.weight, ramp=self.dials.ramp)
        return super().actor_loss(gains, policy, batch)


class Count(Transform):
    """Numbers the rollouts' rows, and adds the count to their rewards."""

    columns = {"row": Column(dtype="int64"), "twice": Column((3,))}

    def __init__(self):
        self.rows = 0

    def __call__(self, rollout):
        row = self.rows + np.arange(len(rollout.reward))[:, None] + np.zeros(rollout.reward.shape, int)
        self.rows += len(row)
        rollout.reward[:] += row
        return rollout.with_extras(row=row, twice=2 * rollout.obs)

    def state_dict(self):
        return {"rows": self.rows}

    def load_state_dict(self, state):
        self.rows = state["rows"]


def ask(algorithm):
    algorithm.add_info_column("before.obs", (3,))
    algorithm.add_info_column("ended", dtype="bool", default=False)
    algorithm.add_transform(Count())


def mismatch(batch):
    off = (batch.extras["before.obs"] - batch.obs).abs() + (batch.extras["twice"] - 2 * batch.obs).abs()
    return weighted_mean(off.sum(-1), batch.weight)


class ExtrasPPO(PPO):
    metrics, compilable = (*PPO.metrics, "off"), True

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        ask(self)

    def actor_loss(self, gains, policy, batch):
        self.meter.record(off=mismatch(batch))
        return super().actor_loss(gains, policy, batch)


class ExtrasDQN(DQN):
    metrics, compilable = (*DQN.metrics, "off"), True

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        ask(self)

    def backup(self, batch, ahead):
        self.meter.record(off=mismatch(batch))
        return super().backup(batch, ahead) + torch.tanh(batch.extras["row"] / 100)


class Careless(PPO):
    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.add_transform(count := Count())
        count.columns = count.columns | {"promised": Column()}


class Myopic:
    def backup(self, batch, next_values):
        return batch.reward


class Pulled:
    def actor_loss(self, batch, actions, values):
        distance = weighted_mean((actions - 0.5).square().sum(-1), batch.weight)
        return super().actor_loss(batch, actions, values) + 1000 * distance


class MyopicSAC(Myopic, SAC):
    pass


class MyopicTD3(Myopic, TD3):
    pass


class PulledSAC(Pulled, SAC):
    pass


class PulledTD3(Pulled, TD3):
    pass


class Empty(PPO):
    compilable = True


class Balancing(PPO):
    """Its greedy play pushes the cart the way that the pole is falling, whatever its nets say."""

    def act(self, obs, mask, state, generator):
        action, log_prob, state = super().act(obs, mask, state, generator)
        if generator is None:
            action = (obs[:, 2] + obs[:, 3] > 0).long()
        return action, log_prob, state


class Counting(PPO):
    """Balances the pole once it has trained, and knows of that from a buffer."""

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.register_buffer("rounds_seen", torch.zeros(()))

    def train_on(self, batch):
        super().train_on(batch)
        self.rounds_seen += 1

    def choose(self, features, mask, generator):
        if generator is not None:
            return super().choose(features, mask, generator)
        falls_right = features[:, 2] + features[:, 3] > 0
        return (falls_right & (self.rounds_seen > 0)).long(), features.new_zeros(len(features))


class CountingLate(Counting):
    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.rounds_seen = None

    def train_on(self, batch):
        if self.rounds_seen is None:
            self.rounds_seen = torch.zeros(())
        super().train_on(batch)


class Fading(PPO):
    """Balances the pole only while its entropy bonus is high."""

    def choose(self, features, mask, generator):
        if generator is not None:
            return super().choose(features, mask, generator)
        falls_right = features[:, 2] + features[:, 3] > 0
        return (falls_right & (self.dials.entropy_coef > 0.25)).long(), features.new_zeros(len(features))
