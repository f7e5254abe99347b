"""The range and the ticks of a Matplotlib axis, from the settings of a Plotly axis."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker

Settings = Mapping[str, Any]
Ticks = dict[float, str]  # the label at each value


def set_range(axes: Any, name: str, settings: Settings) -> None:
    is_log = settings.get("type") == "log"
    if is_log:
        axes.set(**{f"{name}scale": "log"})
    if "range" in settings:
        limits = settings["range"]
        axes.set(**{f"{name}lim": np.power(10.0, limits) if is_log else limits})


def number_ticks(axis: Any, settings: Settings, si_ticks: bool) -> Iterator[Ticks]:
    """Yields sets of round ticks for an axis, from the most to a single one."""
    low, high = sorted(axis.get_view_interval())
    slack = 1e-9 * (high - low)
    locators: list[ticker.Locator] = []
    if settings.get("type") == "log":
        locators += [ticker.LogLocator(subs=(1, 2, 5), numticks=99)] if high < 100 * low else []
        locators += [ticker.LogLocator(numticks=count) for count in (9, 5, 3)]
        slack = 0
    locators += [ticker.MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10], integer=si_ticks) for bins in (6, 4, 3, 2, 1)]
    values: list[float] = []
    for locator in locators:
        inside = [value for value in locator.tick_values(low, high) if low - slack <= value <= high + slack]
        if len(inside) > 1:
            values = inside
            yield {value: _tick_label(value, slack, settings, si_ticks) for value in values}
    yield {value: _tick_label(value, slack, settings, si_ticks) for value in values[:1]}


def _tick_label(value: float, noise: float, settings: Settings, si_ticks: bool) -> str:
    """Returns a number in full, since a common factor or offset beside the axis is easily missed."""
    value = float(f"{value:.13g}") if abs(value) > noise else 0.0
    if settings.get("tickformat", "").endswith("%"):
        label = f"{100 * value:g}%"
    elif si_ticks:
        label = ticker.EngFormatter(sep="")(value)
    elif value and not 1e-3 <= abs(value) < 1e6:
        label = np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")
    else:
        label = np.format_float_positional(value, trim="-")
    return label.replace("-", "\N{MINUS SIGN}")


def set_ticks(axis: Any, ticks: Ticks) -> None:
    axis.set_major_locator(ticker.FixedLocator(list(ticks)))
    axis.set_major_formatter(ticker.FixedFormatter(list(ticks.values())))
    axis.set_minor_locator(ticker.NullLocator())


def fractions(axis: Any, values: Sequence[float]) -> np.ndarray:
    """Returns how far along an axis each value is, from 0 to 1."""
    start, end, *places = axis.get_transform().transform(np.array([*axis.get_view_interval(), *values]))
    return np.asarray((np.array(places) - start) / (end - start))


def least_gap(axis: Any, values: Sequence[float]) -> float:
    """Returns the share of an axis that lies between the nearest two values."""
    return float(np.abs(np.diff(fractions(axis, values))).min(initial=1))
