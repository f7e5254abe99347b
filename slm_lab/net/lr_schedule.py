"""Learning-rate schedules, as functions of the count alone, so that they need no state."""

import math
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, Fraction, Keys

_REQUIRED = {
    "StepLR": "step_size",
    "MultiStepLR": "milestones",
    "ExponentialLR": "gamma",
    "CosineAnnealingLR": "T_max",
    "CosineAnnealingWarmRestarts": "T_0",
    "LinearToZero": "frame",
    "LinearToMin": "frame",
}


class LrSchedule(Keys, frozen=True):
    name: Literal[
        "LinearToZero",
        "LinearToMin",
        "StepLR",
        "MultiStepLR",
        "ExponentialLR",
        "CosineAnnealingLR",
        "CosineAnnealingWarmRestarts",
        "LinearLR",
        "ConstantLR",
        "PolynomialLR",
    ] = Field(
        description="LinearToZero and LinearToMin lower the rate linearly until `frame`. The others are the "
        "schedulers of torch.optim, and take the same arguments."
    )
    frame: Count | None = Field(
        None,
        description="The frame at which LinearToZero and LinearToMin reach their final rate. Default: `env.max_frame`.",
    )
    min_factor: Fraction = Field(0.0, description="The final rate of LinearToMin, as a fraction of the initial rate.")
    unit: Literal["rounds", "frames"] = Field(
        "rounds",
        description="What the torch.optim schedulers count as one step: a training iteration (`rounds`) or a frame.",
    )
    step_size: Count | None = Field(None, description="The period of the decay in StepLR.")
    milestones: tuple[Count, ...] | None = Field(
        None, max_length=100_000, description="The steps at which MultiStepLR decays the rate."
    )
    gamma: PositiveFloat | None = Field(
        None, description="The decay factor of StepLR, MultiStepLR and ExponentialLR. Default: 0.1 for the first two."
    )
    T_max: Count | None = Field(None, description="The length of the decay in CosineAnnealingLR.")
    T_0: Count | None = Field(None, description="The length of the first period of CosineAnnealingWarmRestarts.")
    T_mult: Count = Field(1, description="The factor by which each period of CosineAnnealingWarmRestarts grows.")
    eta_min: NonNegativeFloat = Field(0.0, description="The minimum learning rate of both cosine schedulers.")
    start_factor: Fraction = Field(1 / 3, description="The initial factor on the rate in LinearLR.")
    end_factor: Fraction = Field(1.0, description="The final factor on the rate in LinearLR.")
    factor: Fraction = Field(1 / 3, description="The factor on the rate in ConstantLR, until `total_iters`.")
    power: PositiveFloat = Field(1.0, description="The exponent of PolynomialLR.")
    total_iters: Count = Field(5, description="The length of LinearLR, ConstantLR and PolynomialLR.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        key = _REQUIRED.get(self.name)
        if key and getattr(self, key) is None:
            raise SpecError(key, f"is required by {self.name}")
        return self

    def __call__(self, lr: float, frame: int, rounds: int) -> float:
        count = frame if self.unit == "frames" else rounds
        progress = min(count / self.total_iters, 1)
        match self.name:
            case "LinearToZero" | "LinearToMin":
                floor = self.min_factor if self.name == "LinearToMin" else 0.0
                return lr * (floor + (1 - floor) * max(1 - frame / (self.frame or 1), 0))
            case "StepLR":
                return lr * (self.gamma or 0.1) ** (count // (self.step_size or 1))
            case "MultiStepLR":
                return lr * (self.gamma or 0.1) ** sum(count >= milestone for milestone in self.milestones or ())
            case "ExponentialLR":
                return lr * (self.gamma or 1) ** count
            case "LinearLR":
                return lr * (self.start_factor + (self.end_factor - self.start_factor) * progress)
            case "ConstantLR":
                return lr * (self.factor if progress < 1 else 1)
            case "PolynomialLR":
                return lr * (1 - progress) ** self.power
        return self.eta_min + (lr - self.eta_min) * (1 + math.cos(math.pi * self._cosine_phase(count))) / 2

    def _cosine_phase(self, count: int) -> float:
        if self.name == "CosineAnnealingLR":
            return count / (self.T_max or 1)
        period = self.T_0 or 1
        while self.T_mult > 1 and count >= period:
            count -= period
            period *= self.T_mult
        return count % period / period
