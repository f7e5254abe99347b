"""The page that compares runs, and its figures."""

import json
from typing import Any

import numpy as np

from slm_lab.lib.keys.differences import by_path
from slm_lab.lib.objective import RETURN
from slm_lab.lib.stats import performance_profile
from slm_lab.report.comparison.methods import differing
from slm_lab.report.comparison.statistics import Comparison
from slm_lab.report.curves import Curve, mean_band, mean_curve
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
from slm_lab.report.page import Chart, render
from slm_lab.report.project import with_interval
from slm_lab.report.words import MISSING

_DASHES = ("solid", "dash", "dot")  # once the colours have been used up
_MOST_PAIRS = 10  # in the figure; the table has them all


def comparison_page(comparison: Comparison) -> str:
    return render(
        "comparison.html",
        comparison=comparison,
        with_interval=with_interval,
        colours={method: _style(comparison, method)["color"] for method in comparison.methods},
        overall=_overall_charts(comparison) if comparison.shared else [],
        improvement=_improvement_chart(comparison),
        curves=[_curves_chart(comparison, environment) for environment in comparison.environments],
        differences=_differences(comparison),
    )


def _overall_charts(comparison: Comparison) -> list[Chart]:
    unit = "Normalised score" if comparison.normalised else comparison.quantity[0].upper() + comparison.quantity[1:]
    estimates = [
        Estimate(
            row.method,
            row.iqm,
            _style(comparison, row.method)["color"],
            np.concatenate(comparison.strata[row.method]).tolist(),
        )
        for row in comparison.overall
    ]
    return [
        Chart.single(
            "Interquartile mean",
            "A dot is a seed, the line the mean of the middle half, and the bar its 95% stratified bootstrap interval.",
            estimates_figure(estimates, unit),
            rows=max(len(estimates), 6),
        ),
        Chart.single(
            "Performance profile",
            "The share of seeds that score above each level, with 95% bootstrap bands. "
            + (
                "Higher is better."
                if comparison.normalised or comparison.objective.goal == "max"
                else "Lower is better."
            ),
            _profile_figure(comparison, unit),
        ),
    ]


def _profile_figure(comparison: Comparison, unit: str) -> Figure:
    scores = np.unique(np.concatenate([task for tasks in comparison.strata.values() for task in tasks]))
    pad = 0.04 * np.ptp(scores) or 1.0
    levels = np.array([scores[0] - pad, *scores[:: len(scores) // 300 + 1], scores[-1] + pad])
    x = np.repeat(levels, 2)[1:]  # each share holds until the next level
    bands, lines = [], []
    for method, tasks in comparison.strata.items():
        share, low, high = np.repeat(np.array(performance_profile(tasks, levels), float), 2, axis=0)[:-1].T
        if np.isfinite(low).all():
            bands.append(_band(comparison, method, x, low, high))
        hover = "%{y:.0%} above %{x:.4~g}<extra>%{meta[0]}</extra>"
        lines.append(_line(comparison, method, Curve(x, share)) | {"mode": "lines", "hovertemplate": hover})
    frame = layout(unit, "Seeds above it", legend=True)
    frame["yaxis"] |= {"tickformat": ".0%", "range": [-0.03, 1.03]}
    return {"data": bands + lines, "layout": frame}


def _improvement_chart(comparison: Comparison) -> Chart:
    estimates = [
        Estimate(f"{pair.better} over {pair.worse}", pair.chance, _style(comparison, pair.better)["color"])
        for pair in comparison.pairs[:_MOST_PAIRS]
    ]
    figure = estimates_figure(estimates, "Probability of improvement")
    even = {"color": MUTED, "dash": "dash", "width": 1}
    figure["layout"]["shapes"] = [
        {"type": "line", "x0": 0.5, "x1": 0.5, "y0": 0, "y1": 1, "yref": "paper", "line": even}
    ]
    figure["layout"]["xaxis"] |= {"range": [-0.02, 1.02], "tickformat": ".0%", "dtick": 0.25}
    caption = "The chance that a seed of the first method beats one of the second, with its 95% bootstrap interval."
    return Chart.single("Probability of improvement", caption, figure, rows=len(estimates) + 1)


def _curves_chart(comparison: Comparison, environment: str) -> Chart:
    groups = comparison.on(environment)
    evaluated = all(len(seed.sessions[0].eval) > 1 for group in groups for seed in group.seeds.values())
    metric = comparison.objective.metric
    evaluated, column = (evaluated, "total_reward") if metric == RETURN else (True, f"info.{metric}")
    bands, lines, drawn = [], [], []
    for group in groups:
        curves = [curve for seed in group.seeds.values() if len((curve := seed.curve(evaluated, column)).x)]
        if len(curves) > 2 and (band := mean_band(curves)):
            bands.append(_band(comparison, group.method, band.x, band.mean - band.margin, band.mean + band.margin))
        if curves:
            lines.append(_line(comparison, group.method, mean_curve(curves)))
        drawn += curves
    frame, random = layout("Frames", metric.capitalize(), legend=True), comparison.random_return(environment)
    if drawn:
        frame["yaxis"]["range"] = padded_range(drawn, random)
        lines += [] if random is None else [baseline_trace(random, max(curve.x[-1] for curve in drawn))]
    caption = f"The mean {'evaluation' if evaluated else 'training'} {metric} over seeds."
    caption += " Three or more get Student's 95% interval."
    return Chart.single(environment, caption, {"data": bands + lines, "layout": frame})


def _differences(comparison: Comparison) -> dict[str, list[str]]:
    """For each key on which the specs differ, its value in each group."""
    specs = [by_path(group.trials[0].spec) for group in comparison.groups]
    idle = ("name", "agent.name", "env.name", "meta.random_seed", "meta.max_trial")
    paths = [path for path in differing(specs) if path not in idle and not path.startswith("meta.search_")]
    paths.sort(key=lambda path: not all(path in spec for spec in specs))  # another algorithm's own keys come last
    return {path: [_written(spec[path]) if path in spec else MISSING for spec in specs] for path in paths}


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _style(comparison: Comparison, method: str) -> dict[str, str]:
    lap, place = divmod(comparison.methods.index(method), len(COLOURS))
    return {"color": COLOURS[place], "dash": _DASHES[lap % len(_DASHES)]}


def _line(comparison: Comparison, method: str, curve: Curve) -> Trace:
    group = str(comparison.methods.index(method))
    return line_trace(curve, method, width=2, **_style(comparison, method)) | {"legendgroup": group}


def _band(comparison: Comparison, method: str, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> Trace:
    red, green, blue = bytes.fromhex(_style(comparison, method)["color"][1:])
    band = shading(x, low, high, f"rgba({red}, {green}, {blue}, 0.13)")
    return band | {"showlegend": False, "legendgroup": str(comparison.methods.index(method))}
