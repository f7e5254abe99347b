"""The figures that set methods side by side, for a page or for a paper."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pydash

from slm_lab.lib.objective import Objective
from slm_lab.lib.stats import Interval, performance_profile
from slm_lab.report import figures
from slm_lab.report.comparison.groups import Group, random_return
from slm_lab.report.comparison.statistics import Comparison
from slm_lab.report.curves import FEWEST_EVALUATIONS, Curve, mean_band, mean_curve
from slm_lab.report.figures import COLOURS, MUTED, Chart, Estimate, Figure, Trace
from slm_lab.report.words import upper_first

# Okabe and Ito's colours, without their yellow, which white paper hides.
_PAPER_COLOURS = ("#000000", "#e69f00", "#0072b2", "#009e73", "#d55e00", "#56b4e9", "#cc79a7")
_DASHES = ("solid", "dash", "dashdot", "dot")
_SYMBOLS = ("circle", "square", "triangle-up", "diamond", "triangle-down")
_MOST_ROWS = 30  # in a figure of estimates


class Look(NamedTuple):
    """How one method is drawn."""

    method: str
    colour: str
    dash: str
    symbol: str | None = None

    def line(self, curve: Curve) -> Trace:
        line = figures.line_trace(curve, self.method, width=2, color=self.colour, dash=self.dash)
        if self.symbol:
            line |= {"mode": "lines+markers", "marker": {"symbol": self.symbol, "size": 7, "maxdisplayed": 7}}
        return line | {"legendgroup": self.method}

    def band(self, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> Trace:
        red, green, blue = bytes.fromhex(self.colour[1:])
        band = figures.shading(x, low, high, f"rgba({red}, {green}, {blue}, 0.13)")
        return band | {"showlegend": False, "legendgroup": self.method}


Looks = Mapping[str, Look]  # by method


def page_looks(methods: Sequence[str]) -> Looks:
    count = len(COLOURS)
    return {name: Look(name, COLOURS[i % count], _DASHES[i // count % 4]) for i, name in enumerate(methods)}


def paper_looks(methods: Sequence[str]) -> Looks:
    """Returns looks in which dashes and markers alone tell twenty methods apart, for printing in grey."""
    return {name: Look(name, _PAPER_COLOURS[i % 7], _DASHES[i % 4], _SYMBOLS[i % 5]) for i, name in enumerate(methods)}


def overall_charts(comparison: Comparison, looks: Looks) -> list[Chart]:
    if not comparison.shared:
        return []
    unit = "Normalised score" if comparison.normalised else upper_first(comparison.quantity)
    estimates = [
        Estimate(row.method, row.iqm, looks[row.method].colour, np.concatenate(comparison.strata[row.method]).tolist())
        for row in comparison.overall
    ]
    caption = (
        "A dot is a seed, the line the mean of the middle half, and the bar its 95% stratified bootstrap interval."
    )
    iqm = _estimates_chart("Interquartile mean", caption, estimates, unit)
    better = "Higher" if comparison.normalised or comparison.objective.goal == "max" else "Lower"
    caption = f"The share of seeds that score above each level, with 95% bootstrap bands. {better} is better."
    profile = Chart("Performance profile", caption, _profile_figure(comparison, unit, looks))
    return [iqm._replace(rows=max(iqm.rows, 6)), profile]


def improvement_chart(chances: Mapping[tuple[str, str], Interval], looks: Looks) -> Chart:
    estimates = [Estimate(f"{x} over {y}", chance, looks[x].colour) for (x, y), chance in chances.items()]
    caption = "The chance that a seed of the first method beats one of the second, with its 95% bootstrap interval."
    chart = _estimates_chart("Probability of improvement", caption, estimates, "Probability of improvement")
    even_odds = {"type": "line", "x0": 0.5, "x1": 0.5, "y0": 0, "y1": 1, "yref": "paper"}
    chart.figure["layout"]["shapes"] = [even_odds | {"line": {"color": MUTED, "dash": "dash", "width": 1}}]
    chart.figure["layout"]["xaxis"] |= {"range": [-0.02, 1.02], "tickformat": ".0%", "dtick": 0.25}
    return chart._replace(rows=chart.rows + 1)


def curves_charts(groups: Sequence[Group], objective: Objective, looks: Looks) -> list[Chart]:
    """Returns a chart of learning curves for each environment."""
    by_environment = pydash.group_by(groups, lambda group: group.environment)
    return [_curves_chart(name, members, objective, looks) for name, members in by_environment.items()]


def _estimates_chart(title: str, caption: str, estimates: Sequence[Estimate], unit: str) -> Chart:
    drawn = estimates[:_MOST_ROWS]
    if len(drawn) < len(estimates):
        caption += f" The first {len(drawn)} of {len(estimates)} are drawn."
    return Chart(title, caption, figures.estimates_figure(drawn, unit), rows=len(drawn))


def _curves_chart(environment: str, groups: list[Group], objective: Objective, looks: Looks) -> Chart:
    learners = [group for group in groups if group.trial.algorithm != "Scripted"] or groups
    evaluated = all(
        any(len(seed.sessions[0].eval) >= FEWEST_EVALUATIONS for seed in group.seeds.values()) for group in learners
    )
    bands = []
    lines = []
    drawn = []
    for group in groups:
        curves = [seed.curve(evaluated, objective.metric) for seed in group.seeds.values()]
        curves = [curve for curve in curves if len(curve.x)]
        band = mean_band(curves) if len(curves) > 2 else None
        if band:
            bands.append(looks[group.method].band(band.x, band.mean - band.margin, band.mean + band.margin))
        if curves:
            lines.append(looks[group.method].line(mean_curve(curves)))
        drawn += curves
    baseline = random_return(groups, objective)
    if drawn and baseline is not None:
        lines.append(figures.baseline_trace(baseline, max(curve.x[-1] for curve in drawn)))
    quantity = f"evaluation {objective.metric}" if evaluated else "training return"
    units = " or ".join(dict.fromkeys(group.trial.units for group in groups)).capitalize()
    y_axis = {"range": figures.padded_range(drawn, baseline)} if drawn else {}
    figure = figures.plot(bands + lines, units, upper_first(quantity), y_axis=y_axis)
    caption = f"The mean {quantity} over seeds. Three or more get Student's 95% interval."
    return Chart(environment, caption, figure, absent="No episode has ended.", si_ticks=True)


def _profile_figure(comparison: Comparison, unit: str, looks: Looks) -> Figure:
    pooled = np.concatenate([task for tasks in comparison.strata.values() for task in tasks])
    pad = 0.04 * np.ptp(pooled) or 1.0
    bands = []
    lines = []
    for method, tasks in comparison.strata.items():
        scores = np.unique(np.concatenate(tasks))
        levels = np.array([pooled.min() - pad, *scores[:: len(scores) // 300 + 1], scores[-1], pooled.max() + pad])
        x = np.repeat(levels, 2)[1:]  # each share holds until the next level
        share, low, high = np.repeat(np.array(performance_profile(tasks, levels), float), 2, axis=0)[:-1].T
        if np.isfinite(low).all():
            bands.append(looks[method].band(x, low, high))
        line = looks[method].line(Curve(x, share))
        line["hovertemplate"] = "%{y:.0%} above %{x:.4~g}<extra>%{meta[0]}</extra>"
        lines.append(line if looks[method].symbol else line | {"mode": "lines"})
    return figures.plot(bands + lines, unit, "Seeds above it", y_axis={"tickformat": ".0%", "range": [-0.03, 1.03]})
