"""Tasks whose best policy under a constraint is known."""

import gymnasium as gym
import numpy as np
import torch

from slm_lab.extend import TensorEnv

STEPS = 10


class Dials(gym.Env):
    """Each of two dials pays x - x * x / 2 at each of ten steps, so unconstrained both go to 1.

    Its info has `a`, and `less_b` for minus the other, in any unit. The best policy holds a dial at its limit.
    """

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(0, 1, (2,))

    def __init__(self, unit=1.0, offset=0.0, pay=1.0):
        self.unit, self.offset, self.pay = unit, offset, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        a, b = self.offset + self.unit * action.astype(float)
        reward = self.pay * float((action - action**2 / 2).sum())
        return np.float32([self.time / STEPS]), reward, self.time == STEPS, False, {"a": a, "less_b": -b}


class Bandit(gym.Env):
    """One arm pays 1 and costs 1, and the other does neither."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action), True, False, {"a": float(action)}


class Endless(Bandit):
    def step(self, action):
        return np.zeros(1, np.float32), float(action), False, False, {"a": 1.0}


class Tolls(Bandit):
    """Costs what it pays, in episodes of several steps."""

    def step(self, action):
        toll = float(self.np_random.integers(9))
        return np.zeros(1, np.float32), toll, toll == 0, False, {"a": toll}


class Patchy(gym.Env):
    """Gives `a` as a random number, a NaN or not at all, in episodes of random lengths."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        luck = self.np_random.random(4)
        info = {} if luck[0] < 0.2 else {"a": np.nan if luck[1] < 0.2 else 5 + luck[2]}
        return np.zeros(1, np.float32), 0.0, bool(luck[3] < 0.1), bool(luck[3] > 0.95), info


def patchy_vector(num_envs):
    return gym.vector.SyncVectorEnv([Patchy] * num_envs)


class PatchyTensor(TensorEnv):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(0, 1, (1,))
    max_t = 12

    def reset(self, count, generator):
        return torch.rand(count, 1, generator=generator)

    def step(self, state, action, generator):
        state = torch.rand(len(state), 1, generator=generator)
        return state, state[:, 0] * 0, state[:, 0] < 0.1

    def info(self, state):
        return {"a": torch.where(state[:, 0] > 0.8, torch.nan, 5 + state[:, 0])}
