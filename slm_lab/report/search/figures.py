"""The figures of a search, with a point or a line for each trial."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import pydash

from slm_lab.lib.stats import Interval
from slm_lab.report import figures
from slm_lab.report.curves import FEWEST_EVALUATIONS, Curve, evaluation_curve, mean_curve, training_curve
from slm_lab.report.figures import COLOURS, CROWD, INK, EstimateRow, Figure, Trace, label, plot, rounded
from slm_lab.report.records import TrialRecord
from slm_lab.report.search.record import Parameter, SearchRecord, importances
from slm_lab.report.subject import Constraint
from slm_lab.report.words import setting, trial_name, upper_first
from slm_lab.runs.summary import TrialSummary

MOST_LINES = 300
_POINTS = 60  # in the curve of each trial
_GREY = "#a9b3bd"
_EDGE = 0.15  # how far beyond the worst score failed trials lie, as a share of the scores' range


class TrialStyle(NamedTuple):
    """How one kind of trial is drawn, and named in a legend."""

    name: str
    colour: str
    symbol: str = "circle"
    dash: str = "solid"
    leads: bool = False


_FAILED = TrialStyle("Failed (no score)", COLOURS[7], "x", "dot")
_PRUNED = TrialStyle("Pruned", _GREY)
_PRUNED_BREAKS = TrialStyle("Pruned, breaks a constraint", "#c3b9e8", "diamond", "dashdot")
_UNFINISHED = TrialStyle("Unfinished", COLOURS[2])
_BREAKS = TrialStyle("Breaks a constraint", COLOURS[4], "diamond", "dashdot")
_FINISHED = TrialStyle("Finished", COLOURS[0])
_FROM_THE_BACK = (_FAILED, _PRUNED_BREAKS, _PRUNED, _UNFINISHED, _BREAKS, _FINISHED)  # the leader lies on top of all


def named_figures(search: SearchRecord) -> dict[str, Callable[[], Figure]]:
    return {
        "progress": partial(progress_figure, search),
        "curves": partial(trial_curves_figure, search),
        "parallel": partial(parallel_figure, search),
        "importance": partial(importance_figure, search),
        "check": partial(check_figure, search),
        **{f"constraint.{limit.metric}": partial(constraint_figure, search, limit) for limit in search.constrained},
        **{parameter.path: partial(parameter_figure, search, parameter) for parameter in search.parameters},
    }


def progress_figure(search: SearchRecord) -> Figure:
    x_axis = {"dtick": 1} if len(search.trials) < 8 else {}
    figure = _scores_figure(search, search.judged, lambda trial: trial.index, "Trial", x_axis)
    eligible = [trial for trial in search.ranked if trial.status == "finished" and not trial.shortfall]
    eligible.sort(key=lambda trial: trial.index)
    if eligible:
        best = list(accumulate((trial.score or 0.0 for trial in eligible), max if search.subject.sign > 0 else min))
        name = "Highest so far" if search.run.goal.is_default else "Best so far"
        steps = {"type": "scatter", "name": name, "mode": "lines", "line": {"shape": "hv", "color": INK, "width": 1.5}}
        x = [*(trial.index for trial in eligible), len(search.trials) - 1]
        figure["data"].insert(0, steps | {"x": x, "y": rounded([*best, best[-1]]), "hoverinfo": "skip"})
    return figure


def constraint_figure(search: SearchRecord, constraint: Constraint) -> Figure:
    """Draws the objective against a constrained metric, with a line at each of its limits."""
    means = {trial.index: search.constraints(trial)[constraint.metric].value for trial in search.ranked}
    trials = [trial for trial in search.ranked if means[trial.index] is not None]
    x_title = upper_first(search.subject.name_of(constraint.metric))
    figure = _scores_figure(search, trials, lambda trial: means[trial.index] or 0.0, x_title, {})
    if not trials:
        return figure
    low, high, span = _extent(trials)
    ends = [low - span / 12, high + span / 12]
    limits = {
        "type": "scatter",
        "mode": "lines",
        "name": "Limit",
        "x": [x for limit in constraint.limits for x in (limit, limit, None)],
        "y": [*rounded(ends, 9), None] * len(constraint.limits),
        "line": {"color": INK, "width": 1.5, "dash": "dash"},
        "hoverinfo": "skip",
    }
    figure["data"].insert(0, limits)
    figure["layout"]["yaxis"]["range"] = ends
    return figure


def parameter_figure(search: SearchRecord, parameter: Parameter, legend: bool = False) -> Figure:
    x_axis: dict[str, Any] = {}
    if parameter.choices:
        names = [label(name, width=12) for name in parameter.choice_names]
        x_axis = {"tickvals": list(range(len(names))), "ticktext": names, "range": [-0.5, len(names) - 0.5]}
    elif parameter.log:
        values = [parameter.position(trial) for trial in search.run.trials]
        decades = math.log10(max(values) / min(values))
        x_axis = {"type": "log", "exponentformat": "e", "dtick": "D2" if decades < 1.5 else decades // 5 + 1}
    x_title = f"{parameter.name} (log scale)" if parameter.log else parameter.name
    places = {trial.index: parameter.position(trial) for trial in search.judged}
    if parameter.choices:  # the failures of one choice would hide each other
        for failed in pydash.group_by(search.failed, parameter.position).values():
            for place, trial in enumerate(failed):
                places[trial.index] += (place - (len(failed) - 1) / 2) * min(0.1, 0.7 / len(failed))
    figure = _scores_figure(search, search.judged, lambda trial: places[trial.index], x_title, x_axis)
    figure["layout"]["showlegend"] = legend or bool(search.failed) or any(trial.shortfall for trial in search.ranked)
    return figure


def trial_curves_figure(search: SearchRecord) -> Figure:
    """Draws the mean of each trial's sessions: in evaluation or, with too few evaluations, in training."""
    metric = search.subject.metric
    trials = [search.trials[trial.index] for trial in _sample(search, search.run.trials)]
    evaluated = any(len(session.eval) >= FEWEST_EVALUATIONS for trial in trials for session in trial.sessions)
    evaluated |= any(trial.opponents for trial in trials)
    trained = {} if evaluated else _curves(trials, partial(training_curve, metric=metric))
    curves = trained or _curves(trials, partial(evaluation_curve, metric=metric))
    traces = _lines(search, {index: (rounded(x, 8), rounded(y, 4)) for index, (x, y) in curves.items()})
    if curves and search.best and metric in search.best.random:
        traces.append(figures.baseline_trace(search.best.random[metric], max(x[-1] for x, _ in curves.values())))
    y_title = search.subject.axis("training" if trained else "evaluation")
    return plot(traces, trials[0].units if trials else "Frames", y_title)


def parallel_figure(search: SearchRecord) -> Figure:
    """Draws parallel coordinates as plain lines. Plotly's own need WebGL, which remote desktops often lack."""
    trials = _sample(search, search.judged)
    if not trials:
        return plot([], "", "")
    axes = [_scale([p.position(trial) for trial in trials], p.log, p.choice_names) for p in search.parameters]
    axes.append(_score_scale(search, trials))
    x = list(range(len(axes)))
    names = [label(parameter.name, width=16) for parameter in search.parameters]
    names.append(label(search.subject.axis(), width=16))
    x_axis = {"tickvals": x, "ticktext": names, "side": "top", "range": [-0.3, len(axes) - 0.7]}
    x_axis |= {"gridcolor": _GREY, "tickfont": {"color": INK}, "tickangle": 0, "fixedrange": True}
    heights = [0, 1, *axes[-1][0]]
    y_axis = {"visible": False, "range": [min(heights) - 0.06, max(heights) + 0.06], "fixedrange": True}
    lines = {trial.index: (x, rounded((places[row] for places, _ in axes), 3)) for row, trial in enumerate(trials)}
    figure = plot(_lines(search, lines), "", "", x_axis=x_axis, y_axis=y_axis)
    figure["layout"]["margin"]["l"] = 12
    style = {"showarrow": False, "bgcolor": "rgba(255, 255, 255, 0.8)", "font": {"size": 11}, "xanchor": "left"}
    figure["layout"]["annotations"] = [
        {"x": position, "y": height, "text": label(text, width=14), "xshift": 3, **style}
        for position, (_, ticks) in enumerate(axes)
        for height, text in ticks.items()
    ]
    return figure


def importance_figure(search: SearchRecord) -> Figure:
    rows = importances(search)
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": rounded(row.share for row in rows),
        "y": list(range(len(rows))),
        "width": 0.5,
        "marker": {"color": [COLOURS[0] if row.clear else _GREY for row in rows]},
        "texttemplate": "%{x:.0%}",
        "textposition": "outside",
        "hoverinfo": "skip",
    }
    x_axis = {"range": [0, 1.12], "tickformat": ".0%", "dtick": 0.25}
    y_axis = figures.named_rows([row.parameter.name for row in rows]) | {"showgrid": False}
    traces = [bars] if rows else []
    return plot(traces, "Share of the ranking explained", "", legend=False, x_axis=x_axis, y_axis=y_axis)


def check_figure(search: SearchRecord) -> Figure:
    estimates = []
    for rank, candidate in enumerate(search.candidates):
        name = trial_name(candidate.trial).capitalize()
        look = _BREAKS if candidate.shortfall else _FINISHED
        if rank == 0 and candidate.shortfall:
            name += " (nearest)"
        elif rank == 0:
            look = look._replace(colour=COLOURS[1])
        interval = Interval(candidate.mean, candidate.low, candidate.high)
        estimates.append(EstimateRow(name, interval, look.colour, candidate.scores, look.symbol))
    figure = figures.estimates_figure(estimates, search.subject.axis())
    breaking = [trace for trace in figure["data"] if pydash.get(trace, "marker.symbol") == _BREAKS.symbol]
    if breaking:
        for trace in figure["data"]:
            trace["showlegend"] = trace is breaking[0]
        for trace in breaking:
            trace |= {"name": _BREAKS.name, "legendgroup": "breaks"}
        figure["layout"]["showlegend"] = True
    return figure


def _look_of(search: SearchRecord, trial: TrialSummary) -> TrialStyle:
    if trial.status == "failed" and not trial.lost:
        return _FAILED
    if trial.status == "pruned":
        return _PRUNED_BREAKS if trial.shortfall else _PRUNED
    if trial.status != "finished":
        return _UNFINISHED
    look = _BREAKS if trial.shortfall else _FINISHED
    if trial.index == search.run.best_trial:
        return look._replace(name=search.best_name, colour=COLOURS[1], leads=True)
    return look


def _by_look(search: SearchRecord, trials: Iterable[TrialSummary]) -> dict[TrialStyle, list[TrialSummary]]:
    groups: dict[TrialStyle, list[TrialSummary]] = {look: [] for look in _FROM_THE_BACK}
    for trial in trials:
        groups.setdefault(_look_of(search, trial), []).append(trial)
    return {look: members for look, members in groups.items() if members}


def _scores_figure(
    search: SearchRecord,
    trials: Sequence[TrialSummary],
    x_of: Callable[[TrialSummary], float],
    x_title: str,
    x_axis: dict[str, Any],
) -> Figure:
    """Draws a point for each trial at its score. Failed trials lie along the edge on the side of the worst scores."""
    low, high, span = _extent(trials)
    edge = low - _EDGE * span if search.subject.sign > 0 else high + _EDGE * span
    size = 8 if len(trials) <= 60 else 6
    traces = []
    for look, members in _by_look(search, trials).items():
        scores = [edge if look == _FAILED else trial.score or 0.0 for trial in members]
        hover = "failed" if look == _FAILED else "%{y:.4~g}"
        marker = {"color": look.colour, "symbol": look.symbol, "size": 12 if look.leads else size, "opacity": 0.85}
        trace = {
            "type": "scatter",
            "mode": "markers",
            "name": look.name,
            "x": rounded(map(x_of, members)),
            "y": rounded(scores, 9),
            "customdata": [trial.index for trial in members],
            "marker": marker,
            "hovertemplate": f"Trial %{{customdata}}: {hover}<extra></extra>",
        }
        traces.append(trace)
    y_axis: dict[str, Any] = {}
    if any(trial.status == "failed" for trial in trials):
        y_axis["range"] = [min(low - span / 12, edge - span / 25), max(high + span / 12, edge + span / 25)]
        y_axis["showticklabels"] = bool(search.ranked)
    return plot(traces, x_title, search.subject.axis(), x_axis=x_axis, y_axis=y_axis)


def _extent(trials: Iterable[TrialSummary]) -> tuple[float, float, float]:
    """Returns the lowest score, the highest, and their distance, for which a positive number stands in if it is 0."""
    scores = [trial.score for trial in trials if trial.score is not None] or [0.0]
    low = min(scores)
    high = max(scores)
    return low, high, (high - low) or abs(high) or 1.0


def _curves(trials: Iterable[TrialRecord], curve_of: Callable[..., Curve]) -> dict[int, Curve]:
    curves = {trial.index: mean_curve(curve_of(s, points=_POINTS) for s in trial.sessions) for trial in trials}
    return {index: curve for index, curve in curves.items() if len(curve.x)}


def _lines(search: SearchRecord, lines: dict[int, tuple[list[Any], list[Any]]]) -> list[Trace]:
    """Returns a trace for each kind of trial, with gaps between lines. A trace for each trial would draw far slower."""
    traces = []
    for look, trials in _by_look(search, (search.run.trials[index] for index in lines)).items():
        has_lone_point = any(len(lines[trial.index][0]) == 1 for trial in trials)
        mode = "lines+markers" if has_lone_point else "lines"
        trace: Trace = {"type": "scatter", "mode": mode, "name": look.name, "x": [], "y": [], "customdata": []}
        for trial in trials:
            x, y = lines[trial.index]
            trace["x"] += [*x, None]
            trace["y"] += [*y, None]
            trace["customdata"] += [trial.index] * (len(x) + 1)
        is_crowded = len(trials) > 30
        colour = CROWD if look == _FINISHED and is_crowded else look.colour
        opacity = 0.5 if is_crowded else 0.75
        trace["line"] = {"color": colour, "width": 3 if look.leads else 1.3, "dash": look.dash}
        trace["marker"] = {"size": 5, "symbol": look.symbol}
        trace |= {"opacity": 1 if look.leads else opacity, "hovertemplate": "Trial %{customdata}<extra></extra>"}
        traces.append(trace)
    return traces


def _sample(search: SearchRecord, trials: Sequence[TrialSummary]) -> list[TrialSummary]:
    """Returns all the trials or, of too many to draw, the best and an even spread of the others."""
    stride = math.ceil(len(trials) / MOST_LINES)
    return [trial for i, trial in enumerate(trials) if i % stride == 0 or trial.index == search.run.best_trial]


def _score_scale(search: SearchRecord, trials: Sequence[TrialSummary]) -> tuple[list[float], dict[float, str]]:
    """Returns the heights and labels of the scores' axis. The failed trials come last, and lie beyond its worst end."""
    scores = [trial.score or 0.0 for trial in trials if trial.status != "failed"]
    heights, labels = _scale(scores, log=False, choices=[]) if scores else ([], {})
    edge = -_EDGE if search.subject.sign > 0 else 1 + _EDGE
    failures = len(trials) - len(scores)
    if failures:
        labels[edge] = "failed"
    return heights + [edge] * failures, labels


def _scale(values: list[float], log: bool, choices: list[str]) -> tuple[list[float], dict[float, str]]:
    """Returns the values as heights from 0 to 1, and the labels to put at some heights."""
    ends = (0, len(choices) - 1) if choices else (min(values), max(values))
    warp: Callable[[float], float] = math.log if log else float
    low, high = map(warp, ends)

    def height(value: float) -> float:
        return (warp(value) - low) / (high - low) if high > low else 0.5

    labels = dict(enumerate(choices)) if choices else {end: setting(end) for end in ends}
    return [height(value) for value in values], {height(value): text for value, text in labels.items()}
