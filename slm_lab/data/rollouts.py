"""A dataset as rollouts: the first that a replay gets, and for offline learning the only ones."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from slm_lab.data.reading import read_episodes
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch, blank_batch
from slm_lab.lib.columns import InfoColumn
from slm_lab.memory.base import Needs

_CHUNK = 4096  # frames in a rollout


def rollouts_of(dataset: str, needs: Needs, columns: Mapping[str, InfoColumn]) -> Iterator[Batch[np.ndarray]]:
    """Yields the episodes end to end, cut into a column for each environment. The last is filled from the start."""
    episodes: list[Any] = list(read_episodes(dataset, needs.spaces, columns))
    lengths = np.array([len(episode.rewards) for episode in episodes])
    info = {name: np.concatenate([episode.info[name] for episode in episodes]) for name in columns}
    fields = zip(*(episode[:5] for episode in episodes), strict=True)
    frames, masks, actions, rewards, terminated = map(np.concatenate, fields)
    del episodes, fields
    ends = lengths.cumsum()
    rows = ceil_div(len(rewards), needs.num_envs)
    chunk_rows = ceil_div(_CHUNK, needs.num_envs)
    stack_offsets = np.arange(1 - needs.spaces.obs.stack, 1)
    for start in range(0, rows, chunk_rows):
        row = np.arange(start, min(start + chunk_rows, rows))[:, None]
        steps = (row + rows * np.arange(needs.num_envs)) % len(rewards)
        episode = ends.searchsorted(steps, "right")
        age = steps - ends[episode] + lengths[episode]
        frame = steps + episode  # each episode has one frame more than it has steps
        obs = frames[frame[..., None] + np.maximum(stack_offsets, -age[..., None])]
        next_obs = frames[frame[..., None] + np.maximum(stack_offsets + 1, -age[..., None])]
        is_last = (age + 1 == lengths[episode]) | (row == rows - 1)
        rollout = blank_batch(needs.spaces, needs.state_size, *steps.shape)._replace(
            obs=obs.reshape(*steps.shape, -1),
            mask=masks[frame],
            first=(age == 0) | (row == 0),
            action=actions[steps],
            reward=rewards[steps],
            next_obs=next_obs.reshape(*steps.shape, -1),
            next_mask=masks[frame + 1],
            terminated=terminated[steps],
            truncated=is_last & ~terminated[steps],
        )
        yield rollout.with_extras(**{name: values[steps] for name, values in info.items()})
