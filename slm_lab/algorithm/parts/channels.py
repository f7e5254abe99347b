"""Reward channels: reward signals besides the task's, each with a discount, a critic and an advantage of its own."""

from collections.abc import Iterable
from typing import Any, ClassVar

from torch import Tensor

from slm_lab.algorithm.base import Algorithm
from slm_lab.lib.batch import Batch
from slm_lab.lib.transform import Transform


class RewardChannel(Transform):
    """As a transform, a channel sees each rollout and adds its own columns. The task's rewards stay as they are.

    A policy gradient climbs the sum of the task's advantages and every channel's.
    """

    metrics: ClassVar[tuple[str, ...]] = ()

    def __init__(self, keys: Any, algorithm: Algorithm) -> None:
        self.keys = keys
        self.setup = algorithm.setup
        self.meter = algorithm.meter

    @property
    def weight(self) -> Tensor | None:
        """Returns the channel's multiplier, if it has one. What the policy climbs is divided by 1 plus all of those."""
        return None

    def advantages(self, batch: Batch[Tensor]) -> Tensor:
        """Returns the channel's advantages [T, B], weighted against the task's. It may be compiled."""
        raise NotImplementedError

    def settings(self) -> dict[str, float]:
        """Returns its columns of the training table."""
        return {}


def weighed(total: Tensor, channels: Iterable[RewardChannel]) -> Tensor:
    """Divides a sum over channels by 1 plus their multipliers, so that its size does not grow with them."""
    weights = [channel.weight for channel in channels if channel.weight is not None]
    return total / sum(weights, 1) if weights else total
