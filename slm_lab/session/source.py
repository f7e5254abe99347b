"""Where a session's rollouts come from."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from slm_lab.env.adapters.base import Inexact
from slm_lab.lib.batch import Batch
from slm_lab.memory.base import Request
from slm_lab.session.training_envs import Finished, TrainingEnvs


class Source(ABC):
    """Its rollouts carry the algorithm's info columns as extras."""

    scales_rewards = False  # whether its rollouts have been through the spec's reward scaling already
    envs: TrainingEnvs | None = None  # unless they are in other processes
    frame = 0
    starting = False  # whether it is still waiting for other processes' first work
    mid_rollout = False  # whether it holds rows that it has not handed over

    @abstractmethod
    def collect(self, request: Request, most_frames: int) -> Batch[np.ndarray] | None:
        """Does a little work toward a rollout, and returns the rollout once it is whole. Its arrays may be reused."""

    def after_round(self) -> None:  # noqa: B027
        """Hears that the algorithm has just trained."""

    @abstractmethod
    def take_episodes(self) -> list[Finished]: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> Inexact | None:
        """Resumes from a state dict. Returns the reason if its episodes had to start afresh."""

    @abstractmethod
    def close(self) -> None: ...
