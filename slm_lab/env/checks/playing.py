"""Playing one copy with random actions that a seed fixes, so that two plays can be compared."""

import random
import zlib
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from slm_lab.env.check import playing
from slm_lab.env.seeding import seed_globals
from slm_lab.env.stepping.envs import VecEnv


class Moment(NamedTuple):
    observation: int  # a checksum
    reward: float = 0.0
    ending: tuple[bool, bool] = (False, False)
    draws: tuple[float, ...] = ()  # from the global generators, which it may have seeded from the clock


def play(envs: VecEnv, seed: int, steps: int, between: Callable[[], object] = lambda: None) -> list[Moment]:
    """Reset the first of `envs`, and step it."""
    return [start(envs, seed), *islice(go_on(envs, seed, between), steps)]


def play_seeded(envs: VecEnv, steps: int) -> list[Moment]:
    """Each episode from a seed of its own, as in an evaluation. TEMPORARY, like this file."""
    if not isinstance(envs, VecEnv):
        return playing.play_seeded(envs, steps)
    moments: list[Moment] = []
    while len(moments) <= steps:
        moments.append(start(envs, seed := len(moments) + 1))
        for moment in islice(go_on(envs, seed), steps + 1 - len(moments)):
            if any(moment.ending):  # what it shows now is the start of an episode without a seed
                moments.append(Moment(0, moment.reward, moment.ending))
                break
            moments.append(moment)
    return moments


def start(envs: VecEnv, seed: int | None) -> Moment:
    seed_globals(seed or 0)
    envs.reset([seed])
    return Moment(_checksum(envs), draws=global_draws())


def go_on(envs: VecEnv, seed: int, between: Callable[[], object] = lambda: None) -> Iterator[Moment]:
    """The global generators are seeded at each step: a run keeps those itself, so drawing from them is no fault."""
    generator, slots = np.random.default_rng(seed), envs.buffers
    for step in count():
        between()
        seed_globals(seed * 10_007 + step)
        finished = envs.step(_random_actions(envs, generator), [0])[1]
        ending = (bool(finished), False) if envs.spaces.team else (bool(slots.terminated[0]), bool(slots.truncated[0]))
        reward = float(np.nan_to_num(slots.reward[: envs.spaces.agents].sum()))
        yield Moment(_checksum(envs), reward, ending, global_draws())


def difference(first: list[Moment], second: list[Moment]) -> str | None:
    """Where two plays part, as far as the shorter goes."""
    for step, (one, other) in enumerate(zip(first, second, strict=False)):
        if one.reward != other.reward:
            return f"the reward of step {step} was {one.reward:g}, and then {other.reward:g}"
        if one.ending != other.ending:
            return f"only one of them ended at step {step}"
        if one.observation != other.observation:
            return f"the observation of step {step} differed" if step else "the first observation differed"
        if one.draws != other.draws:
            return f"the global random generators differed after step {step}"
    return None


def global_draws() -> tuple[float, ...]:
    return random.random(), np.random.random()


def _checksum(envs: VecEnv) -> int:
    return zlib.crc32(envs.obs[: envs.spaces.agents].tobytes() + envs.mask[: envs.spaces.agents].tobytes())


def _random_actions(envs: VecEnv, generator: np.random.Generator) -> np.ndarray:
    """Those of the first environment, for all."""
    whole = envs.spaces.action
    actions = np.zeros((envs.spaces.agents, whole.size), float if whole.has_numbers else int)
    for row, space in enumerate(kind.action for kind in envs.spaces.kinds for _ in range(kind.agents)):
        numbers = generator.uniform(-1, 1, space.size - len(space.choices))
        scores = (1 + generator.random(sum(space.choices))) * (envs.mask[row, : space.mask_size] if space.masked else 1)
        actions[row, : space.size] = [
            *(part.argmax() for part in np.split(scores, np.cumsum(space.choices))[:-1]),
            *numbers,
        ]
    return np.tile(actions, (envs.count, 1)).reshape(envs.rows, *whole.shape)
