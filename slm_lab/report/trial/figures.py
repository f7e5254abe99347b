"""The figures of one trial, with a line for each session."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from slm_lab.report.curves import Axis, Curve, column_curve, training_curve
from slm_lab.report.figures import RANDOM_POLICY, Figure, curves_figure
from slm_lab.report.logged import estimate_of
from slm_lab.report.records import TrialRecord
from slm_lab.report.words import upper_first
from slm_lab.runs.samples import may_be_a_share

_WIDE = 1000  # values that differ by this factor need a logarithmic axis
_SCHEDULES = ("lr", "explore_var", "entropy_coef", "clip_eps")  # these end near zero by design


def metric_figure(trial: TrialRecord, curve_of: Callable[..., Curve], metric: str, axis: Axis) -> Figure:
    """Draws a metric's curve in each session, with the random baseline and any limit on it."""
    subject = trial.subject
    curves = [curve_of(session, axis, metric=metric) for session in trial.sessions]
    estimate = estimate_of(trial.sessions)
    baseline = float(np.mean(estimate.logged_returns)) if estimate else trial.random.get(metric)
    if curve_of is training_curve and set(trial.opponents.values()) - {trial.setting("agent.opponent")}:
        baseline = None  # the random baseline was measured against other opponents than those of training
    return _sessions_figure(
        trial,
        curves,
        axis,
        y_title=subject.axis() if metric == subject.metric else upper_first(subject.name_of(metric)),
        interval=not trial.one_model,
        baseline=baseline if any(len(curve.x) for curve in curves) else None,
        baseline_name="Mean in the logs" if estimate else RANDOM_POLICY,
        limits=[limit for each in subject.constraints({}) if each.metric == metric for limit in each.limits],
        may_be_a_share=may_be_a_share(trial.spec, metric),
    )


def column_figure(trial: TrialRecord, column: str, axis: Axis, small: bool = False) -> Figure:
    """Draws a column of the training table. A `small` figure leaves its name and its legend to the page."""
    curves = [column_curve(session.even_train, column, axis) for session in trial.sessions]
    values = np.concatenate([[], *(curve.y for curve in curves)])
    is_wide = column not in _SCHEDULES and len(values) > 0 and 0 < _WIDE * values.min() < values.max()
    title = "" if small else column.replace("multiplier.", "Multiplier of ")
    figure = _sessions_figure(trial, curves, axis, y_title=title, legend=not small, log_y=is_wide)
    if len(values) and values[0] and np.allclose(values, values[0], atol=0):  # plotly would pad a constant by 1
        figure["layout"]["yaxis"]["range"] = sorted([0, 2 * float(values[0])])
    return figure


def _sessions_figure(trial: TrialRecord, curves: Iterable[Curve], axis: Axis, **options: Any) -> Figure:
    named = {f"Session {session.index}": curve for session, curve in zip(trial.sessions, curves, strict=True)}
    return curves_figure(named, trial.axis_title(axis), **options)
