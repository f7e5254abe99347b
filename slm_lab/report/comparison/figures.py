"""The figures that set methods side by side, for a page or for a paper."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slm_lab.lib.objective import Objective, column_of
from slm_lab.lib.stats import Interval, performance_profile
from slm_lab.report.comparison.groups import Group, random_return
from slm_lab.report.comparison.statistics import Comparison
from slm_lab.report.curves import FEWEST_EVALUATIONS, Curve, mean_band, mean_curve
from slm_lab.report.figures import (
    COLOURS,
    MUTED,
    Estimate,
    Figure,
    Trace,
    baseline_trace,
    estimates_figure,
    layout,
    line_trace,
    padded_range,
    shading,
)
from slm_lab.report.page import Chart

# Okabe and Ito's colours, without their yellow, which white paper hides.
_PAPER_COLOURS = ("#000000", "#e69f00", "#0072b2", "#009e73", "#d55e00", "#56b4e9", "#cc79a7")
_DASHES = ("solid", "dash", "dashdot", "dot")
_SYMBOLS = ("circle", "square", "triangle-up", "diamond", "triangle-down")
_MOST_ROWS = 30  # in a figure of estimates


class Look(NamedTuple):
    colour: str
    dash: str
    symbol: str | None = None


Looks = Mapping[str, Look]  # by method


def page_looks(methods: Sequence[str]) -> Looks:
    return {name: Look(COLOURS[i % len(COLOURS)], _DASHES[i // len(COLOURS) % 4]) for i, name in enumerate(methods)}


def paper_looks(methods: Sequence[str]) -> Looks:
    """Dashes and markers alone tell twenty methods apart, as in grey print they must."""
    return {name: Look(_PAPER_COLOURS[i % 7], _DASHES[i % 4], _SYMBOLS[i % 5]) for i, name in enumerate(methods)}


def overall_charts(comparison: Comparison, looks: Looks) -> list[Chart]:
    if not comparison.shared:
        return []
    unit = "Normalised score" if comparison.normalised else comparison.quantity[0].upper() + comparison.quantity[1:]
    estimates = [
        Estimate(row.method, row.iqm, looks[row.method].colour, np.concatenate(comparison.strata[row.method]).tolist())
        for row in comparison.overall
    ]
    better = "Higher" if comparison.normalised or comparison.objective.goal == "max" else "Lower"
    return [
        Chart.single(
            "Interquartile mean",
            "A dot is a seed, the line the mean of the middle half, and the bar its 95% stratified bootstrap interval."
            + _cut(len(estimates)),
            estimates_figure(estimates[:_MOST_ROWS], unit),
            rows=int(np.clip(len(estimates), 6, _MOST_ROWS)),
        ),
        Chart.single(
            "Performance profile",
            f"The share of seeds that score above each level, with 95% bootstrap bands. {better} is better.",
            _profile_figure(comparison, unit, looks),
        ),
    ]


def improvement_chart(chances: Mapping[tuple[str, str], Interval], looks: Looks) -> Chart:
    estimates = [Estimate(f"{one} over {other}", chance, looks[one].colour) for (one, other), chance in chances.items()]
    figure = estimates_figure(estimates[:_MOST_ROWS], "Probability of improvement")
    even = {"color": MUTED, "dash": "dash", "width": 1}
    figure["layout"]["shapes"] = [
        {"type": "line", "x0": 0.5, "x1": 0.5, "y0": 0, "y1": 1, "yref": "paper", "line": even}
    ]
    figure["layout"]["xaxis"] |= {"range": [-0.02, 1.02], "tickformat": ".0%", "dtick": 0.25}
    caption = "The chance that a seed of the first method beats one of the second, with its 95% bootstrap interval."
    rows = min(len(estimates), _MOST_ROWS) + 1
    return Chart.single("Probability of improvement", caption + _cut(len(estimates)), figure, rows=rows)


def curves_charts(groups: Sequence[Group], objective: Objective, looks: Looks) -> list[Chart]:
    """One for each environment."""
    places: dict[str, list[Group]] = {}
    for group in groups:
        places.setdefault(group.environment, []).append(group)
    return [_curves_chart(name, members, objective, looks) for name, members in places.items()]


def _curves_chart(environment: str, groups: list[Group], objective: Objective, looks: Looks) -> Chart:
    learners = [group for group in groups if group.algorithm != "Scripted"] or groups
    evaluated = all(
        any(len(seed.sessions[0].eval) >= FEWEST_EVALUATIONS for seed in group.seeds.values()) for group in learners
    )
    column = column_of(objective.metric)
    bands, lines, drawn = [], [], []
    for group in groups:
        curves = [curve for seed in group.seeds.values() if len((curve := seed.curve(evaluated, column)).x)]
        if len(curves) > 2 and (band := mean_band(curves)):
            bands.append(_band(group.method, looks, band.x, band.mean - band.margin, band.mean + band.margin))
        if curves:
            lines.append(_line(group.method, looks, mean_curve(curves)))
        drawn += curves
    quantity = f"evaluation {objective.metric}" if evaluated else "training return"
    units = " or ".join(dict.fromkeys(group.trials[0].units for group in groups)).capitalize()
    frame, random = layout(units, quantity[0].upper() + quantity[1:], legend=True), random_return(groups, objective)
    if drawn:
        frame["yaxis"]["range"] = padded_range(drawn, random)
        lines += [] if random is None else [baseline_trace(random, max(curve.x[-1] for curve in drawn))]
    caption = f"The mean {quantity} over seeds. Three or more get Student's 95% interval."
    return Chart.single(environment, caption, {"data": bands + lines, "layout": frame}, absent="No episode has ended.")


def _profile_figure(comparison: Comparison, unit: str, looks: Looks) -> Figure:
    everyones = np.concatenate([task for tasks in comparison.strata.values() for task in tasks])
    pad = 0.04 * np.ptp(everyones) or 1.0
    bands, lines = [], []
    for method, tasks in comparison.strata.items():
        scores = np.unique(np.concatenate(tasks))
        levels = np.array(
            [everyones.min() - pad, *scores[:: len(scores) // 300 + 1], scores[-1], everyones.max() + pad]
        )
        x = np.repeat(levels, 2)[1:]  # each share holds until the next level
        share, low, high = np.repeat(np.array(performance_profile(tasks, levels), float), 2, axis=0)[:-1].T
        if np.isfinite(low).all():
            bands.append(_band(method, looks, x, low, high))
        hover = "%{y:.0%} above %{x:.4~g}<extra>%{meta[0]}</extra>"
        line = _line(method, looks, Curve(x, share)) | {"hovertemplate": hover}
        lines.append(line if looks[method].symbol else line | {"mode": "lines"})
    frame = layout(unit, "Seeds above it", legend=True)
    frame["yaxis"] |= {"tickformat": ".0%", "range": [-0.03, 1.03]}
    return {"data": bands + lines, "layout": frame}


def _cut(rows: int) -> str:
    return f" The first {_MOST_ROWS} of {rows} are drawn." if rows > _MOST_ROWS else ""


def _line(method: str, looks: Looks, curve: Curve) -> Trace:
    colour, dash, symbol = looks[method]
    line = line_trace(curve, method, width=2, color=colour, dash=dash) | {"legendgroup": method}
    return line | (
        {"mode": "lines+markers", "marker": {"symbol": symbol, "size": 7, "maxdisplayed": 7}} if symbol else {}
    )


def _band(method: str, looks: Looks, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> Trace:
    red, green, blue = bytes.fromhex(looks[method].colour[1:])
    return shading(x, low, high, f"rgba({red}, {green}, {blue}, 0.13)") | {"showlegend": False, "legendgroup": method}
