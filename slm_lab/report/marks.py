"""Plotly's traces and shapes, drawn on Matplotlib's axes. `scale` is the points for each pixel of a page."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import transforms

from slm_lab.report.figures import INK, Trace

_DASHES = {"solid": "-", "dash": "--", "longdash": "--", "dot": ":", "dashdot": "-."}
_STEPS = {"linear": "default", "hv": "steps-post", "vh": "steps-pre", "hvh": "steps-mid"}
_SYMBOLS = {
    "circle": "o",
    "square": "s",
    "triangle-up": "^",
    "diamond": "D",
    "triangle-down": "v",
    "line-ns": "|",
    "x": "X",
    "x-thin": "x",
    "cross": "P",
    "star": "*",
}


def draw_trace(axes: Any, trace: Trace, scale: float) -> Any:
    """Draws a line, points or a band, and returns the artist that stands for it in a legend."""
    x = np.array(trace["x"], float)
    y = np.array(trace["y"], float)
    line = trace.get("line", {})
    if "fill" in trace:
        edge = scale * line.get("width", 0)
        return axes.fill(x, y, color=_colour(trace["fillcolor"]), linewidth=edge)[0]
    marker = trace.get("marker", {})
    symbol = marker.get("symbol", "circle")
    is_open = symbol.endswith("-open")
    outline = marker.get("line", {})
    colour = _colour(line.get("color") or marker.get("color") or outline["color"])
    return axes.plot(
        x,
        y,
        color=colour,
        alpha=trace.get("opacity", marker.get("opacity")),
        linewidth=scale * line.get("width", 2),
        linestyle=_DASHES[line.get("dash", "solid")] if "lines" in trace["mode"] else "none",
        drawstyle=_STEPS[line.get("shape", "linear")],
        solid_capstyle="butt",
        marker=_SYMBOLS[symbol.removesuffix("-open")] if "markers" in trace["mode"] else "",
        markersize=scale * marker.get("size", 6),
        markerfacecolor="none" if is_open else colour,
        markeredgecolor=colour if is_open else _colour(outline.get("color")) or colour,
        markeredgewidth=scale * outline.get("width", 1 if is_open else 0),
        markevery=math.ceil(len(x) / marker["maxdisplayed"]) if "maxdisplayed" in marker and len(x) else None,
    )[0]


def draw_shape(axes: Any, shape: Mapping[str, Any], scale: float) -> Any:
    """Draws a line of `layout.shapes`. As on a page, an axis without a set range widens to show it."""
    line = shape.get("line", {})
    spaces = [axes.transData if shape.get(f"{name}ref", name) == name else axes.transAxes for name in "xy"]
    return axes.plot(
        [shape["x0"], shape["x1"]],
        [shape["y0"], shape["y1"]],
        transform=transforms.blended_transform_factory(*spaces),
        color=_colour(line.get("color", INK)),
        linewidth=scale * line.get("width", 2),
        linestyle=_DASHES[line.get("dash", "solid")],
    )[0]


def _colour(colour: str | None) -> str | tuple[float, ...] | None:
    if not colour or not colour.startswith("rgba("):
        return colour
    red, green, blue, alpha = map(float, colour.removeprefix("rgba(").removesuffix(")").split(","))
    return red / 255, green / 255, blue / 255, alpha
