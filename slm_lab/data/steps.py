"""Logged steps in the agent's units: one episode's, or all of a table's, checked against the spaces."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from slm_lab.data.keys import KEY, TableKeys
from slm_lab.data.table import BLOCK, Table, read_table
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.columns import InfoColumn
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import ObsSpace, Spaces

SLACK = 1e-3  # past a bound, for rounding


class Logged(NamedTuple):
    """One episode of T steps, in the agent's units."""

    frames: np.ndarray  # [T + 1, D]
    masks: np.ndarray  # [T + 1, A]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    info: dict[str, np.ndarray]
    warnings: dict[str, str]  # by kind
    probabilities: np.ndarray | None = None  # of the actions; a density is in the logs' own units
    is_open: bool = False  # the task went on, and what the last step led to is not known: the last frame is a repeat
    number: int = 0  # in the dataset


class LoggedSteps(NamedTuple):
    """Episodes end to end. The arrays may hold other rows too, and may be the table's own, so none is written to."""

    frames: np.ndarray
    masks: np.ndarray  # of each frame
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    info: dict[str, np.ndarray]
    first_steps: np.ndarray  # [E]
    lengths: np.ndarray  # [E]
    first_frames: np.ndarray  # [E]
    last_frames: np.ndarray  # [E]


def terminations_of(keys: TableKeys) -> np.ndarray:
    """Returns whether each row of a table ended its task."""
    table = read_table(keys)
    if table.terminated is not None:
        return table.terminated
    terminated = np.zeros(len(table.rewards), bool)
    terminated[table.ends - 1] = table.ends_matter if keys.terminated is None else keys.terminated
    return terminated


def table_steps(
    keys: TableKeys, spaces: Spaces, columns: Mapping[str, InfoColumn], any_action: bool = False
) -> LoggedSteps:
    """Returns all of a table's rows. With `any_action`, continuous actions may lie outside the spaces' bounds."""
    table = read_table(keys)
    count = len(table.rewards)
    info = {}
    for name, (column, default, _) in columns.items():
        if default is None:
            raise SpecError(KEY, f"this run reads {name} from each step's info, but a table has no info")
        info[name] = np.broadcast_to(np.array(default, column.dtype), (count, *column.shape))
    if keys.probability is not None and table.probabilities is not None:
        table.refuse_first(table.probabilities <= 0, keys.probability, "should be above 0, since the action was taken")
        if not spaces.action.has_numbers:
            table.refuse_first(table.probabilities > 1, keys.probability, "is above 1, so it cannot be a probability")
    starts = table.ends - table.lengths
    return LoggedSteps(
        frames=_frames(table, keys, spaces.obs),
        masks=np.broadcast_to(True, (count, spaces.action.mask_size)),
        actions=_actions(table, keys, spaces.action, any_action),
        rewards=table.rewards,
        terminated=terminations_of(keys),
        info=info,
        first_steps=starts,
        lengths=table.lengths,
        first_frames=starts,
        last_frames=table.ends - 1,
    )


def _frames(table: Table, keys: TableKeys, space: ObsSpace) -> np.ndarray:
    if len(keys.obs) != space.frame_size:
        cause = f"names {len(keys.obs)} column(s), but an observation has {space.frame_size:,} number(s)"
        raise SpecError(f"{KEY}.obs", cause)
    for leaf, place in zip(space.leaves, space.places.values(), strict=True):
        dtype = leaf.stored_as or space.dtype
        for index, (name, values) in enumerate(zip(keys.obs[place], table.obs.T[place], strict=True)):
            if leaf.categories:
                choices = range(leaf.start[index], leaf.start[index] + leaf.categories[index])
                cause = f"should be a whole number from {choices[0]} to {choices[-1]}, as in the environment"
                table.refuse_first(~np.isin(values, choices), name, cause)
            if dtype != space.floats:
                table.refuse_first(values != values.astype(dtype), name, f"does not fit the environment's {dtype}")
            elif dtype != values.dtype:
                table.refuse_first(abs(values) > np.finfo(dtype).max, name, f"is too large for {dtype}")
    return table.obs.astype(space.dtype, copy=False)


def _actions(table: Table, keys: TableKeys, space: ActionSpace, any_action: bool) -> np.ndarray:
    if len(keys.action) != space.size:
        cause = f"names {len(keys.action)} column(s), but an action has {space.size} number(s)"
        raise SpecError(f"{KEY}.action", cause)
    if keys.discrete and space.has_numbers:
        raise SpecError(f"{KEY}.discrete", "is true, but the actions of this run are continuous")
    if keys.bounds and not any_action and not _are_bounds_of(keys.bounds, space):
        raise SpecError(f"{KEY}.bounds", "differ from the bounds of the environment's actions. Remove this key.")
    choice_numbers = np.array([space.number_for(value) for value in table.values])
    actions = np.empty((len(table.actions), *space.shape), space.dtype)
    for start in range(0, len(actions), BLOCK):
        rows = table.actions[start : start + BLOCK].astype(float)
        if keys.discrete:
            rows = choice_numbers[rows.astype(int)]
        for index, name in enumerate(keys.action):
            values = rows[:, index]
            low = space.low[index]
            if index < len(space.choices):
                choices = np.arange(space.choices[index]) + low
                listed = ", ".join(map(str, space.values[:20])) or f"{low:g} to {choices[-1]:g}"
                table.refuse_first(~np.isin(values, choices), name, f"is not one of the choices, {listed}", start)
            elif not any_action:
                high = space.high[index]
                is_outside = abs(values - values.clip(low, high)) > SLACK * space.scaling[1][index]
                table.refuse_first(is_outside, name, f"is outside the action's bounds, {low:g} to {high:g}", start)
                values.clip(low, high, out=values)
        actions[start : start + BLOCK] = space.encode(rows)
    return actions


def _are_bounds_of(bounds: tuple[tuple[float, float], ...], space: ActionSpace) -> bool:
    return space.has_numbers and np.allclose(np.transpose(bounds), [space.low, space.high])
