"""A dataset on the data path: as the first rollouts that a replay gets, and for offline learning the only ones."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.data.reading import read_episodes
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch, blank_batch
from slm_lab.lib.columns import InfoColumn
from slm_lab.memory.base import Needs, Request
from slm_lab.session.source import Source
from slm_lab.spec.model import Spec

_CHUNK = 4096  # frames in a rollout


def rollouts_of(dataset: str, needs: Needs, columns: Mapping[str, InfoColumn]) -> Iterator[Batch[np.ndarray]]:
    """The episodes end to end, cut into a column for each environment. The last column is filled from the start."""
    episodes = list(read_episodes(dataset, needs.spaces, columns))
    lengths = np.array([len(episode.rewards) for episode in episodes])
    info = {name: np.concatenate([episode.info[name] for episode in episodes]) for name in columns}
    frames, masks, actions, rewards, terminated = map(np.concatenate, zip(*(one[:5] for one in episodes), strict=True))
    del episodes
    total, ends = len(rewards), lengths.cumsum()
    rows = ceil_div(total, needs.num_envs)
    back, size = np.arange(1 - needs.spaces.obs.stack, 1), ceil_div(_CHUNK, needs.num_envs)
    for start in range(0, rows, size):
        row = np.arange(start, min(start + size, rows))[:, None]
        steps = (row + rows * np.arange(needs.num_envs)) % total
        owner = ends.searchsorted(steps, "right")
        at, age = (
            steps + owner,
            steps - ends[owner] + lengths[owner],
        )  # each episode has one frame more than it has steps
        obs, next_obs = (frames[at[..., None] + np.maximum(back + i, -age[..., None])] for i in (0, 1))
        is_last = (age + 1 == lengths[owner]) | (row == rows - 1)
        yield (
            blank_batch(needs.spaces, needs.state_size, *steps.shape)
            ._replace(
                obs=obs.reshape(*steps.shape, -1),
                mask=masks[at],
                first=(age == 0) | (row == 0),
                action=actions[steps],
                reward=rewards[steps],
                next_obs=next_obs.reshape(*steps.shape, -1),
                next_mask=masks[at + 1],
                terminated=terminated[steps],
                truncated=is_last & ~terminated[steps],
            )
            .with_extras(**{name: values[steps] for name, values in info.items()})
        )


class NoEnvironment(Source):
    """Each of its rollouts is empty and counts as a frame, so that frames are gradient steps."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        super().__init__()
        self.empty = algorithm.needs().blank_batch(0, 1)

    def collect(self, request: Request, most_frames: int) -> Batch[np.ndarray]:
        self.frame += 1
        return self.empty

    def state_dict(self) -> dict[str, Any]:
        return {"frame": self.frame}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frame = state["frame"]

    def close(self) -> None:
        pass
