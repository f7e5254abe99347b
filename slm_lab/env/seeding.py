"""Seeding the generators that an environment left unseeded: its own `np_random`, and those of its spaces."""

import copy
import random
import sys
from collections import ChainMap
from typing import Any

import gymnasium as gym
import numpy as np

from slm_lab.env.contract import layers_of


class Unseeded:
    """Gymnasium makes each of these on first use, from the system's entropy. Any that exists already is left alone."""

    def __init__(self, env: Any) -> None:
        layers = layers_of(env)
        inner = layers[-1]
        self.env = inner if isinstance(inner, gym.Env | gym.vector.VectorEnv) and inner._np_random is None else None
        self.spaces: list[gym.Space[Any]] = []
        for layer in layers:
            attributes = getattr(layer, "__dict__", {})
            for name, space in dict(ChainMap(attributes, *map(vars, type(layer).__mro__))).items():  # type: ignore[arg-type]
                if isinstance(space, gym.Space) and space._np_random is None:
                    if name not in attributes:  # it is the class's, and all instances would draw from it
                        attributes[name] = copy.deepcopy(space)
                    self.spaces.append(attributes[name])

    def seed(self, seed: int) -> None:
        if self.env is not None:
            self.env._np_random = np.random.default_rng(seed)  # what `super().reset(seed=seed)` would make
        for i, space in enumerate(self.spaces):
            space.seed(int(np.random.SeedSequence([seed, i]).generate_state(1)[0]))


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(seed)
