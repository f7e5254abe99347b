"""Tasks for estimates.py. Each has a family of rules, noisy ones that write its logs, and others to be judged."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

EXAMPLES = Path(__file__).resolve().parents[1] / "docs" / "examples"


class Task(NamedTuple):
    make: Callable
    rule: Callable  # of an observation and some settings
    logged: Callable  # draws the settings of one logged episode
    noise: float  # the deviation of a logged action, or the chance that a choice is random
    judged: list[tuple]


class Machine(gym.Env):
    """Runs slowly or fast, or is serviced. The more worn it is, the likelier it breaks, which ends the episode."""

    observation_space = gym.spaces.Box(0, np.inf, (2,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wear = self.np_random.uniform(0, 30)
        self.price = self.np_random.uniform(50, 150)
        return np.float32([self.wear, self.price]), {}

    def step(self, action):
        earned = [self.price, 2 * self.price, -300][action]
        self.wear = 0.0 if action == 2 else self.wear + [2, 7][action] * self.np_random.uniform(0.5, 1.5)
        self.price += 0.2 * (100 - self.price) + self.np_random.normal(0, 15)
        breaks = self.np_random.random() < 0.05 * (self.wear / 100) ** 3
        return np.float32([self.wear, max(self.price, 0)]), earned, breaks, False, {}


class Dryer(gym.Env):
    """Dries a batch of grain in 16 half hours. The gas costs at every step, and the wrong moisture at the last."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Box(0, 1500, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.moisture, self.heat, self.humidity = self.np_random.uniform([19, 10, 40], [25, 20, 90])
        self.hour = 0.0
        return self.observe(), {}

    def step(self, action):
        power = float(action[0])
        noise = self.np_random.normal(0, [0.5, 0.05, 2])
        self.heat += 0.5 * (15 + 0.04 * power - self.heat) + noise[0]
        self.moisture -= 0.0022 * max(self.heat - 15, 0) * (self.moisture - 6 - 0.05 * self.humidity) + noise[1]
        self.humidity = min(max(self.humidity + noise[2], 20), 100)
        self.hour += 0.5
        is_done = self.hour == 8
        cost = 0.03 * power + 0.08 * max(self.heat - 55, 0) ** 2 + is_done * 150 * abs(self.moisture - 14)
        return self.observe(), -cost, is_done, False, {}

    def observe(self):
        return np.float32([self.moisture, self.heat, self.humidity, self.hour])


class Spoilage(gym.Wrapper):
    """Each degree above 5 costs 1 for each step."""

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward - max(float(obs[0]) - 5, 0), *rest


def make_store():
    return Spoilage(runpy.run_path(EXAMPLES / "cold_store" / "store.py")["ColdStore"]())


def make_shop():
    demand = np.random.default_rng(0).poisson(np.tile([8, 8, 9, 10, 14, 18, 6], 200))
    return runpy.run_path(EXAMPLES / "inventory" / "inventory.py")["Inventory"](map(str, demand))


def thermostat(obs, target, in_the_evening):
    return [np.clip(3 + 3 * (obs[0] - (in_the_evening if obs[2] > 0.3 else target)), 0, 12)]


def maintenance(obs, service_at, fast_from):
    return 2 if obs[0] > service_at else int(obs[1] > fast_from)


def reorder(obs, below, up_to):
    position = obs[:3].sum()
    return int(np.clip(round((up_to - position) / 10), 0, 6)) if position < below else 0


def burner(obs, base, gain):
    return [min(max(base + gain * (obs[0] - 14) / (8.5 - obs[3]), 0), 1500)]


def swing(obs, hold, pump):
    if obs[0] > 0.85:
        return [np.clip(-hold * (np.arctan2(obs[1], obs[0]) + 0.2 * obs[2]), -2, 2)]
    energy = obs[2] ** 2 / 2 + 15 * (obs[0] - 1)
    return [np.clip(-pump * energy * np.copysign(1, obs[2]), -2, 2)]


TASKS = {
    "Cold store": Task(
        make_store,
        thermostat,
        lambda rng: rng.uniform([2, 2], [5.5, 6.5]),
        1.5,
        [
            (4.5, 5.5),
            (4, 5),
            (3.5, 3.5),
            (3, 6),
            (2, 2),
            (2.5, 4),
            (5, 3),
            (5.5, 5.5),
            (6, 7),
            (3, 2),
            (9, 9),
            (-3, -3),
        ],
    ),
    "Machine": Task(
        lambda: gym.wrappers.TimeLimit(Machine(), 60),
        maintenance,
        lambda rng: rng.uniform([30, 50], [120, 160]),
        0.2,
        [
            (50, 0),
            (40, 70),
            (60, 90),
            (30, 100),
            (80, 60),
            (100, 80),
            (50, 130),
            (70, 200),
            (20, 110),
            (10, 100),
            (300, 0),
        ],
    ),
    "Inventory": Task(
        make_shop,
        reorder,
        lambda rng: rng.uniform([20, 50], [60, 90]),
        0.25,
        [(46, 77), (40, 60), (30, 50), (20, 60), (60, 90), (80, 110), (35, 90), (55, 65), (10, 30), (100, 130)],
    ),
    "Dryer": Task(
        Dryer,
        burner,
        lambda rng: (rng.normal(330, 170), 420),
        170,
        [(250, 420), (150, 420), (50, 420), (350, 420), (500, 420), (100, 600), (0, 700), (400, 250), (650, 0)],
    ),
    "Pendulum": Task(
        lambda: gym.make("Pendulum-v1"),
        swing,
        lambda rng: rng.uniform([4, 0.02], [10, 0.3]),
        1.0,
        [(10, 0.3), (10, 0.05), (6, 0.1), (10, 0.03), (2, 0.2), (4.5, 0.2), (0, 0), (10, 0.01), (10, -0.1), (8, 0.07)],
    ),
}
