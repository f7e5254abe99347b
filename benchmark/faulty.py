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


class Catch(gym.Env):
    """Move a paddle under each of three balls, which fall for eight steps."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(3)

    def __init__(self, pays=True):
        self.pays = pays

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.paddle, self.ball, self.t = 0, self.np_random.integers(-3, 4), 0
        return self.seen(), {}

    def seen(self):
        return np.array([self.paddle / 3, self.ball / 3, self.t % 8 / 8], np.float32)

    def step(self, action):
        self.paddle, self.t, reward = min(max(self.paddle + action - 1, -3), 3), self.t + 1, 0.0
        if self.t % 8 == 0:
            reward, self.ball = float(self.pays and self.paddle == self.ball), self.np_random.integers(-3, 4)
        return self.seen(), reward, False, self.t >= 24, {}


class Dock(gym.Env):
    """Bring a mass to rest at the origin. A `sparse` one pays only within that distance."""

    observation_space, action_space = gym.spaces.Box(-3, 3, (2,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, sparse=None):
        self.sparse = sparse

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t = self.np_random.uniform(-1, 1, 2).astype(np.float32), 0
        return self.state.copy(), {}

    def step(self, action):
        self.state, self.t = (
            np.clip(self.state + 0.15 * np.array([self.state[1], action[0]], np.float32), -3, 3),
            self.t + 1,
        )
        distance = float(np.hypot(*self.state))
        return (
            self.state.copy(),
            -distance if self.sparse is None else float(distance < self.sparse),
            False,
            self.t >= 60,
            {},
        )
