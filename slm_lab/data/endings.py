"""Refuses logs whose episodes differ in length without saying why they end.

Whether a policy can end an episode early decides which policy is best, so the lab does not guess.
"""

from functools import cache

import numpy as np

from slm_lab.data.files import digest_of, reading_minari
from slm_lab.data.keys import KEY, Dataset, TableKeys, dataset_name
from slm_lab.data.table import read_table
from slm_lab.lib.errors import SpecError

_MOST_SHORT = 0.05  # of the episodes, such as a first and a last day


def refuse_unexplained_endings(dataset: Dataset) -> None:
    if not isinstance(dataset, TableKeys):
        _check_minari(dataset, digest_of(dataset))
    elif dataset.terminated is None:
        _check_table(dataset)


def _check_table(keys: TableKeys) -> None:
    table = read_table(keys)
    lengths = table.lengths
    if not table.ends_matter and _are_uneven(lengths):
        raise SpecError(
            f"{KEY}.terminated",
            f"the episodes of {table.name} have from {lengths.min():,} to {lengths.max():,} rows, and the lab needs "
            "to know why they end. Set this key to true if the task ended, to false if only the logging stopped, or "
            "to the name of the column that marks where the task ended.",
        )


@cache
def _check_minari(dataset: str, digest: str | None) -> None:
    """Ignores `truncations`, which Minari's collector sets for any episode that stops. The digest keys the cache."""
    with reading_minari(dataset) as storage:
        numbers = range(storage.total_episodes)
        lengths = np.array([episode["total_steps"] for episode in storage.get_episode_metadata(numbers)])
        lengths = lengths[lengths > 0]
        if not _are_uneven(lengths):
            return
        for number in numbers:
            (episode,) = storage.get_episodes([number])
            if np.any(episode["terminations"]):
                return
    raise SpecError(
        KEY,
        f"the episodes of {dataset_name(dataset)} have from {lengths.min():,} to {lengths.max():,} steps, and none is "
        "terminated, so the lab cannot tell why they end. If the task ended, set terminations at the last step of "
        "each such episode. If only the logging stopped, cut the episodes to one length, or give them as a table with "
        "terminated: false.",
    )


def _are_uneven(lengths: np.ndarray) -> bool:
    return bool((lengths < 0.9 * lengths.max(initial=0)).sum() > _MOST_SHORT * len(lengths))
