"""One of the objective's constraints, with what training must know of its metric."""

from typing import NamedTuple

from slm_lab.lib.objective import Bounds


class Limit(NamedTuple):
    metric: str
    bounds: Bounds
    path: str  # in `info`
    reduce: str
    default: float | None  # the metric's value for an episode in which no step gives it
    longest: int  # steps after which an episode that never ends is measured, as an evaluation would cut it
    patience: int  # steps for which an evaluation waits to see whether an episode ends by itself

    @property
    def level(self) -> float:
        """Returns a value that just keeps the constraint."""
        return self.bounds.at_most if self.bounds.at_most is not None else self.bounds.at_least or 0.0
