"""A user's environment, algorithm, memory and net."""

import gymnasium as gym
import numpy as np
import torch
from pydantic import Field
from torch import nn

from slm_lab.extend import DQN, DQNKeys, NetKeys, Replay, ReplayKeys, weighted_mean


class Beacon(gym.Env):
    """Name the lit column of an image. A vector gives a noisy hint, and the time."""

    observation_space = gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (6, 6, 1), np.uint8), vector=gym.spaces.Box(-9, 9, (2,), np.float32)
    )
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def step(self, action):
        self.t += 1
        reward = 1.0 if action == self.lit else -0.25
        return self.show(), reward, self.t == 7, False, {}

    def show(self):
        self.lit = int(self.np_random.integers(3))
        image = self.np_random.integers(0, 40, (6, 6, 1)).astype(np.uint8)
        image[:, 2 * self.lit] = 255
        hint = self.lit - 1 + self.np_random.uniform(-0.5, 0.5)
        return {"image": image, "vector": np.array([hint, self.t / 7], np.float32)}


class CentredDQN(DQN):
    """Takes a running mean of rewards off its targets. The mean is a buffer, which checkpoints must hold."""

    class Keys(DQNKeys, frozen=True):
        centring: float = Field(0.1, description="The step of the running mean.")

    metrics = (*DQN.metrics, "centre")

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.register_buffer("centre", torch.zeros(()))

    def backup(self, batch, ahead):
        self.centre.lerp_(weighted_mean(batch.reward, batch.weight), self.dials.centring)
        self.meter.record(centre=self.centre)
        return super().backup(batch, ahead) - self.centre


class SweepingReplay(Replay):
    """Begins each batch with the next transitions of a sweep, whose place checkpoints must hold."""

    class Keys(ReplayKeys, frozen=True):
        swept: int = Field(2, description="Transitions in a batch that come from the sweep.")

    def __init__(self, keys, needs, rng):
        super().__init__(keys, needs, rng)
        self.place = 0

    def draw(self, count):
        numbers, ring, swept = super().draw(count), self.ring, self.keys.swept
        numbers[:swept] = ring.oldest + (self.place + np.arange(swept)) % (ring.written - ring.oldest)
        self.place += swept
        return numbers

    def state_dict(self):
        return super().state_dict() | {"place": self.place}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.place = state["place"]


class TwoPartNet(nn.Module):
    """Reads the image and the vector from their places in the flat observation."""

    class Keys(NetKeys, frozen=True):
        width: int = Field(4, description="Features from each part.")

    def __init__(self, keys, shape):
        super().__init__()
        assert tuple(shape) == (38,)
        self.image, self.vector = nn.Linear(36, keys.width), nn.Linear(2, keys.width)

    def forward(self, obs):
        return torch.cat([self.image(obs[:, :36]), self.vector(obs[:, 36:])], 1).tanh()
