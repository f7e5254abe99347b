"""Where a session's rollouts come from."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from slm_lab.lib.batch import Batch
from slm_lab.memory.base import Request


class Finished(NamedTuple):
    """An episode, with its raw return."""

    frame: int
    score: float
    length: int
    metrics: dict[str, float] = {}


def shifted(episodes: list[Finished], frames: int) -> list[Finished]:
    """The same episodes, for a count of frames that is ahead by so many."""
    return [episode._replace(frame=episode.frame + frames) for episode in episodes]


class Source(ABC):
    """Made as `Source(spec, algorithm, seed)`. Its rollouts carry the algorithm's info columns as extras."""

    scales_rewards = False  # whether its rollouts have been through the spec's reward scaling already

    def __init__(self) -> None:
        self.frame = 0
        self.idle_rows = 0  # of weight 0, which are not frames
        self.finished: list[Finished] = []
        self.starting = False  # whether it is still waiting for other processes' first work
        self.inexact: str | None = None  # why, after `load_state_dict`, its episodes had to start afresh

    @abstractmethod
    def collect(self, request: Request, most_frames: int) -> Batch[np.ndarray] | None:
        """Do a little work toward a rollout, and return that once it is whole, in arrays that may be reused."""

    def after_round(self) -> None:  # noqa: B027
        """The algorithm has just trained."""

    def take_episodes(self) -> list[Finished]:
        finished, self.finished = self.finished, []
        return finished

    @property
    def mid_rollout(self) -> bool:
        """Whether it holds rows that it has not handed over."""
        return False

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
