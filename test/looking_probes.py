"""Tasks whose values, steps and metrics can be worked out by hand."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Errand(gym.Env):
    """A cue is shown at step 0 alone. Whatever is done, the second and last step pays 100 for cue 0, and 300 for 1."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.is_last = False
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        was_last = self.is_last
        self.is_last = True
        return np.float32([0, 1]), was_last * (100.0 + 200 * self.cue), was_last, False, {}


class Menu(gym.Env):
    """One step, which pays the number of the action. The last and best is forbidden."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {"action_mask": np.int8([1, 1, 1, 0])}

    def step(self, action):
        return np.ones(1, np.float32), float(action), True, False, {"action_mask": np.int8([1, 1, 1, 0])}


class Panel(gym.Env):
    """A picture beside a number, and an action of choices beside a number."""

    observation_space = spaces.Dict(camera=spaces.Box(0, 255, (8, 8), np.uint8), dial=spaces.Box(0, 9, (1,)))
    action_space = spaces.Dict(gas=spaces.Box(10, 20, (1,)), gear=spaces.Discrete(3, start=1))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.see(), {}

    def see(self):
        return {"camera": np.zeros((8, 8), np.uint8), "dial": np.float32([self.t])}

    def step(self, action):
        self.t += 1
        return self.see(), float(action["gas"][0]) * int(action["gear"]), self.t == 3, False, {}


class Battery(gym.Env):
    """Sells at a price that its seed draws. It wears by `fade` times the price and the power, at odd steps only."""

    observation_space = spaces.Box(0, 1000, (2,), np.float64)
    action_space = spaces.Box(0, 50, (1,))

    def __init__(self, fade=1.0, steps=4, fees=(0, 0), label="", fail_above=100):
        self.fade = fade
        self.steps = steps
        self.fee = sum(fees)
        self.fail_above = fail_above

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.price = price_of(self.np_random)
        self.t = 0
        return np.array([self.price, self.t], float), {}

    def step(self, action):
        if self.fade > self.fail_above:
            raise OverflowError("the cells burst")
        power = float(action[0])
        action *= 0
        info = {"cells": {"wear": self.fade * self.price * power}} if self.t % 2 else {}
        self.t += 1
        reward = self.price * power / self.fade - self.fee + 0.1
        return np.array([self.price, self.t], float), reward, self.t == self.steps, False, info


class Configured(Battery):
    """Takes any argument, and reads those that it knows."""

    def __init__(self, **config):
        super().__init__(fade=config.get("fade", 1.0), steps=config.get("steps", 4))


def price_of(generator):
    return int(generator.integers(1, 1000))


def sell(obs, power=2):
    return [power]
