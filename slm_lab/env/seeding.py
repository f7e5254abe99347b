"""Seeding the generators that an environment left unseeded: its own `np_random`, and those of its spaces."""

import copy
import random
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from slm_lab.env.layers import layers_of


class Unseeded:
    """Gymnasium makes each of these on first use, from the system's entropy. Any that exists already is left alone."""

    def __init__(self, env: Any) -> None:
        *_, inner = layers = layers_of(env)
        self.env = inner if isinstance(inner, gym.Env | gym.vector.VectorEnv) and inner._np_random is None else None
        self.spaces: list[gym.Space[Any]] = []
        for layer in layers:
            of_class = {name: value for cls in type(layer).__mro__[::-1] for name, value in vars(cls).items()}
            own = getattr(layer, "__dict__", {})
            for name, space in (of_class | own).items():
                if isinstance(space, gym.Space) and space._np_random is None:
                    own[name] = space if name in own else copy.deepcopy(space)  # or all copies would draw from one
                    self.spaces.append(own[name])

    def seed(self, seed: int) -> None:
        if self.env is not None:
            self.env._np_random = np.random.default_rng(seed)  # what `super().reset(seed=seed)` would make
        for i, space in enumerate(self.spaces):
            space.seed(int(np.random.SeedSequence([seed, i]).generate_state(1)[0]))


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
