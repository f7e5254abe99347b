"""A dataset as rollouts: the first that a replay gets, and for offline learning the only ones."""

from collections.abc import Container, Iterator, Mapping

import numpy as np

from slm_lab.data.files import count_episodes, count_steps
from slm_lab.data.keys import KEY, Dataset, TableKeys, dataset_name
from slm_lab.data.reading import read_episodes
from slm_lab.data.steps import LoggedSteps, table_steps
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch, blank_batch
from slm_lab.lib.columns import InfoColumn
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import Spaces
from slm_lab.memory.base import Needs

_CHUNK = 4096  # frames in a rollout


def rollouts_of(
    dataset: Dataset, needs: Needs, columns: Mapping[str, InfoColumn], leave_out: Container[int] = ()
) -> Iterator[Batch[np.ndarray]]:
    """Yields the episodes end to end, cut into a column for each environment. The last is filled from the start.

    The episodes whose numbers are in `leave_out` are not among them, nor is the last step of an open episode.
    """
    kept = [number for number in range(count_episodes(dataset)) if number not in leave_out]
    if isinstance(dataset, TableKeys):
        logs = _of_table(dataset, needs.spaces, columns, kept)
    else:
        logs = _of_minari(dataset, needs.spaces, columns, kept)
    total = int(logs.lengths.sum())
    if not total:
        raise SpecError(
            KEY, f"{dataset_name(dataset)} has no step to learn from after the evaluation episodes are held out"
        )
    ends = logs.lengths.cumsum()
    rows = ceil_div(total, needs.num_envs)
    chunk_rows = ceil_div(_CHUNK, needs.num_envs)
    stack_offsets = np.arange(1 - needs.spaces.obs.stack, 1)
    for start in range(0, rows, chunk_rows):
        row = np.arange(start, min(start + chunk_rows, rows))[:, None]
        places = (row + rows * np.arange(needs.num_envs)) % total
        episode = ends.searchsorted(places, "right")
        age = places - ends[episode] + logs.lengths[episode]
        steps = logs.first_steps[episode] + age
        frame = logs.first_frames[episode] + age
        next_frame = np.minimum(frame + 1, logs.last_frames[episode])
        earliest = logs.first_frames[episode][..., None]
        obs = logs.frames[np.maximum(frame[..., None] + stack_offsets, earliest)]
        next_stack = np.maximum(frame[..., None] + stack_offsets + 1, earliest)
        next_obs = logs.frames[np.minimum(next_stack, next_frame[..., None])]
        is_last = (age + 1 == logs.lengths[episode]) | (row == rows - 1)
        rollout = blank_batch(needs.spaces, needs.state_size, *steps.shape)._replace(
            obs=obs.reshape(*steps.shape, -1),
            mask=logs.masks[frame],
            first=(age == 0) | (row == 0),
            action=logs.actions[steps],
            reward=logs.rewards[steps],
            next_obs=next_obs.reshape(*steps.shape, -1),
            next_mask=logs.masks[next_frame],
            terminated=logs.terminated[steps],
            truncated=is_last & ~logs.terminated[steps],
        )
        yield rollout.with_extras(**{name: values[steps] for name, values in logs.info.items()})


def _of_table(keys: TableKeys, spaces: Spaces, columns: Mapping[str, InfoColumn], kept: list[int]) -> LoggedSteps:
    logs = table_steps(keys, spaces, columns)
    is_open = ~logs.terminated[logs.last_frames]
    lengths = np.zeros_like(logs.lengths)
    lengths[kept] = (logs.lengths - is_open)[kept]
    return logs._replace(lengths=lengths)


def _of_minari(dataset: str, spaces: Spaces, columns: Mapping[str, InfoColumn], kept: list[int]) -> LoggedSteps:
    """Reads the `kept` episodes into arrays that each have a row for every observation."""
    size = count_steps(dataset) + len(kept)
    fields = [
        np.empty((size, spaces.obs.frame_size), spaces.obs.dtype),
        np.empty((size, spaces.action.mask_size), bool),
        np.empty((size, *spaces.action.shape), spaces.action.dtype),
        np.empty(size, np.float32),
        np.empty(size, bool),
    ]
    info = {name: np.empty((size, *column.shape), column.dtype) for name, (column, *_) in columns.items()}
    starts = [0]
    for episode in read_episodes(dataset, spaces, columns, only=set(kept)):
        arrays = [episode.frames, episode.masks, episode.actions, episode.rewards, episode.terminated]
        for field, values in zip([*fields, *info.values()], [*arrays, *episode.info.values()], strict=True):
            field[starts[-1] : starts[-1] + len(values)] = values
        starts.append(starts[-1] + len(episode.frames))
    frames, masks, actions, rewards, terminated = fields
    firsts = np.array(starts[:-1], int)
    lengths = np.diff(starts) - 1
    return LoggedSteps(frames, masks, actions, rewards, terminated, info, firsts, lengths, firsts, firsts + lengths)
