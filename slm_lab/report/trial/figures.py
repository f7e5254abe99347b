"""The figures of one trial, with a line for each session."""

from collections.abc import Callable

import numpy as np

from slm_lab.report.curves import Axis, Curve, column_curve, training_curve
from slm_lab.report.figures import Figure, curves_figure
from slm_lab.report.records import SessionRecord, TrialRecord

_WIDE = 1000  # values that differ by this factor need a logarithmic axis
_SCHEDULES = ("lr", "explore_var", "entropy_coef", "clip_eps")  # these end near zero by design


def training_figure(trial: TrialRecord, axis: Axis) -> Figure:
    return _returns(trial, axis, lambda session: training_curve(session, axis))


def evaluation_figure(trial: TrialRecord, axis: Axis) -> Figure:
    return _returns(trial, axis, lambda session: column_curve(session.eval, "total_reward", axis))


def metric_figure(trial: TrialRecord, column: str, axis: Axis) -> Figure:
    curves = _by_session(trial, lambda session: column_curve(session.eval, column, axis))
    return curves_figure(
        curves, axis, y_title=column.removeprefix("info."), interval=not trial.one_model, units=trial.units
    )


def moving_average_figure(trial: TrialRecord, axis: Axis) -> Figure:
    return _returns(trial, axis, lambda session: column_curve(session.train, "total_reward_ma", axis))


def column_figure(trial: TrialRecord, column: str, axis: Axis, small: bool = False) -> Figure:
    """A column of the training table. A `small` figure leaves its name and its legend to the page."""
    curves = _by_session(trial, lambda session: column_curve(session.train, column, axis))
    values = np.concatenate([[], *(curve.y for curve in curves.values())])
    wide = column not in _SCHEDULES and len(values) > 0 and 0 < _WIDE * values.min() < values.max()
    figure = curves_figure(
        curves, axis, y_title="" if small else column, legend=not small, log_y=bool(wide), units=trial.units
    )
    if len(values) and values[0] and np.allclose(values, values[0], atol=0):  # plotly would pad a constant by 1
        figure["layout"]["yaxis"]["range"] = sorted([0, 2 * float(values[0])])
    return figure


def _returns(trial: TrialRecord, axis: Axis, curve_of: Callable[[SessionRecord], Curve]) -> Figure:
    curves = _by_session(trial, curve_of)
    baseline = trial.random_return if any(len(curve.x) for curve in curves.values()) else None
    return curves_figure(
        curves, axis, y_title="Return", interval=not trial.one_model, baseline=baseline, units=trial.units
    )


def _by_session(trial: TrialRecord, curve_of: Callable[[SessionRecord], Curve]) -> dict[str, Curve]:
    return {f"Session {session.index}": curve_of(session) for session in trial.sessions}
