"""Plotly figures as plain dictionaries. A page draws them as they are, and a notebook wraps them in `go.Figure`."""

import html
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from slm_lab.report.curves import Axis, Band, Curve, mean_band

Figure = dict[str, Any]
Trace = dict[str, Any]

COLOURS = ("#2f7ed8", "#e8833a", "#2a9d78", "#c65b9c", "#7b68c8", "#b59a1e", "#3bb0c9", "#d1524b")
_INK, _MUTED, _GRID, _CROWD = "#1c2733", "#667380", "#eaeef2", "#8fb0d4"
_BAND = "rgba(70, 90, 115, 0.12)"
_AXIS_TITLES = {"frame": "Frames", "wall_t": "Wall time (s)"}
_MOST_LINES = 30  # more would hide each other; the mean still counts them all
_MARKED = 25  # a curve of this many points or fewer shows them


def colour(index: int, among: int) -> str:
    """A line has a colour of its own while there are enough to go round."""
    return COLOURS[index] if among <= len(COLOURS) else _CROWD


def curves_figure(
    curves: Mapping[str, Curve],
    axis: Axis,
    *,
    y_title: str = "",
    interval: bool = False,
    baseline: float | None = None,
    legend: bool = True,
    log_y: bool = False,
) -> Figure:
    """Each named curve and their mean. Ask for an `interval` only if the curves are independent seeds."""
    band = mean_band(list(curves.values()))
    traces = [_interval(band)] if band and interval else []
    traces += _lines(curves, faint=band is not None)
    if band:
        traces.append(_mean(band))
    end = float(max((curve.x[-1] for curve in curves.values() if len(curve.x)), default=0)) or 1.0
    if baseline is not None:
        traces.append(_baseline(baseline, end))
    frame = layout(_AXIS_TITLES[axis], y_title, legend)
    frame["xaxis"]["range"] = [0, 1.03 * end]
    if log_y:
        frame["yaxis"] |= {"type": "log", "exponentformat": "power"}
    elif band and interval:
        # With few seeds the interval can be many times wider than the curves, and would flatten them.
        frame["yaxis"]["range"] = _padded_range(curves.values(), baseline)
    return {"data": traces, "layout": frame}


def layout(x_title: str, y_title: str, legend: bool) -> dict[str, Any]:
    """The look that all of the lab's figures share."""
    title = {"standoff": 6, "font": {"size": 12}}
    axis = {"gridcolor": _GRID, "zeroline": False, "automargin": True}
    return {
        "font": {"family": "system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif", "size": 12, "color": _MUTED},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 44, "r": 12, "t": 12, "b": 40},
        "xaxis": axis | {"title": {"text": html.escape(x_title), **title}},
        "yaxis": axis | {"title": {"text": html.escape(y_title), **title}, "exponentformat": "e"},
        "hovermode": "closest",
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
    }


def _lines(curves: Mapping[str, Curve], faint: bool) -> list[Trace]:
    drawn = [(i, name, curve) for i, (name, curve) in enumerate(curves.items()) if len(curve.x)]
    crowd = f"Each of {len(drawn)}" if len(drawn) <= _MOST_LINES else f"First {_MOST_LINES} of {len(drawn)}"
    lines: list[Trace] = []
    for i, name, curve in drawn[:_MOST_LINES]:
        line = _line(curve, name, color=colour(i, len(curves)), width=1.3 if faint else 2)
        if len(curves) > len(COLOURS):
            line |= {"name": crowd, "legendgroup": "crowd", "showlegend": not lines}
        lines.append(line | {"opacity": max(1 - 0.08 * len(drawn), 0.45) if faint else 1})
    return lines


def _line(curve: Curve, name: str, **style: Any) -> Trace:
    label = html.escape(name)  # plotly reads tags in any label
    return {
        "type": "scatter",
        "name": label,
        "x": _rounded(curve.x, 8),
        "y": _rounded(curve.y),
        "mode": "lines+markers" if len(curve.x) <= _MARKED else "lines",
        "line": style,
        "marker": {"size": 4 if len(curve.x) > 1 else 9},
        "meta": [label],
        "hovertemplate": "%{y:.4~g} at %{x:,.4~r}<extra>%{meta[0]}</extra>",
    }


def _mean(band: Band) -> Trace:
    return _line(Curve(band.x, band.mean), "Mean", color=_INK, width=2) | {
        "customdata": band.seeds.tolist(),
        "hovertemplate": "%{y:.4~g} at %{x:,.4~r}<extra>Mean of %{customdata}</extra>",
    }


def _interval(band: Band) -> Trace:
    return {
        "type": "scatter",
        "name": "95% interval",
        "x": _rounded([*band.x, *band.x[::-1]], 8),
        "y": _rounded([*(band.mean + band.margin), *(band.mean - band.margin)[::-1]]),
        "mode": "lines",
        "fill": "toself",
        "fillcolor": _BAND,
        "line": {"width": 0 if len(band.x) > 1 else 12, "color": _BAND},  # at a single point it is a bar
        "hoverinfo": "skip",
        "legendrank": 1001,
    }


def _baseline(value: float, end: float) -> Trace:
    level = Curve(np.array([0, end]), np.array([value, value]))
    line = _line(level, "Random play", color=_MUTED, width=1.3, dash="dash")
    return line | {"mode": "lines", "hoverinfo": "skip", "hovertemplate": None, "legendrank": 1002}


def _padded_range(curves: Iterable[Curve], baseline: float | None) -> list[float]:
    values = np.concatenate([*(curve.y for curve in curves), np.array([] if baseline is None else [baseline])])
    low, high = float(values.min()), float(values.max())
    pad = 0.08 * (high - low) or 1.0
    return [low - pad, high + pad]


def _rounded(values: Iterable[float], digits: int = 6) -> list[float | None]:
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values]
