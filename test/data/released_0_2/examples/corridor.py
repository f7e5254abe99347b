"""An environment of your own."""

import gymnasium as gym


class Corridor(gym.Env):
    """Walk to the right end. Each step costs a little."""

    def __init__(self, length=6):
        self.length = length
        self.observation_space = gym.spaces.Discrete(length)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.place, {}

    def step(self, action):
        self.place = max(self.place + (1 if action else -1), 0)
        arrived = self.place == self.length - 1
        return self.place, 1.0 if arrived else -0.1, arrived, False, {}
