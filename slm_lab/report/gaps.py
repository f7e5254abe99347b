"""The gap between two means, in words."""

from typing import NamedTuple

from slm_lab.lib.stats import Interval
from slm_lab.report.words import MISSING, interval_ends, interval_texts


class Difference(NamedTuple):
    """One mean minus another. `base` is the mean that is subtracted."""

    interval: Interval
    base: float | None  # None in normalised scores, whose unit is the whole scale

    @property
    def share(self) -> float | None:
        if self.base is None:
            return self.interval.mean
        return self.interval.mean / abs(self.base) if self.base else None

    @property
    def percentage(self) -> str:
        """Returns the gap as a signed percentage of the base."""
        return MISSING if self.share is None else _signed(f"{_percent(self.share)}%") + self._of_what

    def __str__(self) -> str:
        mean = _signed(interval_texts(self.interval)[0])
        ends = interval_ends(self.interval)
        if ends:
            return f"{mean} ({ends})"
        return f"{mean} (the same every time)" if self._is_steady else mean

    def than(self, other: str) -> str:
        """Returns words such as "20.0 lower than B's (95% interval 15.0 to 25.0; 10%)"."""
        mean, low, high = self.interval
        if not mean:
            return f"the same as that of {other}"
        if mean < 0 and low is not None and high is not None:
            low, high = -high, -low
        size, *ends = interval_texts(Interval(abs(mean), low, high))
        details = []
        if ends:
            details.append(f"95% interval {' to '.join(ends)}")
        elif self._is_steady:
            details.append("every time")
        if self.share is not None:
            details.append(f"{_percent(abs(self.share))}%{self._of_what}")
        words = f"{size} {'higher' if mean > 0 else 'lower'} than that of {other}"
        return f"{words} ({'; '.join(details)})" if details else words

    @property
    def _of_what(self) -> str:
        return " of the scale" if self.base is None else ""

    @property
    def _is_steady(self) -> bool:
        return self.interval.low is not None and self.interval.mean != 0


def _percent(share: float) -> str:
    return f"{100 * share:z,.0f}" if abs(share) >= 0.1 else f"{100 * share:z.2g}"


def _signed(text: str) -> str:
    return text if text.startswith("-") or text in ("0", "0%") else f"+{text}"
