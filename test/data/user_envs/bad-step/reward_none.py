import gymnasium as gym
import numpy as np


class Lever(gym.Env):
    """The reward function forgets to return in one branch."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def pay(self, action):
        if action == 1:
            return 1.0
        return None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), self.pay(action), self.t == 20, False, {}
