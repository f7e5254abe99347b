"""Tasks and wrappers for benchmark/diagnoses.py."""

import gymnasium as gym
import numpy as np


class Scaled(gym.Wrapper):
    def __init__(self, env, obs=1.0, reward=1.0):
        super().__init__(env)
        self.scales = obs, reward
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return obs * self.scales[0], info

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs * self.scales[0], reward * self.scales[1], *rest


class Reach(gym.Env):
    """Steer a point to a goal. A `sparse` one pays only within that distance."""

    observation_space = gym.spaces.Box(-2, 2, (4,))

    def __init__(self, discrete=False, sparse=None):
        self.action_space = gym.spaces.Discrete(4) if discrete else gym.spaces.Box(-1, 1, (2,))
        self.discrete, self.sparse = discrete, sparse

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t = self.np_random.uniform(-1, 1, 4).astype(np.float32), 0
        return self.state.copy(), {}

    def step(self, action):
        move = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)][action] if self.discrete else action)
        self.state[:2] = np.clip(self.state[:2] + 0.1 * move, -2, 2)
        distance, self.t = float(np.hypot(*(self.state[:2] - self.state[2:]))), self.t + 1
        reward = -distance if self.sparse is None else float(distance < self.sparse)
        return self.state.copy(), reward, False, self.t >= 50, {}
