"""Environments that keep their state in awkward places."""

import itertools
from collections import deque
from enum import Enum

import numpy as np
from probes import Probe


class Hidden(Probe):
    """Counts its steps where no attribute shows it."""

    length, size = 7, 2

    def __init__(self):
        super().__init__()
        self.counter, self.count = itertools.count(1), 0

    def observe(self):
        return [self.t, self.count % 5]

    def pay(self, action):
        self.count = next(self.counter)
        return float(self.np_random.normal() + action)


class Offering(Hidden):
    def get_state(self):
        return {"t": self.t, "count": self.count}

    def set_state(self, state):
        vars(self).update(state, counter=itertools.count(state["count"] + 1))


class Mood(Enum):
    CALM, WILD = 1, 2


class Walker:
    def __init__(self, rng):
        self.rng, self.place = rng, np.zeros(2)


class Tangled(Probe):
    """Plain data, but with objects of its own, shared references and private generators."""

    length = 9

    def begin(self):
        self.own = getattr(self, "own", None) or np.random.default_rng(self.np_random.integers(99))
        self.walkers = [Walker(self.own) for _ in range(self.own.integers(1, 4))]
        self.leader, self.mood, self.recent = self.walkers[-1], Mood.CALM, deque([0.0], maxlen=3)

    def observe(self):
        return [self.walkers[-1].place.sum() + sum(self.recent) + self.mood.value]

    def pay(self, action):
        self.leader.place += self.leader.rng.normal(size=2)
        self.mood = Mood.WILD if action else Mood.CALM
        self.recent.append(self.own.random() + np.random.random())
        return float(action)
