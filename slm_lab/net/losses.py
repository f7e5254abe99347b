"""The spec block that chooses a regression loss."""

from typing import Literal

from pydantic import Field, PositiveFloat
from torch import Tensor

from slm_lab.lib.keys import Keys
from slm_lab.lib.math_util.shapes import require_same_shape


class LossKeys(Keys, frozen=True):
    name: Literal["MSELoss", "SmoothL1Loss", "HuberLoss", "L1Loss"] = Field(
        "MSELoss", description="The name of the loss in torch.nn."
    )
    beta: PositiveFloat = Field(1.0, description="The error at which SmoothL1Loss changes from quadratic to linear.")
    delta: PositiveFloat = Field(1.0, description="The error at which HuberLoss changes from quadratic to linear.")
    reduction: Literal["mean"] = Field(
        "mean", description="Cannot be changed. A loss is always the mean over the steps of a batch, without padding."
    )

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Returns one loss for each element."""
        require_same_shape(prediction=prediction, target=target)
        error = prediction - target
        if self.name == "MSELoss":
            return error * error
        if self.name == "L1Loss":
            return error.abs()
        knee = self.delta if self.name == "HuberLoss" else self.beta
        slope = error.detach().clamp(-knee, knee)
        huber = slope * (error - 0.5 * slope)
        return huber if self.name == "HuberLoss" else huber / knee
