"""Finding a wrapper of observations or rewards that adapts to what it has seen, as a hand-written normaliser does."""

import copy
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from slm_lab.env.contract import layers_of
from slm_lab.env.vec_env import VecEnv


class WrapperMemory(NamedTuple):
    """A wrapper just after a reset with a fixed seed."""

    name: str
    inner_obs: Any  # what the environment inside it gave
    numbers: dict[str, bytes]  # its attributes that are floats


def wrapper_memories(envs: VecEnv) -> list[WrapperMemory]:
    if not envs.instances:
        return []
    memories = []
    for layer in layers_of(envs.instances[0]):
        if isinstance(layer, gym.ObservationWrapper | gym.RewardWrapper):
            with suppress(Exception), envs.switches:  # it need not take a reset in mid-episode
                inner_obs = copy.deepcopy(layer.env.reset(seed=0)[0])
                layer.reset(seed=0)
                floats = {name: np.asarray(value) for name, value in vars(layer).items() if _is_floats(value)}
                numbers = {name: array.tobytes() for name, array in floats.items()}
                memories.append(WrapperMemory(type(layer).__name__, inner_obs, numbers))
    return memories


def first_that_adapted(before: list[WrapperMemory], after: list[WrapperMemory]) -> str | None:
    """Returns the name of a wrapper whose numbers have moved on, though the environment inside it starts as it did."""
    for old, new in zip(before, after, strict=False):
        if old.numbers != new.numbers and data_equivalence(old.inner_obs, new.inner_obs, exact=True):
            return old.name
    return None


def _is_floats(value: Any) -> bool:
    return isinstance(value, float | np.floating) or (isinstance(value, np.ndarray) and value.dtype.kind == "f")
