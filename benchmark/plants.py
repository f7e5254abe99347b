"""Tasks in an engineer's own units, each with a good hand-written rule. None is scaled for a learner."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


def box(low, high):
    return Box(np.array(low, np.float32), np.array(high, np.float32))


class Plant(gym.Env):
    """A subclass defines `start`, `observe`, `advance` and `rule`. Episodes end at a time limit."""

    steps = 100

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.start(self.np_random)
        return np.array(self.observe(), np.float32), {}

    def step(self, action):
        reward = self.advance(action, self.np_random)
        self.time += 1
        return np.array(self.observe(), np.float32), float(reward), False, self.time >= self.steps, {}


class Tank(Plant):
    """Holds 150 litres of flowing water at 65 degrees. It sees degrees and litres an hour, and sets watts."""

    observation_space = box([0, 0, 0], [120, 40, 1000])
    action_space = box([0], [60_000])

    def start(self, rng):
        self.water = rng.uniform(50, 70)
        self.inlet = rng.uniform(8, 20)
        self.flow = rng.uniform(300, 700)

    def observe(self):
        return self.water, self.inlet, self.flow

    def advance(self, action, rng):
        watts = float(action[0])
        lost = self.flow / 3600 * 4186 * (self.water - self.inlet)
        self.water = min(max(self.water + 60 * (watts - lost) / (150 * 4186), 0), 120)
        self.flow = min(max(self.flow + rng.normal(0, 20), 250), 750)
        return -((self.water - 65) ** 2) - watts * 1e-5

    @staticmethod
    def rule(obs):
        water, inlet, flow = obs
        return np.clip([flow / 3600 * 4186 * (water - inlet) + (65 - water) * 150 * 4186 / 60], 0, 60_000)


class Battery(Plant):
    """A home battery beside solar panels, for two days of half hours. It sees Wh, W and prices, and sets watts."""

    steps = 96
    observation_space = box([0, 0, 0, 0, 0], [13_500, 8000, 8000, 1, 1440])
    action_space = box([-5000], [5000])

    def start(self, rng):
        hours = np.arange(self.steps + 1) / 2 % 24
        season = 0.65 - 0.35 * np.cos(rng.uniform(0, 2 * np.pi))
        daylight = np.maximum(0, np.cos((hours - 12.5) / 7 * np.pi / 2 * 1.15)) * (abs(hours - 12.5) < 6)
        clouds = np.repeat(rng.beta(3, 1.5, 3), 48)[: len(hours)]
        peaks = 900 * np.exp(-((hours - 7.5) ** 2) / 2) + 2200 * np.exp(-((hours - 19) ** 2) / 5)
        self.solar = (6000 * season * daylight * clouds).tolist()
        self.load = (350 + peaks + rng.gamma(2, 100, len(hours))).tolist()
        self.price = np.where((hours >= 16) & (hours < 21), 0.48, np.where(hours < 6, 0.12, 0.24)).tolist()
        self.charge = 1350.0

    def observe(self):
        now = self.time
        return self.charge, self.solar[now], self.load[now], self.price[now], now % 48 * 30

    def advance(self, action, rng):
        watts = min(max(float(action[0]), -self.charge * 0.95 * 2), (13_500 - self.charge) / 0.95 * 2)
        self.charge = min(max(self.charge + (watts * 0.95 if watts > 0 else watts / 0.95) / 2, 0), 13_500)
        bought = (self.load[self.time] - self.solar[self.time] + watts) / 2000
        return -bought * (self.price[self.time] if bought > 0 else 0.05)

    @staticmethod
    def rule(obs):
        """Stores what the panels have to spare, and covers the load from the battery."""
        return np.clip([obs[1] - obs[2]], -5000, 5000)


class Room(Plant):
    """Keeps a room near 294 kelvin with a heat pump of four settings. Costs are in thousands of dollars."""

    steps = 144
    observation_space = box([250, 250, 250], [330, 350, 310])
    action_space = Discrete(4)

    def start(self, rng):
        self.air = rng.uniform(289, 297)
        self.radiator = self.air + rng.uniform(0, 10)
        self.outside = rng.uniform(265, 285)

    def observe(self):
        return self.air, self.radiator, self.outside

    def advance(self, action, rng):
        watts = 3000 * int(action)
        given = 250 * (self.radiator - self.air)
        self.radiator += 600 * (watts - given) / 6e5
        self.air += 600 * (given - 150 * (self.air - self.outside)) / 2e6 + rng.normal(0, 0.03)
        self.outside = min(max(self.outside + rng.normal(0, 0.2), 260), 290)
        return -(abs(self.air - 294) * 1e-4 + watts * 5e-9)

    @staticmethod
    def rule(obs):
        air, radiator, outside = obs
        wanted = 150 * (air - outside) + 1500 * (294 - air)
        watts = wanted + 1000 * (air + wanted / 250 - radiator)
        return int(np.clip(round(watts / 3000), 0, 3))


class Warehouse(Plant):
    """Orders up to five pallets of 400 items, which come two days later. Profit is in cents."""

    observation_space = box([0, 0, 0, 0], [10_000, 2000, 2000, 2000])
    action_space = Discrete(6)

    def start(self, rng):
        self.stock = rng.uniform(0, 3000)
        self.coming = [0.0, 0.0]
        self.demand = rng.uniform(400, 1200)

    def observe(self):
        return self.stock, *self.coming, self.demand

    def advance(self, action, rng):
        ordered = 400.0 * int(action)
        self.stock = min(self.stock + self.coming.pop(0), 10_000)
        self.coming.append(ordered)
        sold = min(self.stock, rng.gamma(9, self.demand / 9))
        self.stock -= sold
        self.demand = min(max(self.demand + rng.normal(0, 30), 300), 1400)
        return 500 * sold - 300 * ordered - 25 * self.stock

    @staticmethod
    def rule(obs):
        """Orders up to a level that follows the forecast."""
        return int(np.clip(round((3.4 * obs[3] - sum(obs[:3])) / 400), 0, 5))


class Motor(Plant):
    """Makes a DC motor follow a speed that jumps. It sees turns a minute and milliamperes, and sets volts."""

    observation_space = box([-6000, -30_000, -3000], [6000, 30_000, 3000])
    action_space = box([-24], [24])

    def start(self, rng):
        self.speed = 0.0
        self.current = 0.0
        self.wanted = rng.uniform(-3000, 3000)

    def observe(self):
        return self.speed, 1000 * self.current, self.wanted

    def advance(self, action, rng):
        self.current += 0.5 * ((float(action[0]) - 0.005 * self.speed) / 2 - self.current)
        self.speed += 40 * self.current - 0.01 * self.speed + rng.normal(0, 5)
        error = abs(self.speed - self.wanted)
        if rng.random() < 0.03:
            self.wanted = rng.uniform(-3000, 3000)
        return -error

    @staticmethod
    def rule(obs):
        speed, milliamperes, wanted = obs
        return np.clip([0.0055 * wanted + 0.1 * (wanted - speed) - 0.002 * (milliamperes - wanted / 4)], -24, 24)


class Balloon(Plant):
    """Holds a hot-air balloon at 95,000 pascals. It sees pascals, m/s and kelvin, and sets kg/s of gas."""

    steps = 150
    observation_space = box([80_000, -20, 280], [110_000, 20, 450])
    action_space = box([0], [0.04])

    def start(self, rng):
        self.height = rng.uniform(-80, 80)
        self.climb = rng.uniform(-1, 1)
        self.air = rng.uniform(355, 365)

    def observe(self):
        return 95_000 - 11.5 * self.height, self.climb, self.air

    def advance(self, action, rng):
        self.air += 100 * float(action[0]) - 0.02 * (self.air - 285)
        self.climb += 0.03 * (self.air - 360) - 0.15 * self.climb + rng.normal(0, 0.03)
        self.height = min(max(self.height + 2 * self.climb, -200), 200)
        return -abs(self.height)

    @staticmethod
    def rule(obs):
        pressure, climb, air = obs
        height = (95_000 - pressure) / 11.5
        return np.clip([0.015 - 0.003 * height - 0.05 * climb - 0.004 * (air - 360)], 0, 0.04)
