"""A task with any spaces, and users' nets and algorithms, for the C export."""

import copy

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from torch import nn

from slm_lab.extend import PPO

OBSERVATIONS = {
    "vector": Box(np.float32([-1, 280, -1e-3]), np.float32([1, 320, 1e-3])),
    "parts": Dict(
        level=Box(0, 500, (2, 2)), mode=Discrete(3, start=-1), pair=Tuple([MultiDiscrete([2, 4]), MultiBinary(2)])
    ),
    "image": Box(0, 255, (9, 8, 3), np.uint8),
    "image and vector": Dict(camera=Box(0, 255, (1, 16, 16), np.uint8), speed=Box(-5, 5, (2,))),
    "with mask": Dict(action_mask=MultiBinary(4), level=Box(-1, 1, (2,))),
    "offset": Box(np.array([0, 3e4]), np.array([1, 3e4 + 1]), dtype=np.float64),
    "time": Box(np.array([0, 1.7e9]), np.array([1, 1.7e9 + 100]), dtype=np.float64),
    "tiny": Box(0, 1e-50, (1,), np.float64),
    "text": Dict(level=Box(-1, 1, (2,)), order=Text(5)),
    "odd names": Dict({"a*/b": Box(-1, 1, (1,)), "/*c??/": Box(-1, 1, (1,)), "d\n#error é\u202e\\": Discrete(2)}),
}
ACTIONS = {
    "discrete": Discrete(4),
    "from 5": Discrete(4, start=5),
    "multi": MultiDiscrete([[3, 2]], start=[[-1, 10]]),
    "binary": MultiBinary(3),
    "continuous": Box(np.float32([-2, 0]), np.float32([2, 60000])),
    "unbounded": Box(np.float32([-np.inf, 0]), np.float32([np.inf, np.inf])),
    "whole": Box(0, 200, (2,), np.int32),
    "mixed": Dict(amount=Box(10, 20, (2,)), count=Box(0, 200, (1,), np.int64), kind=Discrete(4, start=1)),
    "narrow": Box(1e9, 1e9 + 1, (1,), np.float64),
    "huge": Discrete(4, start=2**24),
}


class Random(gym.Env):
    """Its observations, rewards and masks are random. `mask` has the number of choices of each masked element."""

    def __init__(self, obs="vector", action="discrete", mask=(), length=40):
        self.observation_space = copy.deepcopy(OBSERVATIONS[obs])
        self.action_space = ACTIONS[action]
        self.mask = mask
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self.see()

    def step(self, action):
        self.t += 1
        obs, info = self.see()
        return obs, self.np_random.normal(), False, self.t == self.length, info | {"wear": self.np_random.random()}

    def see(self):
        obs = self.observation_space.sample()
        if isinstance(obs, dict) and "action_mask" in obs:
            obs["action_mask"][self.np_random.integers(4)] = 1
        parts = [self.np_random.permutation(count) <= self.np_random.integers(count) for count in self.mask]
        return obs, {"action_mask": np.concatenate(parts)} if parts else {}


class Vision(nn.Module):
    def __init__(self, keys, shape):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(shape[0], 4, (3, 2), stride=(1, 2), padding=(2, 1), dilation=(2, 1)),
            nn.GroupNorm(2, 4),
            nn.MaxPool2d((3, 2), (2, 1), 1),
            nn.Conv2d(4, 6, 2, groups=2, bias=False),
            nn.AvgPool2d(2),
        )

    def forward(self, obs):
        return self.layers(obs / 255)


class Sorting(nn.Module):
    def __init__(self, keys, shape):
        super().__init__()
        self.layer = nn.Linear(shape[0], 4)

    def forward(self, obs):
        return self.layer(obs).sort().values


class Jittery(PPO):
    def choose(self, features, mask, generator):
        return super().choose(features + torch.randn_like(features), mask, generator)


class Multinomial(PPO):
    def choose(self, features, mask, generator):
        actions, log_probs = super().choose(features, mask, None)
        if generator is not None:
            actions = torch.multinomial(torch.ones(len(features), 4), 1, generator=generator)[:, 0]
        return actions, log_probs


class Branching(PPO):
    def choose(self, features, mask, generator):
        return super().choose(features if features.sum() > 0 else -features, mask, generator)


class Averaging(PPO):
    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.register_buffer("average", torch.zeros(3))

    def choose(self, features, mask, generator):
        self.average.lerp_(features.mean(0), 0.1)
        return super().choose(features - self.average, mask, generator)


class Alternating(PPO):
    """Counts its calls in Python, which no trace can see."""

    calls = 0

    def choose(self, features, mask, generator):
        self.calls += 1
        return super().choose(features * (-1) ** self.calls, mask, generator)
