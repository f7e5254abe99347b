"""What "best" means: a quantity, a direction, and constraints on others."""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from slm_lab.lib.keys import Keys

RETURN = "return"
SUCCESS = "is_success"  # read unasked, from an episode's last step
AGENT_RETURN = "return_"  # and an agent's name: the metric that each of several agents has
Metrics = Mapping[str, float]  # the return and the other metrics, by name; an unknown value is left out


def column_of(name: str) -> str:
    """Returns the column that holds a metric in a session's tables."""
    return "total_reward" if name == RETURN else f"info.{name}"


class Bounds(Keys, frozen=True):
    at_least: float | None = Field(None, description="The lowest mean that keeps the constraint.")
    at_most: float | None = Field(None, description="The highest.")

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("needs at_least or at_most")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("at_least is above at_most, so nothing could keep it")
        return self

    def missed_by(self, value: float) -> float:
        """Returns how far a value lies outside the bounds. A gap that rounding can explain counts as 0."""
        below = 0.0 if self.at_least is None else self.at_least - value
        above = 0.0 if self.at_most is None else value - self.at_most
        gap = max(below, above)
        return gap if gap > 1e-12 * abs(value) else 0.0

    def __str__(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)


class Objective(Keys, frozen=True):
    metric: str = Field(RETURN, description="`return`, or a name in `meta.metrics`.")
    goal: Literal["max", "min"] = Field("max", description="Whether higher or lower is better.")
    subject_to: dict[str, Bounds] = Field({}, description="`at_least` or `at_most` for the means of other metrics.")
    enforce: bool = Field(
        True,
        description="Train toward the constraints. With false they only choose, as they do where an algorithm can do "
        "no more.",
    )

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.metric, *self.subject_to]))

    @property
    def aim(self) -> Self:
        """Returns what is wanted, leaving aside whether training works toward it."""
        return self.model_copy(update={"enforce": True})

    @property
    def is_default(self) -> bool:
        return self.aim == Objective()

    @property
    def sign(self) -> int:
        return 1 if self.goal == "max" else -1

    @property
    def constraints(self) -> str:
        return " and ".join(f"{name} {bounds}" for name, bounds in self.subject_to.items())

    def shortfall(self, metrics: Metrics) -> float:
        """Returns the total by which the constraints are broken. A metric that was not measured counts as far off."""
        return sum(
            bounds.missed_by(metrics[name]) if name in metrics else 1e300 for name, bounds in self.subject_to.items()
        )

    def rank(self, value: float | None, shortfall: float = 0.0) -> tuple[float, float]:
        """Returns a sort key, in which higher is better. The shortfall decides first, and then the value."""
        if value is None:
            return -math.inf, -math.inf
        return -shortfall, self.sign * value

    def rank_of(self, metrics: Metrics) -> tuple[float, float]:
        return self.rank(metrics.get(self.metric), self.shortfall(metrics))

    def rank_of_row(self, row: Mapping[Any, Any]) -> tuple[float, float]:
        """Returns the rank of a row of an evaluation table, in which an unknown value is empty or NaN."""
        cells = {name: row.get(column_of(name)) for name in self.names}
        values = {name: float(cell) for name, cell in cells.items() if cell is not None and cell != ""}
        return self.rank_of({name: value for name, value in values.items() if not math.isnan(value)})

    def __str__(self) -> str:
        best = f"the {'highest' if self.goal == 'max' else 'lowest'} {self.metric}"
        return f"{best}, with {self.constraints}" if self.subject_to else best


def mean_metrics(samples: Iterable[Metrics]) -> dict[str, float]:
    """Returns each metric's mean, over the samples that have that metric."""
    values: dict[str, list[float]] = {}
    for metrics in samples:
        for name, value in metrics.items():
            values.setdefault(name, []).append(value)
    return {name: fmean(numbers) for name, numbers in values.items()}
