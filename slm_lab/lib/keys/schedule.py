"""The spec block for a value that changes with the frame count."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Keys, Whole
from slm_lab.lib.math_util import schedules


class Schedule(Keys, frozen=True):
    """A value that changes during training. A plain number in place of this block is a constant."""

    name: Literal["no_decay", "linear_decay", "rate_decay", "periodic_decay"] = Field(
        "no_decay", description="The shape of the curve from `start_val` to `end_val`."
    )
    start_val: NonNegativeFloat = Field(description="The value until `start_step`.")
    end_val: NonNegativeFloat | None = Field(
        None,
        description="The value from `end_step` on. With `no_decay`, a nonzero `end_val` is used from the start, in "
        "place of `start_val`.",
    )
    start_step: Whole = Field(0, description="The frame at which the change begins.")
    end_step: Whole | None = Field(None, description="The frame at which the change is complete.")

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, block: Any) -> Any:
        return {"start_val": block} if isinstance(block, int | float | str) else block

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.name == "no_decay":
            return self
        if self.end_val is None or self.end_step is None:
            missing = "end_val" if self.end_val is None else "end_step"
            raise SpecError(missing, f"is required by {self.name}")
        if self.end_step < self.start_step:
            raise SpecError("end_step", f"{self.end_step} comes before start_step, {self.start_step}")
        if self.name == "rate_decay" and self.end_val > self.start_val:
            raise SpecError(
                "end_val", "rate_decay can only decrease a value. Use linear_decay for a value that increases."
            )
        return self

    def __call__(self, frame: int) -> float:
        if self.name == "no_decay":
            return self.end_val or self.start_val
        return getattr(schedules, self.name)(self.start_val, self.end_val, self.start_step, self.end_step, frame)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value."""
        ends = (self(-1), self(self.end_step or 0))
        return min(ends), max(ends)
