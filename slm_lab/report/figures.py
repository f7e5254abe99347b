"""Plotly figures as plain dictionaries. A page draws them as they are, and a notebook wraps them in `go.Figure`."""

import html
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from slm_lab.lib.stats import Interval
from slm_lab.report.curves import Axis, Curve, mean_band
from slm_lab.report.words import number
from slm_lab.report.wrapping import wrap

Figure = dict[str, Any]
Trace = dict[str, Any]

COLOURS = ("#2f7ed8", "#e8833a", "#2a9d78", "#c65b9c", "#7b68c8", "#b59a1e", "#3bb0c9", "#d1524b")
INK = "#1c2733"
MUTED = "#667380"
CROWD = "#8fb0d4"  # for lines that are too many to have a colour each
RANDOM_POLICY = "Random policy"  # in a legend
_BAND = "rgba(70, 90, 115, 0.12)"
_MEAN = "Mean"
_MOST_LINES = 30  # more would hide each other; the mean still counts them all
_MARKED = 25  # a curve of this many points or fewer shows them


class Point(NamedTuple):
    """The only point of a curve. A horizontal line, such as the random baseline, has no `x`."""

    name: str
    value: float
    x: float | None


class Chart(NamedTuple):
    """A figure with its title and caption."""

    title: str
    caption: str
    figure: Figure
    absent: str = "Nothing was recorded."  # shown in place of a figure with no data
    rows: int = 0  # sets the height of a figure that is a list
    columns: int = 0  # sets the width under which the figure scrolls sideways
    si_ticks: bool = False  # whether an image file writes its x ticks as 20k and 1M
    by_time: Figure | None = None  # replaces the figure when the page's axis switch is at wall time

    @classmethod
    def switched(cls, title: str, caption: str, draw: Callable[[Axis], Figure], **options: Any) -> Self:
        return cls(title, caption, draw("frame"), by_time=draw("wall_t"), **options)

    @property
    def views(self) -> dict[Axis, Figure]:
        return {"frame": self.figure, "wall_t": self.by_time} if self.by_time else {"frame": self.figure}

    @property
    def has_data(self) -> bool:
        """Tells whether there is something to plot."""
        return any(figure["data"] for figure in self.views.values()) and not self.lone_points

    @property
    def lone_points(self) -> list[Point]:
        """Returns the numbers to show in place of curves that have one point each, with their mean first."""
        points = []
        for trace in self.figure["data"]:
            if "fill" in trace:  # an interval
                continue
            if "meta" not in trace or "line" not in trace:  # not a `line_trace`
                return []
            name = html.unescape(trace["meta"][0])
            if len(trace["x"]) == 1:
                points.append(Point(name, trace["y"][0], trace["x"][0]))
            elif trace["mode"] == "lines" and trace["y"] == [trace["y"][0]] * 2:
                points.append(Point(name, trace["y"][0], None))
            elif trace["x"]:
                return []
        if all(point.x is None for point in points):
            return []
        return sorted(points, key=lambda point: (point.x is None, point.name != _MEAN))


class EstimateRow(NamedTuple):
    """A row of an `estimates_figure`."""

    name: str
    interval: Interval
    colour: str
    scores: Sequence[float] = ()
    symbol: str = "circle"  # of each score


def colour(index: int, among: int) -> str:
    """Returns the colour of one line among several. All share a colour if there are too few to go round."""
    return COLOURS[index] if among <= len(COLOURS) else CROWD


def curves_figure(
    curves: Mapping[str, Curve],
    x_title: str,
    y_title: str,
    *,
    interval: bool = False,
    baseline: float | None = None,
    baseline_name: str = RANDOM_POLICY,
    legend: bool = True,
    log_y: bool = False,
    limits: Sequence[float] = (),
    may_be_a_share: bool = False,
) -> Figure:
    """Draws each named curve and their mean. Ask for an `interval` only if the curves are independent seeds."""
    band = mean_band(list(curves.values()), may_be_a_share)
    traces = _lines(curves, faint=band is not None)
    if band:
        mean = line_trace(Curve(band.x, band.mean), _MEAN, color=INK, width=2)
        hover = "%{y:.4~g} at %{x:,.4~r}<extra>Mean of %{customdata}</extra>"
        traces.append(mean | {"customdata": band.seeds.tolist(), "hovertemplate": hover})
    end = float(max((curve.x[-1] for curve in curves.values() if len(curve.x)), default=0)) or 1.0
    is_far = is_far_from(curves.values(), baseline)
    if baseline is not None:
        traces.append(baseline_trace(baseline, end, is_far, baseline_name))
    if traces:
        traces += [limit_trace(limit, end) for limit in limits]
    y_axis: dict[str, Any] = {"type": "log", "exponentformat": "power"} if log_y else {}
    if band and interval:
        # Two seeds' interval is 13 times their gap and would bury the curves, so it waits for a click on the legend.
        visible = True if band.seeds.max() > 2 else "legendonly"
        traces.insert(0, shading(band.x, band.low, band.high) | {"visible": visible})
    if (band and interval) or is_far:  # a wide interval or a distant level would flatten the curves
        y_axis = {"range": padded_range(curves.values(), None if is_far else baseline, *limits)}
    return plot(traces, x_title, y_title, legend=legend, x_axis={"range": [0, 1.03 * end]}, y_axis=y_axis)


def estimates_figure(estimates: Sequence[EstimateRow], x_title: str) -> Figure:
    """Draws a row for each estimate, with a bar for its interval and a dot for each score behind it."""
    traces: list[Trace] = []
    points = {"type": "scatter", "mode": "markers", "hovertemplate": "%{x:.4~g}<extra></extra>"}
    tick = {"symbol": "line-ns", "size": 16, "line": {"color": INK, "width": 2.5}}
    for row, estimate in enumerate(estimates):
        mean, low, high = estimate.interval
        if low is not None and high is not None:
            bar = {"mode": "lines", "line": {"color": estimate.colour, "width": 16}, "opacity": 0.3}
            traces.append(points | bar | {"x": rounded([low, high]), "y": [row, row]})
        dot = {"color": estimate.colour, "symbol": estimate.symbol, "size": 7, "opacity": 0.8}
        traces.append(points | {"x": rounded(estimate.scores), "y": [row] * len(estimate.scores), "marker": dot})
        traces.append(points | {"x": rounded([mean]), "y": [row], "marker": tick})
    names = [estimate.name for estimate in estimates]
    figure = plot(traces, x_title, "", legend=False, y_axis=named_rows(names))
    figure["layout"]["meta"] = {"rows": names}  # an image file wraps them to the room that it has
    return figure


def named_rows(names: Sequence[str]) -> dict[str, Any]:
    """Returns the settings of a vertical axis that lists `names` from the top down, at 0, 1, 2 and so on."""
    rows = {"tickvals": list(range(len(names))), "range": [len(names) - 0.5, -0.5], "fixedrange": True}
    return rows | {"ticktext": [label(name) for name in names], "ticklabelstandoff": 8}


def label(text: str, width: int = 20) -> str:
    """Wraps and escapes text for an axis. Plotly reads tags in any label, but has no entity for a quotation mark."""
    return "<br>".join(html.escape(line, quote=False) for line in wrap(" ".join(text.split()), width))


def plot(traces: list[Trace], x_title: str, y_title: str, legend: bool = True, **axes: Mapping[str, Any]) -> Figure:
    """Returns a figure with the look that all of the lab's share. `x_axis` and `y_axis` add settings to an axis."""
    title = {"standoff": 6, "font": {"size": 12}}
    axis = {"gridcolor": "#eaeef2", "zeroline": False, "automargin": True}
    layout: dict[str, Any] = {
        "font": {"family": "system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif", "size": 12, "color": MUTED},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 44, "r": 12, "t": 12, "b": 40},
        "xaxis": axis | {"title": {"text": html.escape(x_title, quote=False), **title}},
        "yaxis": axis | {"title": {"text": html.escape(y_title, quote=False), **title}, "exponentformat": "e"},
        "hovermode": "closest",
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
    }
    layout["xaxis"] |= axes.get("x_axis", {})
    layout["yaxis"] |= axes.get("y_axis", {})
    return {"data": traces, "layout": layout}


def _lines(curves: Mapping[str, Curve], faint: bool) -> list[Trace]:
    drawn = [(i, name, curve) for i, (name, curve) in enumerate(curves.items()) if len(curve.x)]
    crowd_name = f"Each of {len(drawn)}" if len(drawn) <= _MOST_LINES else f"First {_MOST_LINES} of {len(drawn)}"
    lines: list[Trace] = []
    for i, name, curve in drawn[:_MOST_LINES]:
        line = line_trace(curve, name, color=colour(i, len(curves)), width=1.3 if faint else 2)
        if len(curves) > len(COLOURS):
            line |= {"name": crowd_name, "legendgroup": "crowd", "showlegend": not lines}
        lines.append(line | {"opacity": max(1 - 0.08 * len(drawn), 0.45) if faint else 1})
    return lines


def line_trace(curve: Curve, name: str, **style: Any) -> Trace:
    escaped = html.escape(name, quote=False)
    return {
        "type": "scatter",
        "name": escaped,
        "x": rounded(curve.x, 8),
        "y": rounded(curve.y),
        "mode": "lines+markers" if len(curve.x) <= _MARKED else "lines",
        "line": style,
        "marker": {"size": 4 if len(curve.x) > 1 else 9},
        "meta": [escaped],
        "hovertemplate": "%{y:.4~g} at %{x:,.4~r}<extra>%{meta[0]}</extra>",
    }


def shading(x: np.ndarray, low: np.ndarray, high: np.ndarray, fill: str = _BAND) -> Trace:
    return {
        "type": "scatter",
        "name": "95% interval",
        "x": rounded([*x, *x[::-1]], 8),
        "y": rounded([*high, *low[::-1]]),
        "mode": "lines",
        "fill": "toself",
        "fillcolor": fill,
        "line": {"width": 0 if len(x) > 1 else 12, "color": fill},  # at a single point it is a bar
        "hoverinfo": "skip",
        "legendrank": 1001,
    }


def is_far_from(curves: Iterable[Curve], level: float | None) -> bool:
    """Tells whether the curves would fill under a quarter of an axis that also held the level."""
    values = np.concatenate([[], *(curve.y for curve in curves)])
    if level is None or len(values) < 2:
        return False
    return bool(0 < 4 * np.ptp(values) < np.ptp([*values, level]))


def baseline_trace(value: float, end: float, is_far: bool = False, name: str = RANDOM_POLICY) -> Trace:
    line = _level_trace(value, end, name, color=MUTED, width=1.3, dash="dash")
    return line | {"name": f"{name}, off the axis at {number(value)}"} if is_far else line


def limit_trace(value: float, end: float) -> Trace:
    return _level_trace(value, end, "Limit", color=COLOURS[-1], width=1.5) | {"name": f"Limit {value:g}"}


def vertical_line(x: float, colour: str, dash: str, width: float = 1.3) -> dict[str, Any]:
    """Returns an entry of `layout.shapes` that spans the plot's height."""
    line = {"color": colour, "dash": dash, "width": width}
    return {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": line}


def _level_trace(value: float, end: float, name: str, **style: Any) -> Trace:
    line = line_trace(Curve(np.array([0, end]), np.array([value, value])), name, **style)
    return line | {"mode": "lines", "hoverinfo": "skip", "hovertemplate": None, "legendrank": 1002}


def padded_range(curves: Iterable[Curve], *levels: float | None) -> list[float]:
    values = np.concatenate([*(curve.y for curve in curves), [level for level in levels if level is not None]])
    pad = 0.08 * float(np.ptp(values)) or 1.0
    return [float(values.min()) - pad, float(values.max()) + pad]


def rounded(values: Iterable[float], digits: int = 6) -> list[float | None]:
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values]
