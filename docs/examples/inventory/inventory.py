"""A shop that orders each day for delivery two days later, and a rule of thumb for it."""

import gymnasium as gym
import numpy as np

HOLDING, DELIVERY, LOST_SALE = 0.1, 4.0, 3.0  # costs: a unit for a day, an order, and a unit not served
PACK, DAYS = 10, 56


class Inventory(gym.Env):
    """An episode is eight weeks, drawn from a file of daily demand that starts on a Monday."""

    observation_space = gym.spaces.Box(0, np.inf, (10,))  # stock, two deliveries to come, and the weekday
    action_space = gym.spaces.Discrete(7)  # packs to order

    def __init__(self, demand):
        self.demand = np.loadtxt(demand)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = self.day = int(self.np_random.integers(len(self.demand) - DAYS + 1))
        self.stock, self.coming, self.asked, self.served = 30.0, [0.0, 0.0], 0.0, 0.0
        return self.look(), {}

    def step(self, packs):
        self.stock += self.coming.pop(0)
        self.coming.append(float(PACK * packs))
        asked = self.demand[self.day]
        sold = min(self.stock, asked)
        self.stock, self.asked, self.served = self.stock - sold, self.asked + asked, self.served + sold
        self.day += 1
        cost = HOLDING * self.stock + DELIVERY * (packs > 0) + LOST_SALE * (asked - sold)
        info = {"cost": cost, "service": self.served / max(self.asked, 1)}
        return self.look(), -cost, False, self.day == self.start + DAYS, info

    def look(self):
        return np.array([self.stock, *self.coming, *np.eye(7)[self.day % 7]], np.float32)


def reorder(obs, below, up_to):
    """Once stock and deliveries to come are below one level, order up to another."""
    position = obs[:3].sum()
    return int(np.clip(round((up_to - position) / PACK), 0, 6)) if position < below else 0
