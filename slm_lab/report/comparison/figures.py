"""The figures that set methods side by side, for a page or for a paper."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pydash

from slm_lab.lib.objective import mean_metrics
from slm_lab.lib.stats import Interval
from slm_lab.report import figures
from slm_lab.report.comparison.comparison import Comparison
from slm_lab.report.comparison.contrasts import ALL, Contrast
from slm_lab.report.comparison.groups import SeedGroup, random_score
from slm_lab.report.comparison.statistics import Row
from slm_lab.report.curves import FEWEST_EVALUATIONS, Curve, mean_band, mean_curve
from slm_lab.report.figures import COLOURS, MUTED, Chart, EstimateRow, Figure, Trace
from slm_lab.report.subject import Subject
from slm_lab.report.words import and_list, upper_first
from slm_lab.runs.samples import EVALUATION, may_be_a_share

# Okabe and Ito's colours, without their yellow, which white paper hides.
_PAPER_COLOURS = ("#000000", "#e69f00", "#0072b2", "#009e73", "#d55e00", "#56b4e9", "#cc79a7")
_DASHES = ("solid", "dash", "dashdot", "dot")
_SYMBOLS = ("circle", "square", "triangle-up", "diamond", "triangle-down")
_MOST_ROWS = 30  # in a figure of estimates
SEEDS_CAPTION = "Each dot is one seed. The line is the mean, and the bar is its 95% interval."
_NORMALISED = "Normalised score (1 is the best seed)"
Absent = Mapping[tuple[str, str | None], str]  # why a method has no score on an environment, or over all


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


def score_charts(comparison: Comparison, looks: Looks, absent: Absent | None = None) -> list[Chart]:
    """Returns a chart of the means over all the environments, if there are several, and then one for each."""
    charts = []
    if comparison.normalised and comparison.overall:
        charts.append(_means_chart(ALL, comparison.overall, _NORMALISED, comparison, looks, absent))
    for name in comparison.environments:
        axis = _axis(comparison, name)
        title = f"Scores on {name}"
        charts.append(_means_chart(title, comparison.rows_on(name), axis, comparison, looks, absent))
    return charts


def gap_charts(comparison: Comparison, contrasts: Sequence[Contrast], looks: Looks) -> list[Chart]:
    """Returns a chart of the gaps over all the environments, if there are several, and then one for each."""
    caption = (
        "The line is the gap between two means. The gap is significant if the bar, its interval, does not include zero."
    )
    charts = []
    for env in dict.fromkeys(contrast.env for contrast in contrasts if contrast.gap):
        broken = comparison.breaking(env)
        estimates = [
            EstimateRow(
                f"{_marked(contrast.method, broken)} minus {_marked(contrast.other, broken)}",
                contrast.gap.interval,
                looks[contrast.method].colour,
            )
            for contrast in contrasts
            if contrast.env == env and contrast.gap
        ]
        axis = _NORMALISED if env is None else _axis(comparison, env)
        title = "Gaps over all environments" if env is None else f"Gaps on {env}"
        if any(estimate.interval.low is None for estimate in estimates):
            title += " (no bar: too few seeds)"
        chart = _estimates_chart(title, caption, estimates, f"Gap in {axis[0].lower()}{axis[1:]}")
        chart.figure["layout"]["shapes"] = [figures.vertical_line(0, MUTED, "dash", width=1)]
        ends = [end for estimate in estimates for end in estimate.interval if end is not None]
        chart.figure["layout"]["xaxis"]["range"] = figures.padded_range([], 0.0, *ends)
        charts.append(chart)
    return charts


def profile_charts(comparison: Comparison, looks: Looks) -> list[Chart]:
    """Returns the performance profile (Agarwal et al. 2021), of the methods that have every shared environment."""
    if not comparison.strata:
        return []
    sign = 1 if comparison.normalised else comparison.subject.sign
    axis = _NORMALISED if comparison.normalised else _axis(comparison, comparison.shared[0])
    caption = "The share of seeds that do better than each score. A higher line is better."
    left_out = [method for method in comparison.methods if method not in comparison.strata]
    if left_out:
        axis += f", without {and_list(left_out)}"
        caption += " Methods that did not run on every environment are left out."
    return [Chart("Performance profile", caption, _profile_figure(comparison, sign, axis, looks))]


def curves_charts(groups: Sequence[SeedGroup], subject: Subject, looks: Looks) -> list[Chart]:
    """Returns a chart of learning curves for each environment."""
    by_environment = pydash.group_by(groups, lambda group: group.environment)
    return [_curves_chart(name, members, subject, looks) for name, members in by_environment.items()]


def _marked(method: str, broken: Collection[str]) -> str:
    return f"{method} (breaks a constraint)" if method in broken else method


def _axis(comparison: Comparison, environment: str) -> str:
    subject = comparison.subject
    quantity = upper_first(comparison.quantity_of(comparison.on(environment)))
    return quantity if subject.sign > 0 else f"{quantity} ({subject.direction})"


def _means_chart(
    title: str,
    rows: Sequence[Row],
    axis: str,
    comparison: Comparison,
    looks: Looks,
    absent: Absent | None,
) -> Chart:
    environment = rows[0].environment if rows[0].group else None
    broken = comparison.breaking(environment)
    estimates = []
    for row in rows:
        estimates.append(EstimateRow(_marked(row.method, broken), row.interval, looks[row.method].colour, row.scores))
    for (method, place), state in (absent or {}).items():
        if place == environment:
            estimates.append(EstimateRow(f"{method} ({state})", Interval(math.nan, None, None), MUTED))
    return _estimates_chart(title, SEEDS_CAPTION, estimates, axis)


def _estimates_chart(title: str, caption: str, estimates: Sequence[EstimateRow], unit: str) -> Chart:
    drawn = estimates[:_MOST_ROWS]
    if len(drawn) < len(estimates):
        title += f", the first {len(drawn)} of {len(estimates)}"
    return Chart(title, caption, figures.estimates_figure(drawn, unit), rows=max(len(drawn), 2))


def _curves_chart(environment: str, groups: list[SeedGroup], subject: Subject, looks: Looks) -> Chart:
    learners = [group for group in groups if group.trial.learns]
    rules_have_other_data = len(learners) < len(groups) and groups[0].trial.setting("meta.eval_env") is not None
    lacks_training_returns = any(group.trial.summary.offline or group.trial.opponents for group in learners)
    has_enough_evaluations = all(map(_has_enough_evaluations, learners))
    evaluated = rules_have_other_data or lacks_training_returns or has_enough_evaluations
    bands = []
    lines = []
    drawn = []
    for group in learners:
        curves = [seed.curve(evaluated, subject.metric) for seed in group.seeds.values()]
        curves = [curve for curve in curves if len(curve.x)]
        band = mean_band(curves, may_be_a_share(group.trial.spec, subject.metric)) if len(curves) > 2 else None
        if band:
            bands.append(looks[group.method].band(band.x, band.low, band.high))
        if curves:
            lines.append(looks[group.method].line(mean_curve(curves)))
        drawn += curves
    baseline = None
    if drawn:
        end = max(curve.x[-1] for curve in drawn)
        for group in groups:
            level = None if group.trial.learns else _rule_level(group, subject.metric)
            if level is not None:
                drawn.append(Curve(np.array([0, end]), np.array([level, level])))
                lines.append(looks[group.method].line(drawn[-1]) | {"mode": "lines"})
        baseline = random_score(groups, subject.metric)
        if baseline is not None:
            is_far = figures.is_far_from(drawn, baseline)
            lines.append(figures.baseline_trace(baseline, end, is_far))
            baseline = None if is_far else baseline
    stage = "evaluation" if evaluated else "training"
    units = " or ".join(dict.fromkeys(group.trial.units for group in learners)).capitalize()
    y_axis = {"range": figures.padded_range(drawn, baseline)} if drawn else {}
    figure = figures.plot(bands + lines, units, subject.axis(stage), y_axis=y_axis)
    caption = f"The mean {stage} {subject.name} over seeds. With three or more seeds, the shading is the 95% interval."
    if len(learners) < len(groups):
        caption += " A rule-based policy is a horizontal line at its mean evaluation score."
    absent = "No episode has ended." if learners else "Rule-based policies do not learn, so there are no curves."
    return Chart(environment, caption, figure, absent=absent, si_ticks=True)


def _has_enough_evaluations(group: SeedGroup) -> bool:
    return any(len(seed.sessions[0].eval) >= FEWEST_EVALUATIONS for seed in group.seeds.values())


def _rule_level(group: SeedGroup, metric: str) -> float | None:
    return mean_metrics(seed.metrics(EVALUATION) for seed in group.seeds.values()).get(metric)


def _profile_figure(comparison: Comparison, sign: int, axis: str, looks: Looks) -> Figure:
    pooled = sign * np.concatenate([task for tasks in comparison.strata.values() for task in tasks])
    pad = 0.04 * np.ptp(pooled) or 1.0
    lines = []
    for method, tasks in comparison.strata.items():
        scores = np.unique(sign * np.concatenate(tasks))
        levels = np.array([pooled.min() - pad, *scores[:: len(scores) // 300 + 1], scores[-1], pooled.max() + pad])
        shares = np.mean([(sign * task > levels[:, None]).mean(axis=1) for task in tasks], axis=0)
        steps = Curve(sign * np.repeat(levels, 2)[1:], np.repeat(shares, 2)[:-1])  # each holds until the next level
        look = looks[method]._replace(method=_marked(method, comparison.breaking()))
        line = look.line(steps)
        line["hovertemplate"] = "%{y:.0%} do better than %{x:.4~g}<extra>%{meta[0]}</extra>"
        lines.append(line if look.symbol else line | {"mode": "lines"})
    return figures.plot(lines, axis, "Seeds that do better", y_axis={"tickformat": ".0%", "range": [-0.03, 1.03]})
