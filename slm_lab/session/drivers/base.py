"""The contract of a driver."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from slm_lab.env.adapters.base import Inexact
from slm_lab.session.training_envs import Finished, TrainingEnvs


class Driver(ABC):
    frame = 0
    update_seconds = 0.0
    starting = False  # whether its next step is start-up: loading data, or waiting for other processes
    envs: TrainingEnvs | None = None  # if it has any in this process

    @abstractmethod
    def step(self, limit: int) -> None:
        """Does a little work toward frame `limit`."""

    def take_episodes(self) -> list[Finished]:
        """Returns the training episodes that have ended since the last call."""
        return self.envs.take_episodes() if self.envs else []

    def take_sizes(self) -> dict[str, float]:
        """Returns the sizes of what the nets have been given, for a row of the training table."""
        return {}

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> Inexact | None:
        """Resumes from a state dict. Returns the reason if its episodes had to start afresh."""

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Closes its environments for a while. Afterwards they go on as they would after a resume."""
        yield

    @abstractmethod
    def close(self) -> None: ...
