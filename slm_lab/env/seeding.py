"""Seeding the generators that an environment left unseeded: its own `np_random`, and those of its spaces."""

import copy
import gc
import random
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from slm_lab.env.contract import layers_of


class UnseededGenerators:
    """The generators of an environment and its spaces that Gymnasium would otherwise seed from the system."""

    def __init__(self, env: Any) -> None:
        layers = layers_of(env)
        inner = layers[-1]
        self.env = inner if isinstance(inner, gym.Env | gym.vector.VectorEnv) and inner._np_random is None else None
        self.spaces = [space for layer in layers for space in _own_spaces(layer) if space._np_random is None]

    def seed(self, seed: int) -> None:
        if self.env is not None:
            self.env._np_random = np.random.default_rng(seed)  # what `super().reset(seed=seed)` would make
        for i, space in enumerate(self.spaces):
            space.seed(int(np.random.SeedSequence([seed, i]).generate_state(1)[0]))


def _own_spaces(layer: Any) -> list[gym.Space[Any]]:
    """Returns the spaces among a layer's attributes. It gets a copy of any that all instances would draw from."""
    for cls in reversed(type(layer).__mro__):
        for name, space in vars(cls).items():
            if isinstance(space, gym.Space) and space._np_random is None and getattr(layer, name) is space:
                object.__setattr__(layer, name, copy.deepcopy(space))
    # Before Python 3.13, asking for an object's `__dict__` slows every later use of its attributes.
    values = gc.get_referents(layer)
    if len(values) <= 2:  # it has one already
        values = list(getattr(layer, "__dict__", {}).values())
    return [value for value in values if isinstance(value, gym.Space)]


def seed_globals(seed: int) -> None:
    """Seeds the global generators of Python and NumPy, and of PyTorch if it is loaded."""
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(seed)
