"""Tiny tasks with known answers."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Probe(gym.Env):
    """Episodes of a set length, with two actions, or one number whose sign stands for them."""

    length = 1
    time_limit = False
    size = 1

    def __init__(self, continuous=False, **settings):
        vars(self).update(settings)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.size,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if continuous else spaces.Discrete(2)
        self.t, self.episode = 0, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.episode = 0, self.episode + 1
        self.begin()
        return np.array(self.observe(), np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.pay(action)
        self.t += 1
        over = self.t == self.length
        return np.array(self.observe(), np.float32), reward, over and not self.time_limit, over and self.time_limit, {}

    def begin(self):
        pass

    def observe(self):
        return [1.0]

    def pay(self, action):
        return 1.0


def chose(action):
    return int(np.ravel(action)[0] > 0)


class Constant(Probe):
    """Reward 1 for ever, cut by a time limit: the value is 1 / (1 - gamma)."""

    length, time_limit = 5, True


class LastActionPays(Probe):
    length = size = 5

    def observe(self):
        return np.arange(5) == self.t

    def pay(self, action):
        return float(self.t == 4 and chose(action))


class Cue(Probe):
    """A sign shown at step 0 must be named at step 10."""

    length, size = 11, 2

    def begin(self):
        self.cue = int(self.np_random.integers(2))

    def observe(self):
        return [(2 * self.cue - 1) * (self.t == 0), self.t == self.length - 1]

    def pay(self, action):
        return float(self.t == self.length - 1 and chose(action) == self.cue)


class Numbered(Probe):
    """Shows (name, episode, t). Each instance keeps one of two episode lengths, and pays its step count."""

    size, lengths, name, steps = 3, (3, 5), None, 0

    def begin(self):
        if self.name is None:
            self.name = int(self.np_random.integers(10_000))
            self.length = self.lengths[self.name % 2]
        self.time_limit = self.episode % 2 == 1

    def observe(self):
        return [self.name, self.episode, self.t]

    def pay(self, action):
        self.steps += 1
        return float(self.steps)


class Informative(Numbered):
    """Its info holds the observation before the step, and a flag on an episode's last step alone."""

    def step(self, action):
        before = self.observe()
        *result, _ = super().step(action)
        return *result, {"before": {"obs": before}} | ({"ended": True} if any(result[2:]) else {})


class Dashboard(Cue):
    """A picture beside a vector."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(picture=spaces.Box(0, 255, (10, 10, 3), np.uint8), dial=spaces.Box(0, 1))

    def reset(self, **given):
        return self.show(*super().reset(**given))

    def step(self, action):
        return self.show(*super().step(action))

    def show(self, _, *rest):
        shade = int(self.np_random.integers(256))
        return {"picture": np.full((10, 10, 3), shade, np.uint8), "dial": np.float32([shade / 256])}, *rest


class Bandit(Probe):
    """Pays most three quarters of the way from each lower bound to each upper one."""

    def __init__(self, low, high):
        super().__init__()
        self.action_space = spaces.Box(np.float32(low), np.float32(high))

    def pay(self, action):
        low, high = self.action_space.low, self.action_space.high
        return -float(np.square(2 * (action.astype(float) - low) / (high - low) - 1.5).sum())


class Lottery(Probe):
    """Episodes of 1 or 100 steps, with equal chance."""

    def begin(self):
        self.length = 100 if self.np_random.random() < 0.5 else 1


class Offset(Probe):
    """Name the side of 1,000 that the observation lies on."""

    length = 10

    def observe(self):
        self.shown = self.np_random.normal()
        return [1000 + self.shown]

    def pay(self, action):
        return float(chose(action) == (self.shown > 0))


class Noise(Probe):
    """Pays noise, from NumPy's global generator, whatever is done."""

    length = 5

    def pay(self, action):
        return float(np.random.normal())


class Faulty(Constant):
    """Goes wrong at its `at`-th step."""

    fault, at, steps = None, 500, 0

    def reset(self, *, seed=None, options=None):
        self.steps *= seed is None  # evaluation seeds every episode, and so never gets that far
        return super().reset(seed=seed)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps == self.at:
            if self.fault == "exit":
                os._exit(3)
            if self.fault == "raise":
                raise KeyError("a fault of the environment's own")
            obs, reward = (obs * np.nan if self.fault == "obs" else obs), (np.nan if self.fault == "reward" else reward)
        return obs, reward, *rest


class Wide(Probe):
    length, size = 1000, 2000

    def observe(self):
        return np.full(self.size, self.t)


class Gated(Offset):
    """After 400 steps it crawls for as long as the working folder holds a file named slow."""

    steps = 0

    def pay(self, action):
        self.steps += 1
        if self.steps > 400 and Path("slow").exists():
            time.sleep(0.02)
        return super().pay(action)


class FaultyOnce(Faulty):
    """Only the first instance to get that far, in any process with this working folder, goes wrong."""

    def step(self, action):
        if self.steps + 1 == self.at:
            self.fault = None if Path("went wrong").exists() else self.fault
            Path("went wrong").touch()
        return super().step(action)


class Rated(Gated):
    """Pays `quality` less its distance from `peak`, plus noise, whatever the agent does."""

    length, quality, peak, noise, fault = 1, 0.0, None, 0.0, None

    def pay(self, action):
        super().pay(action)
        if self.fault == "exit" and self.steps == 50:
            os._exit(3)
        worth = self.quality if self.peak is None else -abs(self.quality - self.peak)
        return np.nan if self.fault == "nan" and self.steps == 50 else worth + self.noise * self.np_random.normal()
