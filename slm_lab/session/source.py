"""Where a session's rollouts come from."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from slm_lab.env.adapters.base import Inexact
from slm_lab.lib.batch import Batch
from slm_lab.memory.base import Request
from slm_lab.session.training_envs import Finished, TrainingEnvs


class FrameCounter(ABC):
    """What sources and drivers share: a count of frames, the episodes that end in them, and a state to resume from."""

    frame = 0
    starting = False  # whether its next work is start-up: loading data, or waiting for other processes
    envs: TrainingEnvs | None = None  # if it has any in this process

    def take_episodes(self) -> list[Finished]:
        """Returns the training episodes that have ended since the last call."""
        return self.envs.take_episodes() if self.envs else []

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> Inexact | None:
        """Resumes from a state dict. Returns the reason if its episodes had to start afresh."""

    def close(self) -> None:
        if self.envs:
            self.envs.close()


class Source(FrameCounter):
    """Gives a session its rollouts, which carry the algorithm's info columns as extras."""

    scales_rewards = False  # whether its rollouts have been through the spec's reward scaling already
    mid_rollout = False  # whether it holds rows that it has not handed over

    @abstractmethod
    def collect(self, request: Request, most_frames: int) -> Batch[np.ndarray] | None:
        """Does a little work toward a rollout, and returns the rollout once it is whole. Its arrays may be reused."""

    def after_round(self) -> None:
        """Hears that the algorithm has just trained."""
