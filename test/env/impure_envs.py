"""Tensor environments that keep something outside their state, and some that only seem to."""

import collections
import itertools
import logging
import random
from functools import cache

import helpers
import numpy as np
import torch
from batched_probes import Warm, never

LATE = 10**6  # steps, before which no result shows anything


def _closure():
    count = 0

    def tick():
        nonlocal count
        count += 1
        return count

    return tick


def _counting():
    count = 0
    while True:
        count += 1
        yield count


def _by_default(calls=[]):  # noqa: B006
    calls.append(0)
    return len(calls)


class Slotted:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0


CLOSURE = _closure()
COUNT = itertools.count()


class Hidden(Warm):
    """Its reward changes once a count, which is kept in `place`, is large."""

    def __init__(self, place):
        self.place = place
        self.recent = collections.deque()
        self.counting = _counting()
        self.prices = iter(range(2 * LATE))
        self.slotted = Slotted()
        self.wins = torch.zeros(())

    def step(self, state, action, generator):
        return state, state[:, 0] + (self.count(state) > LATE), never(state)

    def count(self, state):
        match self.place:
            case "module":
                helpers.steps_taken = getattr(helpers, "steps_taken", 0) + 1
                return helpers.steps_taken
            case "deque":
                self.recent.append(0)
                return len(self.recent)
            case "count":
                return next(COUNT)
            case "generator":
                return next(self.counting)
            case "iterator":
                return next(self.prices)
            case "closure":
                return CLOSURE()
            case "default":
                return _by_default()
            case "slots":
                self.slotted.count += 1
                return self.slotted.count
            case "replaced":
                self.wins = self.wins + (state < 0).sum()
                return self.wins
            case "NumPy":
                return np.random.default_rng().random() * (LATE + 1)
            case "Random":
                return random.Random().random() * (LATE + 1)
            case "reseeded":
                return torch.rand((), generator=torch.manual_seed(0))
            case "made":
                return torch.rand((), generator=torch.Generator())
        return 0

    def set_place(self, place):
        self.place = place


@cache
def _table():
    return torch.ones(3)


class Innocent(Warm):
    """Fills a cache, logs, prints, and has generators of its own that do the same each time."""

    def __init__(self):
        self.logger = logging.getLogger("innocent")
        self.rng = np.random.default_rng()

    def step(self, state, action, generator):
        self.logger.warning("a step")
        print("a step")
        assert not isinstance(type("Stranger", (), {})(), Warm)  # which changes a cache of the abstract class
        filled = self.fill(torch.empty(len(state)))
        return state, filled * _table()[0] * np.random.default_rng(0).random(), never(state)

    def fill(self, blank):
        return blank.fill_(random.Random(0).random())


class Levels(Warm):
    """Pays 50 times its level, through a number and a tensor that `reset` works out."""

    level = 1

    def reset(self, count, generator):
        self.prize = 20.0 * self.level
        self.prizes = torch.full((count,), 30.0 * self.level)
        return super().reset(count, generator)

    def step(self, state, action, generator):
        return state, self.prize + self.prizes, never(state)

    def set_level(self, level):
        self.level = level
