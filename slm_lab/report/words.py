"""Numbers as a reader wants them."""

import math

MISSING = "\N{EN DASH}"


def number(value: float | None) -> str:
    """About four significant digits, with thousands written out."""
    if value is None or math.isnan(value):
        return MISSING
    size = abs(value)
    if 1000 <= size < 1e10:
        return f"{value:,.0f}"
    return f"{value:.1f}" if 10 <= size < 1000 else f"{value + 0.0:.3g}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
