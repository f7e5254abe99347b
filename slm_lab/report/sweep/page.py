"""Writing a sweep as a page or as CSV."""

import html
import re
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slm_lab.lib.errors import InputError
from slm_lab.report import figures
from slm_lab.report.comparison.figures import Look, Looks, page_looks
from slm_lab.report.comparison.output import PAGES
from slm_lab.report.curves import Curve
from slm_lab.report.figures import COLOURS, INK, MUTED, Chart, EstimateRow, Trace
from slm_lab.report.page import render
from slm_lab.report.subject import Constraint
from slm_lab.report.sweep.record import Axis, Entrant, Row, Setting, Sweep
from slm_lab.report.words import as_written, upper_first
from slm_lab.report.writing import csv_text, refuse_to_replace, write_output
from slm_lab.runs.kept_data import is_a_run

_HEADINGS = re.compile(rb"run,(.*,)?mean,low,high,objective,episodes,")
_MOST_METRICS = 6  # with a figure, unless more have constraints
_MARKS = {
    "Breaks a constraint": {"symbol": "x-thin", "size": 11, "line": {"color": COLOURS[-1], "width": 2.5}},
    "As trained": {"symbol": "circle-open", "size": 17, "color": INK, "line": {"width": 1.5}},
}


class GridRow(NamedTuple):
    """The settings that differ in the last key alone."""

    values: list[str]  # of the other keys
    cells: list[tuple[Row, float]]  # each with how bad it is, from 0 for the sweep's best to 1 for its worst


def check_output(path: Path) -> None:
    if path.suffix.lower() not in (*PAGES, ".csv"):
        raise InputError(f"--out should name a file that ends in .html or .csv, not {path}")
    if path.name == "report.html" and is_a_run(path.parent):
        raise InputError(f"{path} is the run's report. Choose another name with --out.")
    refuse_to_replace(path, headings=_HEADINGS)


def write_sweep(sweep: Sweep, path: Path) -> None:
    write_output(path, _page(sweep) if path.suffix.lower() in PAGES else csv_text(sweep.table))


def _page(sweep: Sweep) -> str:
    looks = page_looks([entrant.name for entrant in sweep.entrants])
    metrics = sweep.metrics[: max(_MOST_METRICS, 1 + len(sweep.constrained))]
    if sweep.axes:
        charts = [_line_chart(sweep, key, metric, looks) for metric in metrics for key in range(len(sweep.axes))]
    else:
        charts = [_means_chart(sweep, metric, looks) for metric in metrics]
    grids = {entrant.name: _grid(sweep, entrant) for entrant in sweep.entrants} if len(sweep.axes) > 1 else {}
    return render("sweep.html", sweep=sweep, looks=looks, charts=charts, grids=grids, as_written=as_written)


def _title(sweep: Sweep, metric: str) -> str:
    return sweep.subject.axis() if metric == sweep.subject.metric else upper_first(sweep.subject.name_of(metric))


def _limits(sweep: Sweep, metric: str) -> list[float]:
    constraints: list[Constraint] = [each for entrant in sweep.entrants for each in entrant.subject.constraints({})]
    return sorted({limit for each in constraints if each.metric == metric for limit in each.limits})


def _means_chart(sweep: Sweep, metric: str, looks: Looks) -> Chart:
    estimates = []
    for row in sweep.rows:
        interval = row.interval(metric)
        if interval:
            name = f"{row.entrant.name} (breaks a constraint)" if row.broken else row.entrant.name
            estimates.append(EstimateRow(name, interval, looks[row.entrant.name].colour))
    figure = figures.estimates_figure(estimates, _title(sweep, metric))
    limits = _limits(sweep, metric)
    figure["layout"]["shapes"] = [figures.vertical_line(limit, COLOURS[-1], "solid") for limit in limits]
    caption = "The line is the mean, and the bar its 95% interval." + (" The red line is a limit." if limits else "")
    return Chart(upper_first(sweep.subject.name_of(metric)), caption, figure, rows=len(estimates))


def _line_chart(sweep: Sweep, key: int, metric: str, looks: Looks) -> Chart:
    """Draws a metric against one key, while the others are held."""
    axis = sweep.axes[key]
    held = _held(sweep)
    places = np.array(axis.numbers or range(len(axis.values)), float)
    order = np.argsort(places).tolist()
    traces: list[Trace] = []
    marked: dict[str, list[tuple[float, float]]] = {name: [] for name in _MARKS}
    for entrant in sweep.entrants:
        rows = [sweep.row(entrant, (*held[:key], place, *held[key + 1 :])) for place in order]
        traces += _lines(rows, places[order], metric, looks[entrant.name], is_joined=bool(axis.numbers))
        for row, x in zip(rows, places[order], strict=True):
            interval = row.interval(metric)
            if interval and (metric in row.broken or (row.broken and metric == sweep.subject.metric)):
                marked["Breaks a constraint"].append((x, interval.mean))
            if interval and entrant.learns and row.setting[key] == sweep.trained_place(entrant, axis):
                marked["As trained"].append((x, interval.mean))
    traces += [_marks(name, points) for name, points in marked.items() if points]

    trained_values = _trained_values(sweep, axis)
    ends = figures.padded_range([], *places, *trained_values) if axis.numbers else [-0.5, len(places) - 0.5]
    if traces:
        traces += [figures.limit_trace(limit, 1) | {"x": ends} for limit in _limits(sweep, metric)]
    x_axis: dict[str, Any] = {"range": ends}
    if not axis.numbers:
        x_axis |= {"tickvals": places.tolist(), "ticktext": [figures.label(as_written(v)) for v in axis.values]}
    figure = figures.plot(traces, axis.key, _title(sweep, metric), x_axis=x_axis)
    figure["layout"]["shapes"] = [figures.vertical_line(value, MUTED, "dot") for value in trained_values]

    others = [other for other in range(len(held)) if other != key]
    fixed = " and ".join(f"{sweep.short_keys[other]} {as_written(sweep.values_at(held)[other])}" for other in others)
    caption = "Means, with their 95% intervals" + (f", at {fixed}." if fixed else ".")
    caption += " A dotted line marks the value used in training." if trained_values else ""
    return Chart(f"{upper_first(sweep.subject.name_of(metric))} by {sweep.short_keys[key]}", caption, figure)


def _trained_values(sweep: Sweep, axis: Axis) -> list[float]:
    """Returns the values of a numeric key that the policies were trained on."""
    if not axis.numbers:
        return []
    values: list[Any] = [entrant.trained_on.get(axis.key) for entrant in sweep.entrants if entrant.learns]
    return sorted({value for value in values if type(value) in (int, float)})


def _held(sweep: Sweep) -> Setting:
    """Returns, for each key, a value that some policy was trained on, or else its first."""
    entrants = sorted(sweep.entrants, key=lambda entrant: not entrant.learns)
    places = [[sweep.trained_place(entrant, axis) for entrant in entrants] for axis in sweep.axes]
    return tuple(next((place for place in trained if place is not None), 0) for trained in places)


def _lines(rows: list[Row], x: np.ndarray, metric: str, look: Look, is_joined: bool) -> list[Trace]:
    """Returns one policy's means, with a gap wherever there is none."""
    mean, low, high = np.array([row.interval(metric) or (None,) * 3 for row in rows], float).T
    if np.isnan(mean).all():
        return []
    bars = {
        "array": figures.rounded(high - mean),
        "arrayminus": figures.rounded(mean - low),
        "thickness": 1,
        "width": 3,
    }
    line = look.line(Curve(x, mean)) | {"mode": "lines+markers" if is_joined else "markers"}
    del line["meta"]  # or a page would show a sweep of one value as a curve of one point
    hover = f"%{{y:.4~g}}<extra>{html.escape(look.method, quote=False).replace('%', '&#37;')}</extra>"
    return [line | {"marker": {"size": 7, "color": look.colour}, "error_y": bars, "hovertemplate": hover}]


def _marks(name: str, points: list[tuple[float, float]]) -> Trace:
    x, y = zip(*points, strict=True)
    places = {"x": figures.rounded(x, 8), "y": figures.rounded(y)}
    return {"type": "scatter", "mode": "markers", "name": name, "marker": _MARKS[name], "hoverinfo": "skip"} | places


def _grid(sweep: Sweep, entrant: Entrant) -> list[GridRow]:
    scores = {row: sweep.subject.sign * row.objective.mean for row in sweep.rows if row.objective}
    best = max(scores.values(), default=0.0)
    span = best - min(scores.values(), default=0.0) or 1.0
    *others, last = sweep.axes
    grid = []
    for start in product(*(range(len(axis.values)) for axis in others)):
        rows = [sweep.row(entrant, (*start, place)) for place in range(len(last.values))]
        values = [as_written(axis.values[place]) for axis, place in zip(others, start, strict=True)]
        grid.append(GridRow(values, [(row, (best - scores.get(row, best)) / span) for row in rows]))
    return grid
