"""Runs a `VecEnv`'s first instance with seeded random actions, so that two attempts can be compared."""

import random
import zlib
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from slm_lab.env.check.budget import count_steps
from slm_lab.env.masks import random_action
from slm_lab.env.seeding import seed_globals
from slm_lab.env.vec_env import VecEnv


class StepSignature(NamedTuple):
    """What a step or a reset gave, in a form that is cheap to compare."""

    observation: int  # a checksum
    reward: float = 0.0
    ending: tuple[bool, bool] = (False, False)
    draws: tuple[float, ...] = ()  # from the global generators, which it may have seeded from the clock


def play(envs: VecEnv, seed: int, steps: int, between: Callable[[], object] = lambda: None) -> list[StepSignature]:
    """Resets with `seed` and takes random steps. Returns the signatures of the reset and of each step."""
    return [start(envs, seed), *islice(random_steps(envs, seed, between), steps)]


def play_seeded(envs: VecEnv, steps: int) -> list[StepSignature]:
    """Plays each episode from a seed of its own, as an evaluation does."""
    signatures: list[StepSignature] = []
    while steps:
        seed = len(signatures) + 1
        signatures.append(start(envs, seed))
        for signature in islice(random_steps(envs, seed), steps):
            steps -= 1
            if any(signature.ending):  # what it shows now is the start of an episode without a seed
                signatures.append(StepSignature(0, signature.reward, signature.ending))
                break
            signatures.append(signature)
    return signatures


def start(envs: VecEnv, seed: int | None) -> StepSignature:
    """Resets the first instance with `seed`, and returns the reset's signature."""
    seed_globals(seed or 0)
    envs.reset([seed])
    return StepSignature(_checksum(envs), draws=global_draws())


def random_steps(envs: VecEnv, seed: int, between: Callable[[], object] = lambda: None) -> Iterator[StepSignature]:
    """Yields the signatures of random steps, without end. `between` is called before each step.

    The global generators are seeded before each step. A run saves and restores them, so an environment may use them.
    """
    generator = np.random.default_rng(seed)
    buffers = envs.buffers
    for step in count():
        between()
        seed_globals(seed * 10_007 + step)
        _, finished = envs.step(_random_actions(envs, generator), [0])
        count_steps(1)
        ending = bool(buffers.terminated[0]), bool(buffers.truncated[0])
        if envs.spaces.multi_agent:
            ending = bool(finished), False
        reward = float(np.nan_to_num(buffers.reward[: envs.spaces.agents].sum()))
        yield StepSignature(_checksum(envs), reward, ending, global_draws())


def difference(first: list[StepSignature], second: list[StepSignature]) -> str | None:
    """Returns a clause that says where two attempts first differ, or None if they agree for the shorter's length."""
    for step, (left, right) in enumerate(zip(first, second, strict=False)):
        if left.reward != right.reward:
            return f"the reward of step {step} was {left.reward:g} in one attempt and {right.reward:g} in another"
        if left.ending != right.ending:
            return f"the episode ended at step {step} in only one of two attempts"
        if left.observation != right.observation:
            return f"the observation of step {step} differed" if step else "the first observation differed"
        if left.draws != right.draws:
            return f"the global random generators differed after step {step}"
    return None


def global_draws() -> tuple[float, ...]:
    return random.random(), np.random.random()


def _checksum(envs: VecEnv) -> int:
    rows = slice(envs.spaces.agents)
    return zlib.crc32(envs.frames()[rows].tobytes() + envs.buffers.mask[rows].tobytes())


def _random_actions(envs: VecEnv, generator: np.random.Generator) -> np.ndarray:
    """Returns decoded actions that the first environment allows, repeated for every environment."""
    joint = envs.spaces.action
    actions = np.zeros((envs.spaces.agents, joint.size), float if joint.has_numbers else int)
    agents_spaces = [group.action for group in envs.spaces.groups for _ in range(group.agents)]
    for row, space in enumerate(agents_spaces):
        actions[row, : space.size] = random_action(space, envs.buffers.mask[row], generator)
    return joint.decode(np.tile(actions, (envs.count, 1)).reshape(envs.rows, *joint.shape))
