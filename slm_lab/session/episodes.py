"""The one loop that plays whole episodes: for evaluation, for recording, and to be watched."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from slm_lab.env import Episode, VecEnv
from slm_lab.env.masks import first_allowed
from slm_lab.lib.errors import RunError
from slm_lab.policy.actor import Actor, RawActor


class Played(NamedTuple):
    """One step. The `VecEnv` holds what it led to."""

    actions: Any  # None for the reset
    ended: list[Episode]
    cut: list[Episode]  # those that were still running at the limit
    active: list[int]  # the environments that took part
    frames: Any = None  # what each row saw before the step, in an array that nothing writes to again


def raw_actions(actor: RawActor, envs: VecEnv, active: Sequence[int] | None = None) -> list[Any]:
    with envs.switches:  # a rule is the user's code, as the environment is
        return list(actor(envs.observations(active), envs.first(), envs.buffers.mask, envs.raw_info))


def _actions_for_one_row(actor: RawActor, envs: VecEnv, row: int) -> np.ndarray:
    """Returns a batch's actions, in which a rule chooses for one row. The other rows take any that is allowed."""
    obs, info = envs.seen_by(row)
    mask = envs.buffers.mask
    actions = first_allowed(envs.spaces.action, mask)
    with envs.switches:
        [actions[row]] = actor([obs], envs.first()[[row]], mask[[row]], [info])
    return actions


def play(
    envs: VecEnv,
    actor: Actor | RawActor,
    numbers: range,
    seeds: Sequence[int],
    limit: int,
    longest: int = 0,
    keep_actions: bool = False,
) -> Iterator[Played]:
    """Plays the episodes of these `numbers`, n in the environment n % count, and cuts them at `limit` steps.

    The first that is cut goes on to `longest` steps, to show whether it ends. `seeds` has one seed for each
    environment. With `keep_actions`, the environments get copies, which they may change.
    """
    envs.reset(seeds)
    active = [number % envs.count for number in numbers]
    yield Played(None, [], [], active)
    for step in range(max(limit, longest)):
        if step == limit:
            active = active[:1]
        frames = envs.frames()
        _check_numbers("observation", frames, envs, active, numbers, step)
        actions: Any
        if isinstance(actor, RawActor) and envs.steps_all:
            actions = _actions_for_one_row(actor, envs, active[0])
        elif isinstance(actor, RawActor):
            actions = raw_actions(actor, envs, active)
        else:
            actions = actor(frames, envs.first(), envs.buffers.mask)
            _check_numbers("action", actor.arrays.action, envs, active, numbers, step)
        _, finished = envs.step(_copy_of(actions) if keep_actions else actions, active)
        ended = [episode for episode in finished if episode.env in active]
        going_on = sorted({*active} - {episode.env for episode in ended}) if ended else active
        cut = [episode for episode in envs.unfinished() if episode.env in going_on] if step + 1 == limit else []
        yield Played(actions, ended, cut, active, frames)
        active = going_on
        if not active:
            return


def _copy_of(actions: Any) -> Any:
    return actions.copy() if isinstance(actions, np.ndarray) else copy.deepcopy(actions)


def _check_numbers(name: str, rows: np.ndarray, envs: VecEnv, active: list[int], numbers: range, step: int) -> None:
    if rows.dtype.kind != "f" or math.isfinite(np.vdot(rows, rows)):  # the quickest look at them all
        return
    by_env = rows.reshape(envs.count, -1)
    for env in active:
        if not np.isfinite(by_env[env]).all():
            value = "NaN" if np.isnan(by_env[env]).any() else "infinite"
            number = next(number for number in numbers if number % envs.count == env)
            where = f"evaluation episode {number} of {envs.adapter.name}, after {step:,} steps"
            raise RunError(f"the {name} is {value} in {where}")
    np.nan_to_num(rows, copy=False, posinf=0, neginf=0)  # nothing acts on an episode that is over
