"""The contract of a driver."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext

from slm_lab.session.source import FrameCounter


class Driver(FrameCounter):
    update_seconds = 0.0

    @abstractmethod
    def step(self, limit: int) -> None:
        """Does a little work toward frame `limit`."""

    def take_sizes(self) -> dict[str, float]:
        """Returns the sizes of what the nets have been given, for a row of the training table."""
        return {}

    def reward_deviations(self) -> list[float]:
        """Returns what `normalize_reward: true` now divides each agent group's rewards by, where that is known."""
        return []

    def paused(self) -> AbstractContextManager[None]:
        """Closes its environments for a while. Afterwards they go on as they would after a resume."""
        return nullcontext()
