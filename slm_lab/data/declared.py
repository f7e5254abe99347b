"""The spaces, names and held-out episodes of a run that has a dataset and no environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from slm_lab.data.files import count_episodes, reading_minari
from slm_lab.data.keys import HOLDOUT, KEY, Dataset, TableKeys, dataset_name
from slm_lab.data.table import read_table
from slm_lab.env.keys import EnvKeys
from slm_lab.env.masks import with_mask
from slm_lab.env.precision import ValueRange
from slm_lab.env.spaces import describe_actions, describe_observations
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import Floats, ObsSpace, Spaces

_SEED = 0  # of the episodes that are held out
_EXAMINED = 100  # episodes of a Minari dataset, for whether they need float64


def spaces_of(dataset: Dataset, env_keys: EnvKeys) -> Spaces:
    if isinstance(dataset, TableKeys):
        obs = describe_observations(gym.spaces.Box(-np.inf, np.inf, (len(dataset.obs),)), env_keys)
        floats: Floats = "float64" if read_table(dataset).obs.dtype == np.float64 else "float32"
        return Spaces(obs=obs, action=_table_actions(dataset)).with_floats(floats)
    with reading_minari(dataset) as storage:
        if not storage.total_episodes:
            raise SpecError(KEY, f"{dataset} is empty")
        return _minari_spaces(storage, env_keys)


def names_of(dataset: Dataset) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the names of an observation's numbers, and of an action's. Minari has none."""
    return (dataset.obs, dataset.action) if isinstance(dataset, TableKeys) else ((), ())


def held_out(dataset: Dataset) -> frozenset[int]:
    """Returns the numbers of the episodes that are kept for estimates, which are the same in every run on this data."""
    count = count_episodes(dataset)
    if count < 2:
        raise SpecError(
            KEY,
            f"{dataset_name(dataset)} has {count} episode(s), but a run needs at least one for training and one to "
            "hold out for evaluation. Split the logs into episodes, such as days or batches.",
        )
    share = dataset.holdout if isinstance(dataset, TableKeys) else HOLDOUT
    size = min(max(round(share * count), 1), count - 1)
    # RandomState's stream, unlike Generator's, is the same in every version of NumPy.
    return frozenset(np.random.RandomState(_SEED).permutation(count)[:size].tolist())


def _table_actions(keys: TableKeys) -> ActionSpace:
    table = read_table(keys)
    low = table.actions.min(0)
    high = table.actions.max(0)
    for name, lowest, highest in zip(keys.action, low, high, strict=True):
        if lowest == highest:
            value = table.values[0] if keys.discrete else f"{lowest:g}"
            cause = f"'{name}' is {value} in every row of {table.name}"
            raise SpecError(f"{KEY}.action", f"{cause}, so the logs cannot show what another value would do")
    if keys.discrete:
        return describe_actions(gym.spaces.Discrete(len(table.values))).model_copy(update={"values": table.values})
    lows, highs = np.transpose(keys.bounds or np.transpose([low, high])).tolist()
    return ActionSpace(kind="continuous", env_shape=low.shape, env_dtype=low.dtype.name, low=lows, high=highs)


def _minari_spaces(storage: Any, env_keys: EnvKeys) -> Spaces:
    (episode,) = storage.get_episodes([0])
    first_obs = _first(episode["observations"])
    declared: gym.Env[Any, Any] = gym.Env()
    declared.observation_space = storage.observation_space
    obs = describe_observations(storage.observation_space, env_keys, first_obs)
    action = with_mask(describe_actions(storage.action_space), declared, first_obs, _first(episode["infos"] or {}))
    return Spaces(obs=obs, action=action).with_floats(_floats(storage, obs, episode["observations"]))


def _floats(storage: Any, space: ObsSpace, example: Any) -> Floats:
    numeric = [leaf for leaf in space.leaves if not (leaf.text or leaf.categories)]
    ranges = {leaf: ValueRange() for leaf in numeric if not np.can_cast(leaf.within(example).dtype, np.float32)}
    count = int(storage.total_episodes)
    if ranges:
        for episode in storage.get_episodes(range(0, count, max(count // _EXAMINED, 1))):
            for leaf, seen in ranges.items():
                seen.add(leaf.within(episode["observations"]))
    return "float64" if any(seen.needs_float64(may_be_wide=False) for seen in ranges.values()) else "float32"


def _first(nest: Any) -> Any:
    """Returns the first step's entry of each array in nested dicts and tuples."""
    if isinstance(nest, dict):
        return {key: _first(part) for key, part in nest.items()}
    if isinstance(nest, tuple):
        return tuple(map(_first, nest))
    return nest[0] if isinstance(nest, list) or (np.ndim(nest) and len(nest)) else nest
