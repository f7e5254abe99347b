"""What a state-value critic reads, and the units that it predicts in."""

from typing import Any

from torch import Tensor

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.parts.advantages import Estimates
from slm_lab.algorithm.parts.meter import TrainingState
from slm_lab.lib.batch import Batch
from slm_lab.net import Net, Preprocess


class CriticView(TrainingState):
    """The usual critic reads what the actor reads, and predicts returns as they are."""

    preprocess: Preprocess | None  # of a critic with inputs of its own
    also_reads = ""  # what it needs besides the observation, in words

    def __init__(self, algorithm: Algorithm, keys: Any) -> None:
        super().__init__()
        self.preprocess = None

    def check(self, critic: Net, path: str) -> None:
        """Refuses a net that cannot serve as this critic."""

    def inputs(self, batch: Batch[Tensor]) -> Batch[Tensor]:
        """Returns the batch with what the critic sees in the place of the observations."""
        return batch

    def to_values(self, outputs: Tensor) -> Tensor:
        return outputs

    def to_outputs(self, values: Tensor) -> Tensor:
        return values

    def absorb(self, estimates: Estimates, weight: Tensor) -> Estimates:
        """Takes in a rollout's targets, and returns its estimates in any units that follow from that."""
        return estimates
