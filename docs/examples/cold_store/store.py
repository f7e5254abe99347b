"""A cold store whose electricity is expensive in the evening, and the thermostat that it has today."""

import gymnasium as gym
import numpy as np

STEPS, HOURS = 48, 0.5  # in a day, and in a step
MOST_KW = 12.0


class ColdStore(gym.Env):
    """An episode is one day. The store can be chilled ahead of time, but a colder one leaks more."""

    observation_space = gym.spaces.Box(np.float32([-30, -10, 0, 0]), np.float32([50, 50, 1, 24]))
    action_space = gym.spaces.Box(0, MOST_KW, (1,))

    def __init__(self, leak=0.5, heat_wave=0.0):
        self.leak = leak  # kW for each degree between outside and inside
        self.heat_wave = heat_wave  # degrees added to the weather

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour = 0.0
        self.weather = self.np_random.uniform(12, 24) + self.heat_wave
        self.inside = self.np_random.uniform(2, 4)
        return self.look(), {}

    def step(self, action):
        _, outside, price, _ = self.look()
        power = float(action[0])
        deliveries = self.np_random.exponential(2) if 8 <= self.hour < 18 else 0  # kW, through the open door
        cooling = 2.5 * power * np.exp(0.04 * (self.inside - 4))  # a colder store is harder to cool
        self.inside += HOURS * (self.leak * (outside - self.inside) + deliveries - cooling) / 15
        self.hour += HOURS
        bill = float(price) * power * HOURS
        return self.look(), -bill, self.hour >= STEPS * HOURS, False, {"bill": bill, "temperature": self.inside}

    def look(self):
        outside = self.weather + 6 * np.sin((self.hour - 9) * np.pi / 12)
        price = 0.45 if 16 <= self.hour < 21 else 0.15
        return np.float32([self.inside, outside, price, self.hour])


def thermostat(obs, target=3.5):
    return [np.clip(3 + 5 * (obs[0] - target), 0, MOST_KW)]
