"""The figures of a search, with a point or a line for each trial."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from slm_lab.lib.stats import Interval
from slm_lab.report import figures
from slm_lab.report.curves import FEWEST_EVALUATIONS, evaluation_curve, mean_curve, training_curve
from slm_lab.report.figures import COLOURS, CROWD, INK, Estimate, Figure, Trace, label, plot, rounded
from slm_lab.report.search.record import Parameter, SearchRecord, importances
from slm_lab.report.words import name_of, setting
from slm_lab.runs.summary import TrialSummary

MOST_LINES = 300
_POINTS = 60  # in the curve of each trial
_GREY = "#a9b3bd"
# The colour of each kind of trial. They are drawn in this order, so that the best lies on top.
_KINDS = {"pruned": _GREY, "unfinished": COLOURS[2], "finished": COLOURS[0], "best": COLOURS[1]}


def named_figures(search: SearchRecord) -> dict[str, Callable[[], Figure]]:
    return {
        "progress": partial(progress_figure, search),
        "curves": partial(trial_curves_figure, search),
        "parallel": partial(parallel_figure, search),
        "importance": partial(importance_figure, search),
        "check": partial(check_figure, search),
        **{parameter.path: partial(parameter_figure, search, parameter) for parameter in search.parameters},
    }


def progress_figure(search: SearchRecord) -> Figure:
    traces = _points(search, lambda trial: trial.index)
    eligible = [trial for trial in search.ranked if trial.status == "finished" and not trial.shortfall]
    eligible.sort(key=lambda trial: trial.index)
    if eligible:
        best = list(accumulate((trial.score or 0.0 for trial in eligible), max if search.run.goal.sign > 0 else min))
        name = "Highest so far" if search.run.goal.is_default else "Best so far"
        steps = {"type": "scatter", "name": name, "mode": "lines", "line": {"shape": "hv", "color": INK, "width": 1.5}}
        x = [*(trial.index for trial in eligible), len(search.trials) - 1]
        traces.insert(0, steps | {"x": x, "y": rounded([*best, best[-1]]), "hoverinfo": "skip"})
    return plot(traces, "Trial", "Score", x_axis={"dtick": 1} if len(search.trials) < 8 else {})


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
    return plot(_points(search, parameter.position), x_title, "Score", legend=legend, x_axis=x_axis)


def trial_curves_figure(search: SearchRecord) -> Figure:
    """Draws the mean of each trial's sessions: in evaluation or, with too few evaluations, in training."""
    trials = [search.trials[trial.index] for trial in _sample(search, search.run.trials)]
    evaluated = any(len(session.eval) >= FEWEST_EVALUATIONS for trial in trials for session in trial.sessions)
    curve_of = evaluation_curve if evaluated else training_curve
    curves = {trial.index: mean_curve(curve_of(s, points=_POINTS) for s in trial.sessions) for trial in trials}
    curves = {index: curve for index, curve in curves.items() if len(curve.x)}
    traces = _lines(search, {index: (rounded(x, 8), rounded(y, 4)) for index, (x, y) in curves.items()})
    if curves and search.best and search.best.random_return is not None:
        traces.append(figures.baseline_trace(search.best.random_return, max(x[-1] for x, _ in curves.values())))
    return plot(
        traces, trials[0].units if trials else "Frames", "Evaluation return" if evaluated else "Training return"
    )


def parallel_figure(search: SearchRecord) -> Figure:
    """Draws parallel coordinates as plain lines. Plotly's own need WebGL, which remote desktops often lack."""
    trials = _sample(search, search.ranked)
    if not trials:
        return plot([], "", "")
    axes = [_scale([p.position(trial) for trial in trials], p.log, p.choice_names) for p in search.parameters]
    axes.append(_scale([trial.score or 0.0 for trial in trials], log=False, choices=[]))
    x = list(range(len(axes)))
    names = [label(parameter.name, width=16) for parameter in search.parameters] + ["Score"]
    x_axis = {"tickvals": x, "ticktext": names, "side": "top", "range": [-0.3, len(axes) - 0.7]}
    x_axis |= {"gridcolor": _GREY, "tickfont": {"color": INK}, "tickangle": 0, "fixedrange": True}
    y_axis = {"visible": False, "range": [-0.06, 1.06], "fixedrange": True}
    lines = {trial.index: (x, rounded((heights[row] for heights, _ in axes), 3)) for row, trial in enumerate(trials)}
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
    return plot(
        [bars] if rows else [], "Share of the ranking explained", "", legend=False, x_axis=x_axis, y_axis=y_axis
    )


def check_figure(search: SearchRecord) -> Figure:
    estimates = []
    for rank, candidate in enumerate(search.candidates):
        interval = Interval(candidate.mean, candidate.low, candidate.high)
        colour = _KINDS["finished" if rank else "best"]
        estimates.append(Estimate(name_of(candidate.trial).capitalize(), interval, colour, candidate.scores))
    return figures.estimates_figure(estimates, "Score on fresh seeds")


def _by_kind(search: SearchRecord, trials: Iterable[TrialSummary]) -> dict[str, list[TrialSummary]]:
    kinds: dict[str, list[TrialSummary]] = {kind: [] for kind in _KINDS}
    for trial in trials:
        kind = trial.status if trial.status in kinds else "unfinished"
        kinds["best" if trial.index == search.run.best_trial else kind].append(trial)
    return {kind: members for kind, members in kinds.items() if members}


def _points(search: SearchRecord, x_of: Callable[[TrialSummary], float]) -> list[Trace]:
    size = 8 if len(search.ranked) <= 60 else 6
    return [
        {
            "type": "scatter",
            "mode": "markers",
            "name": kind.capitalize(),
            "x": rounded(map(x_of, trials)),
            "y": rounded(trial.score or 0.0 for trial in trials),
            "customdata": [trial.index for trial in trials],
            "marker": {"color": _KINDS[kind], "size": 12 if kind == "best" else size, "opacity": 0.85},
            "hovertemplate": "Trial %{customdata}: %{y:.4~g}<extra></extra>",
        }
        for kind, trials in _by_kind(search, search.ranked).items()
    ]


def _lines(search: SearchRecord, lines: dict[int, tuple[list[Any], list[Any]]]) -> list[Trace]:
    """Returns a trace for each kind of trial, with gaps between lines. A trace for each trial would draw far slower."""
    traces = []
    for kind, trials in _by_kind(search, (search.run.trials[index] for index in lines)).items():
        has_lone_point = any(len(lines[trial.index][0]) == 1 for trial in trials)
        mode = "lines+markers" if has_lone_point else "lines"
        trace: Trace = {"type": "scatter", "mode": mode, "name": kind.capitalize(), "x": [], "y": [], "customdata": []}
        for trial in trials:
            x, y = lines[trial.index]
            trace["x"] += [*x, None]
            trace["y"] += [*y, None]
            trace["customdata"] += [trial.index] * (len(x) + 1)
        is_crowded = len(trials) > 30
        colour = CROWD if kind == "finished" and is_crowded else _KINDS[kind]
        opacity = 0.5 if is_crowded else 0.75
        trace |= {"line": {"color": colour, "width": 3 if kind == "best" else 1.3}, "marker": {"size": 5}}
        trace |= {"opacity": 1 if kind == "best" else opacity, "hovertemplate": "Trial %{customdata}<extra></extra>"}
        traces.append(trace)
    return traces


def _sample(search: SearchRecord, trials: Sequence[TrialSummary]) -> list[TrialSummary]:
    """Returns all the trials or, of too many to draw, the best and an even spread of the others."""
    stride = math.ceil(len(trials) / MOST_LINES)
    return [trial for i, trial in enumerate(trials) if i % stride == 0 or trial.index == search.run.best_trial]


def _scale(values: list[float], log: bool, choices: list[str]) -> tuple[list[float], dict[float, str]]:
    """Returns the values as heights from 0 to 1, and the labels to put at some heights."""
    ends = (0, len(choices) - 1) if choices else (min(values), max(values))
    warp: Callable[[float], float] = math.log if log else float
    low, high = map(warp, ends)

    def height(value: float) -> float:
        return (warp(value) - low) / (high - low) if high > low else 0.5

    labels = dict(enumerate(choices)) if choices else {end: setting(end) for end in ends}
    return [height(value) for value in values], {height(value): text for value, text in labels.items()}
