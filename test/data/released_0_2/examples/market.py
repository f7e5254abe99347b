import gymnasium as gym
import numpy as np


class Market(gym.Env):
    """Sell at one of three stalls, of which one is shut. It sells if the price is under what that crowd will pay."""

    observation_space = gym.spaces.Box(0, 10, (3,))
    action_space = gym.spaces.Dict(stall=gym.spaces.Discrete(3), price=gym.spaces.Box(0, 10, ()))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.open_up()

    def open_up(self):
        self.limits = self.np_random.uniform(2, 8, 3).astype(np.float32)
        return self.limits, {"action_mask": {"stall": np.arange(3) != self.day % 3}}

    def step(self, action):
        takings = float(action["price"]) * (action["price"] <= self.limits[action["stall"]])
        self.day += 1
        obs, info = self.open_up()
        return obs, takings, False, self.day == 7, info
