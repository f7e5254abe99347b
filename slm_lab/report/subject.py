"""What a page is about: the objective's metric, which way is better, and the constraints. The return is the default."""

from dataclasses import dataclass
from typing import NamedTuple

from slm_lab.lib.objective import RETURN, Bounds, Metrics, Objective, column_of
from slm_lab.report.words import number, told_apart, upper_first


class Constraint(NamedTuple):
    """A constraint, and the mean that it is judged by."""

    metric: str
    bounds: Bounds
    value: float | None

    @property
    def is_kept(self) -> bool:
        return self.value is not None and not self.bounds.missed_by(self.value)

    @property
    def limits(self) -> list[float]:
        return [limit for limit in (self.bounds.at_least, self.bounds.at_most) if limit is not None]

    @property
    def written_value(self) -> str:
        """Returns the value with enough digits to show on which side of a limit it lies."""
        return number(None) if self.value is None else told_apart([self.value, *self.limits])[0]

    def __str__(self) -> str:
        mean = "It was not measured." if self.value is None else f"Its mean is {self.written_value}."
        return f"This {'keeps' if self.is_kept else 'breaks'} the constraint: {self.metric} {self.bounds}. {mean}"


@dataclass(frozen=True)
class Subject:
    objective: Objective
    agents: int = 1  # whose returns an episode's return is the mean of

    @property
    def metric(self) -> str:
        return self.objective.metric

    @property
    def column(self) -> str:
        return column_of(self.metric)

    @property
    def sign(self) -> int:
        return self.objective.sign

    @property
    def name(self) -> str:
        return self.name_of(self.metric)

    @property
    def title(self) -> str:
        return upper_first(self.name)

    @property
    def direction(self) -> str:
        return "higher is better" if self.sign > 0 else "lower is better"

    @property
    def aim(self) -> str:
        """Returns the objective in a sentence, or nothing for the highest return."""
        return "" if self.objective.is_default else f"The aim is {self.objective}."

    def name_of(self, metric: str) -> str:
        return "return per agent" if metric == RETURN and self.agents > 1 else metric

    def axis(self, stage: str = "") -> str:
        """Returns the title of an axis, such as "Test cost (lower is better)"."""
        title = upper_first(f"{stage} {self.name}") if stage else self.title
        return title if self.sign > 0 else f"{title} ({self.direction})"

    def constraints(self, metrics: Metrics) -> list[Constraint]:
        return [Constraint(name, bounds, metrics.get(name)) for name, bounds in self.objective.subject_to.items()]

    def breaks(self, metrics: Metrics) -> bool:
        return self.objective.shortfall(metrics) > 0
