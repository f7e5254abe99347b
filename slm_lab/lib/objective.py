"""What "best" means: a quantity, a direction, and constraints on others."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from slm_lab.lib.keys import Keys

RETURN = "return"
SUCCESS = "is_success"  # read unasked, from an episode's last step
SAFETY = "safety"  # the column of an evaluation table that holds `Objective.safety`
AGENT_RETURN = "return_"  # and an agent's name: the metric that each of several agents has
LARGEST_MULTIPLIER = 100.0  # of a constraint, at which the reward has next to no say
Metrics = Mapping[str, float]  # the return and the other metrics, by name; an unknown value is left out


def column_of(name: str) -> str:
    """Returns the column that holds a metric in a session's tables."""
    return "total_reward" if name == RETURN else f"info.{name}"


class Bounds(Keys, frozen=True):
    at_least: float | None = Field(None, description="Lower limit on the metric's mean over episodes.")
    at_most: float | None = Field(None, description="Upper limit on the metric's mean over episodes.")

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("needs at_least or at_most")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("at_least is above at_most, so no value can satisfy the constraint")
        return self

    def room(self, value: float) -> float:
        """Returns how far a value lies inside the bounds. It is negative outside them."""
        above = math.inf if self.at_least is None else value - self.at_least
        below = math.inf if self.at_most is None else self.at_most - value
        return min(above, below)

    def missed_by(self, value: float) -> float:
        """Returns how far a value lies outside the bounds. A gap that rounding can explain counts as 0."""
        gap = -self.room(value)
        return gap if gap > 1e-12 * abs(value) else 0.0

    def __str__(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)


class Objective(Keys, frozen=True):
    metric: str = Field(RETURN, description="The metric to optimise: `return`, or a name in `meta.metrics`.")
    goal: Literal["max", "min"] = Field("max", description="Whether higher or lower is better.")
    subject_to: dict[str, Bounds] = Field(
        {},
        description="Constraints on other metrics. Each entry maps a metric's name to `at_least` or `at_most`, a "
        "limit on its mean.",
    )
    enforce: bool = Field(
        True,
        description="Whether training tries to satisfy the constraints. If false, they are used only to choose the "
        "best checkpoint, seed and trial. Default false if the algorithm cannot train with constraints.",
    )

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.metric, *self.subject_to]))

    @property
    def aim(self) -> Self:
        """The objective with `enforce` set, so that objectives can be compared without regard to that key."""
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
        return sum(self.breach(name, metrics[name]) if name in metrics else 1e300 for name in self.subject_to)

    def breach(self, name: str, value: float) -> float:
        """Returns how far a value breaks its constraint. Of several, each counts as a share of its own limit."""
        bounds = self.subject_to[name]
        size = max(abs(bounds.at_least or 0.0), abs(bounds.at_most or 0.0))
        return bounds.missed_by(value) / (size if size and len(self.subject_to) > 1 else 1.0)

    def rank(self, value: float | None, shortfall: float = 0.0) -> tuple[float, float]:
        """Returns a sort key, in which higher is better. The shortfall decides first, and then the value."""
        if value is None:
            return -math.inf, -math.inf
        return -shortfall, self.sign * value

    def rank_of(self, metrics: Metrics, safety: float = 0.0) -> tuple[float, float]:
        """Returns the sort key of an evaluation's mean metrics, with its `safety` bonus. Higher is better."""
        kept, value = self.rank(metrics.get(self.metric), self.shortfall(metrics))
        return kept, value + safety

    def rank_of_row(self, row: Mapping[Any, Any]) -> tuple[float, float]:
        """Returns the rank of a row of an evaluation table, in which an unknown value is empty or NaN."""
        cells = {column: row.get(column) for column in (*map(column_of, self.names), SAFETY)}
        values = {column: float(cell) for column, cell in cells.items() if cell is not None and cell != ""}
        known = {column: value for column, value in values.items() if not math.isnan(value)}
        metrics = {name: known[column_of(name)] for name in self.names if column_of(name) in known}
        return self.rank_of(metrics, known.get(SAFETY, 0.0))

    def safety(self, episodes: Mapping[str, Sequence[float | None]]) -> float:
        """Returns a bonus for being well inside the constraints, which is added to a checkpoint's score.

        Training ends near a limit, so the best-scoring checkpoint may have satisfied it by chance. With this bonus, a
        checkpoint one standard error inside every limit beats any checkpoint at a limit that scores less than two
        standard errors better.
        """
        known = {name: [value for value in episodes.get(name, ()) if value is not None] for name in self.names}
        if not (self.enforce and self.subject_to) or min(map(len, known.values())) < 2:
            return 0.0
        errors = {name: stdev(values) / math.sqrt(len(values)) for name, values in known.items()}
        shares = []
        for name, bounds in self.subject_to.items():
            room = bounds.room(fmean(known[name]))
            shares.append(min(room / errors[name], 1.0) if errors[name] else 1.0)
        return 2 * errors[self.metric] * max(min(shares), 0.0)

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
