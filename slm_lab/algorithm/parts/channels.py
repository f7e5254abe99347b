"""Reward channels: reward signals besides the task's, each with a discount, a critic and an advantage of its own."""

from typing import Any, ClassVar

from torch import Tensor

from slm_lab.algorithm.parts.meter import Meter
from slm_lab.algorithm.setup import Setup
from slm_lab.lib.batch import Batch
from slm_lab.lib.transform import Transform


class RewardChannel(Transform):
    """As a transform, a channel sees each rollout and adds its own columns. The task's rewards stay as they are.

    An algorithm that `takes_channels` climbs the sum of the task's advantages and every channel's.
    """

    metrics: ClassVar[tuple[str, ...]] = ()

    def __init__(self, keys: Any, setup: Setup, meter: Meter) -> None:
        self.keys = keys
        self.setup = setup
        self.meter = meter

    def advantages(self, batch: Batch[Tensor]) -> Tensor:
        """Returns the channel's advantages [T, B], weighted against the task's. It may be compiled."""
        raise NotImplementedError
