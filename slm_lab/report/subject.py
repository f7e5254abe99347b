"""What a page is about: the objective's metric, which way is better, and the constraints. The return is the default."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slm_lab.lib.objective import RETURN, Bounds, Metrics, Objective, column_of
from slm_lab.lib.stats import Interval
from slm_lab.report.words import interval_ends, number, told_apart, upper_first


class Constraint(NamedTuple):
    """A constraint, and the mean that it is judged by."""

    metric: str
    bounds: Bounds
    value: float | None
    interval: Interval | None = None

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

    @property
    def could_be_luck(self) -> bool:
        """Tells whether the interval of the mean lies across a limit."""
        _, low, high = self.interval or (None, None, None)
        return low is not None and high is not None and any(low < limit < high for limit in self.limits)

    @property
    def with_interval(self) -> str:
        ends = interval_ends(self.interval) if self.interval else ""
        return f"{self.written_value} ({ends})" if ends else self.written_value

    def said_of(self, name: str) -> str:
        """Returns sentences that say whether `name` keeps the constraint."""
        standing = f"{name} {'keeps' if self.is_kept else 'breaks'} the constraint: {self.metric} {self.bounds}."
        if self.value is None:
            return f"{standing} It was not measured."
        if self.interval and self.could_be_luck:
            ends = interval_ends(self.interval)
            doubt = f"The true mean could be on either side of the limit: the 95% interval is {ends}."
            return f"{standing} Its mean is {self.written_value}. {doubt}"
        return f"{standing} Its mean is {self.written_value}."

    def in_episodes(self, values: Sequence[float | None]) -> str:
        """Returns a sentence that counts the single episodes past the limit, or nothing if there are none."""
        measured = [value for value in values if value is not None]
        count = sum(self.bounds.missed_by(value) > 0 for value in measured)
        if not count:
            return ""
        return f"The limit applies to the mean. {self.metric} is past it in {count} of {len(measured)} single episodes."

    def __str__(self) -> str:
        return self.said_of("The policy")


@dataclass(frozen=True)
class Subject:
    """An objective, with the names that pages and printed results give its metrics."""

    objective: Objective
    agents: int = 1  # whose returns an episode's return is the mean of
    is_estimated: bool = False  # from logs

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
        return "" if self.objective.is_default else f"The objective is {self.objective}."

    def name_of(self, metric: str) -> str:
        if metric == RETURN and self.is_estimated:
            return "estimated return"
        return "return per agent" if metric == RETURN and self.agents > 1 else metric

    def axis(self, stage: str = "") -> str:
        """Returns the title of an axis, such as "Test cost (lower is better)"."""
        title = upper_first(f"{stage} {self.name}") if stage else self.title
        return title if self.sign > 0 else f"{title} ({self.direction})"

    def constraints(self, metrics: Metrics) -> list[Constraint]:
        return [Constraint(name, bounds, metrics.get(name)) for name, bounds in self.objective.subject_to.items()]

    def judged(self, intervals: Mapping[str, Interval]) -> list[Constraint]:
        """Returns the constraints with their means, and the intervals of those."""
        means = {name: interval.mean for name, interval in intervals.items()}
        return [each._replace(interval=intervals.get(each.metric)) for each in self.constraints(means)]

    def breaks(self, metrics: Metrics) -> bool:
        return self.objective.shortfall(metrics) > 0
