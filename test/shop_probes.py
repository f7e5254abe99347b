"""A deterministic shop whose every figure can be worked out by hand, a rule for it, and hooks."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from slm_lab.extend import Hook


class Shop(gym.Env):
    """Each day it pays 1 for each unit ordered, and serves what it can of that day's demand. Nothing is kept."""

    observation_space, action_space = gym.spaces.Box(0, 99, (1,), np.float64), gym.spaces.Discrete(10)

    def __init__(self, demand="train.csv", noise=0):
        self.demand, self.noise, self.price = [int(line) for line in Path(demand).read_text().split()], noise, 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.served = 0
        return np.zeros(1), {}

    def step(self, order):
        sold = min(int(order), self.demand[self.day])
        self.day, self.served = self.day + 1, self.served + sold
        over = self.day == len(self.demand)
        info = {"cost": self.price * int(order), "sold": sold, "label": "open", "day": np.array([self.day])}
        if over:
            info["service"] = {"level": self.served / sum(self.demand)}
        return np.array([self.day + 1e-12]), sold + self.noise * self.np_random.normal(), over, False, info

    def set_price(self, price):
        self.price = price
        return price


class LateSuccess(Shop):
    """From its fourth episode on, every other one says that it was a success, and the rest say nothing."""

    episodes = 0

    def step(self, order):
        *outcome, _ = super().step(order)
        self.episodes += outcome[2]
        return *outcome, {"is_success": True} if outcome[2] and self.episodes > 3 and self.episodes % 2 == 0 else {}


def order(obs, level=3):
    assert obs.dtype == np.float64
    assert obs[0] == 0 or obs[0] % 1 > 0, "the observation should be the environment's own"
    return level


class Dearer(Hook):
    def __init__(self, stop_at=None):
        self.price, self.stop_at = 0, stop_at

    def on_start(self, session):
        self.price = 10
        session.call_envs("set_price", self.price)

    def on_evaluation(self, session):
        self.price += 1
        assert set(session.call_envs("set_price", self.price)) == {self.price}
        if self.stop_at and session.row["frame"] >= self.stop_at:
            session.stop()
