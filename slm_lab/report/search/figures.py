"""The figures of a search, with a point or a line for each trial."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from slm_lab.lib.stats import Interval
from slm_lab.report.curves import FEWEST_EVALUATIONS, Curve, column_curve, mean_curve, training_curve
from slm_lab.report.figures import (
    COLOURS,
    CROWD,
    INK,
    Estimate,
    Figure,
    Trace,
    baseline_trace,
    estimates_figure,
    label,
    layout,
    named_rows,
    rounded,
)
from slm_lab.report.records import TrialRecord
from slm_lab.report.search.importance import importances
from slm_lab.report.search.record import Parameter, SearchRecord
from slm_lab.report.search.words import name_of
from slm_lab.report.words import setting
from slm_lab.runs.summary import TrialSummary

MOST_LINES = 300
_POINTS = 60  # in the curve of each trial
_GREY = "#a9b3bd"
# In the order of drawing, so that the best trial lies on top.
_KINDS = {"Pruned": _GREY, "Unfinished": COLOURS[2], "Finished": COLOURS[0], "Best": COLOURS[1]}


def named_figures(search: SearchRecord) -> dict[str, Callable[[], Figure]]:
    drawers = {
        "progress": progress_figure,
        "curves": trial_curves_figure,
        "parallel": parallel_figure,
        "importance": importance_figure,
        "check": check_figure,
    }
    by_parameter = {parameter.path: partial(parameter_figure, search, parameter) for parameter in search.parameters}
    return {name: partial(draw, search) for name, draw in drawers.items()} | dict(by_parameter)


def progress_figure(search: SearchRecord) -> Figure:
    traces = _points(search, lambda trial: trial.index)
    if scores := {
        trial.index: trial.score or 0.0 for trial in search.ranked if trial.status == "finished" and not trial.shortfall
    }:
        order = sorted(scores)
        record = list(accumulate((scores[index] for index in order), max if search.run.goal.goal == "max" else min))
        steps = {"x": [*order, len(search.trials) - 1], "y": rounded([*record, record[-1]]), "hoverinfo": "skip"}
        line = {"shape": "hv", "color": INK, "width": 1.5}
        traces.insert(
            0,
            {
                "type": "scatter",
                "name": "Highest so far" if search.run.goal.usual else "Best so far",
                "mode": "lines",
                "line": line,
                **steps,
            },
        )
    frame = layout("Trial", "Score", legend=True)
    if len(search.trials) < 8:
        frame["xaxis"]["dtick"] = 1
    return {"data": traces, "layout": frame}


def parameter_figure(search: SearchRecord, parameter: Parameter) -> Figure:
    frame = layout(f"{parameter.name} (log scale)" if parameter.log else parameter.name, "Score", legend=False)
    if parameter.choices:
        names = [label(name, width=12) for name in parameter.choice_names]
        frame["xaxis"] |= {"tickvals": list(range(len(names))), "ticktext": names, "range": [-0.5, len(names) - 0.5]}
    elif parameter.log:
        values = [parameter.position(trial) for trial in search.run.trials]
        decades = math.log10(max(values) / min(values))
        frame["xaxis"] |= {"type": "log", "exponentformat": "e", "dtick": "D2" if decades < 1.5 else decades // 5 + 1}
    return {"data": _points(search, parameter.position), "layout": frame}


def trial_curves_figure(search: SearchRecord) -> Figure:
    """The mean of each trial's sessions, in evaluation unless the search has no curves of that."""
    trials = [search.trials[trial.index] for trial in _sample(search, search.run.trials)]
    evaluated = any(len(session.eval) >= FEWEST_EVALUATIONS for trial in trials for session in trial.sessions)

    def curve(trial: TrialRecord) -> Curve:
        if evaluated:
            return mean_curve([column_curve(one.eval, "total_reward", points=_POINTS) for one in trial.sessions])
        return mean_curve([training_curve(one, points=_POINTS) for one in trial.sessions])

    curves = {trial.index: drawn for trial in trials if len((drawn := curve(trial)).x)}
    traces = _lines(search, {index: (rounded(x, 8), rounded(y, 4)) for index, (x, y) in curves.items()})
    if curves and search.best and search.best.random_return is not None:
        traces.append(baseline_trace(search.best.random_return, max(x[-1] for x, _ in curves.values())))
    frame = layout(
        trials[0].units if trials else "Frames", f"{'Evaluation' if evaluated else 'Training'} return", legend=True
    )
    return {"data": traces, "layout": frame}


def parallel_figure(search: SearchRecord) -> Figure:
    """Made of plain lines: plotly's own parallel coordinates need WebGL, which remote desktops often lack."""
    trials = _sample(search, search.ranked)
    frame = layout("", "", legend=True)
    if not trials:
        return {"data": [], "layout": frame}
    axes = [_scale([p.position(trial) for trial in trials], p.log, p.choice_names) for p in search.parameters]
    axes.append(_scale([trial.score or 0.0 for trial in trials], log=False, choices=[]))
    places = list(range(len(axes)))
    names = [label(name, width=16) for name in (*(parameter.name for parameter in search.parameters), "Score")]
    frame["xaxis"] |= {"tickvals": places, "ticktext": names, "side": "top", "range": [-0.3, len(axes) - 0.7]}
    frame["xaxis"] |= {"gridcolor": _GREY, "tickfont": {"color": INK}, "tickangle": 0, "fixedrange": True}
    frame["yaxis"] |= {"visible": False, "range": [-0.06, 1.06], "fixedrange": True}
    frame["margin"]["l"] = 12
    style = {"showarrow": False, "bgcolor": "rgba(255, 255, 255, 0.8)", "font": {"size": 11}, "xanchor": "left"}
    frame["annotations"] = [
        {"x": place, "y": height, "text": label(text, width=14), "xshift": 3, **style}
        for place, (_, ticks) in enumerate(axes)
        for height, text in ticks.items()
    ]
    lines = {trial.index: (places, rounded((axis[row] for axis, _ in axes), 3)) for row, trial in enumerate(trials)}
    return {"data": _lines(search, lines), "layout": frame}


def importance_figure(search: SearchRecord) -> Figure:
    found = importances(search)
    frame = layout("Share of the ranking explained", "", legend=False)
    frame["xaxis"] |= {"range": [0, 1.12], "tickformat": ".0%", "dtick": 0.25}
    frame["yaxis"] |= named_rows([one.parameter.name for one in found]) | {"showgrid": False}
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": rounded(one.share for one in found),
        "y": list(range(len(found))),
        "width": 0.5,
        "marker": {"color": [COLOURS[0] if one.clear else _GREY for one in found]},
        "texttemplate": "%{x:.0%}",
        "textposition": "outside",
        "hoverinfo": "skip",
    }
    return {"data": [bars] if found else [], "layout": frame}


def check_figure(search: SearchRecord) -> Figure:
    estimates = [
        Estimate(
            name_of(one.trial).capitalize(),
            Interval(one.mean, one.low, one.high),
            _KINDS["Finished" if place else "Best"],
            one.scores,
        )
        for place, one in enumerate(search.run.verdict.candidates if search.run.verdict else [])
    ]
    return estimates_figure(estimates, "Score on fresh seeds")


def _by_kind(search: SearchRecord, trials: Sequence[TrialSummary]) -> dict[str, list[TrialSummary]]:
    kinds: dict[str, list[TrialSummary]] = {kind: [] for kind in _KINDS}
    for trial in trials:
        kind = {"finished": "Finished", "pruned": "Pruned"}.get(trial.status, "Unfinished")
        kinds["Best" if trial.index == search.run.best_trial else kind].append(trial)
    return {kind: members for kind, members in kinds.items() if members}


def _points(search: SearchRecord, x_of: Callable[[TrialSummary], float]) -> list[Trace]:
    size = 8 if len(search.ranked) <= 60 else 6
    return [
        {
            "type": "scatter",
            "mode": "markers",
            "name": kind,
            "x": rounded(map(x_of, trials)),
            "y": rounded(trial.score or 0.0 for trial in trials),
            "customdata": [trial.index for trial in trials],
            "marker": {"color": _KINDS[kind], "size": 12 if kind == "Best" else size, "opacity": 0.85},
            "hovertemplate": "Trial %{customdata}: %{y:.4~g}<extra></extra>",
        }
        for kind, trials in _by_kind(search, search.ranked).items()
    ]


def _lines(search: SearchRecord, lines: dict[int, tuple[list[Any], list[Any]]]) -> list[Trace]:
    """A trace for each kind of trial, with a gap between lines. That draws far faster than a trace for each trial."""
    traces = []
    for kind, trials in _by_kind(search, [search.run.trials[index] for index in lines]).items():
        x, y = ([value for trial in trials for value in (*lines[trial.index][axis], None)] for axis in (0, 1))
        owners = [trial.index for trial in trials for _ in range(len(lines[trial.index][0]) + 1)]
        dotted = any(len(lines[trial.index][0]) == 1 for trial in trials)
        shade = CROWD if kind == "Finished" and len(trials) > 30 else _KINDS[kind]
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers" if dotted else "lines",
                "name": kind,
                "x": x,
                "y": y,
                "customdata": owners,
                "line": {"color": shade, "width": 3 if kind == "Best" else 1.3},
                "marker": {"size": 5},
                "opacity": 1 if kind == "Best" else 0.75 if len(trials) <= 30 else 0.5,
                "hovertemplate": "Trial %{customdata}<extra></extra>",
            }
        )
    return traces


def _sample(search: SearchRecord, trials: Sequence[TrialSummary]) -> list[TrialSummary]:
    """All the trials or, of too many to draw, the best one and an even spread of the others."""
    stride = math.ceil(len(trials) / MOST_LINES)
    return [trial for i, trial in enumerate(trials) if i % stride == 0 or trial.index == search.run.best_trial]


def _scale(values: list[float], log: bool, choices: list[str]) -> tuple[list[float], dict[float, str]]:
    """The values as heights from 0 to 1, and the labels to put at some heights."""
    ends = (0, len(choices) - 1) if choices else (min(values), max(values))
    warp: Callable[[float], float] = math.log if log else float
    low, high = map(warp, ends)

    def height(value: float) -> float:
        return (warp(value) - low) / (high - low) if high > low else 0.5

    named = dict(enumerate(choices)) if choices else {end: setting(end) for end in ends}
    return [height(value) for value in values], {height(value): name for value, name in named.items()}
