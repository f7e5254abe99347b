"""A session's tables as short curves, and the mean of several seeds' curves."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from slm_lab.lib.estimates import bounds_of
from slm_lab.lib.objective import RETURN, column_of
from slm_lab.lib.stats import t_critical
from slm_lab.report.records import SessionRecord

Axis = Literal["frame", "wall_t"]
AXES: tuple[Axis, ...] = ("frame", "wall_t")
POINTS = 250  # the most that a curve keeps, which bounds the size of a page
FEWEST_EVALUATIONS = 4  # for a learning curve; with fewer, training episodes are drawn
_RETURN_POINTS = 100  # fewer, since single episodes are noisy
_FULL_LENGTH = 0.8  # a curve counts as complete if it has this share of the second longest's length


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Band(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray  # the ends of the 95% interval
    high: np.ndarray
    seeds: np.ndarray  # how many are behind each point


def column_curve(table: pd.DataFrame, column: str, axis: Axis = "frame", points: int = POINTS) -> Curve:
    values = table[column].to_numpy(float) if column in table else np.full(len(table), np.nan)
    return _binned(table[axis].to_numpy(float), values, np.ones(len(table)), points)


def evaluation_curve(session: SessionRecord, axis: Axis = "frame", points: int = POINTS, metric: str = RETURN) -> Curve:
    return column_curve(session.eval, column_of(metric), axis, points)


def training_curve(
    session: SessionRecord, axis: Axis = "frame", points: int = _RETURN_POINTS, metric: str = RETURN
) -> Curve:
    """Returns the curve of training episodes. The training table has only a trailing mean, which lags behind."""
    episodes = session.episodes
    if episodes.empty or metric != RETURN:
        return column_curve(session.even_train, column_of(metric), axis, points)
    frames, returns, counts = episodes[["frame", "total_reward", "episodes"]].to_numpy(float).T
    curve = _binned(frames, returns, counts, points)
    if axis == "frame":
        return curve
    clock = session.train[["frame", "wall_t"]].dropna()
    return Curve(np.interp(curve.x, [0, *clock.frame], [0, *clock.wall_t]), curve.y)


def mean_band(curves: Sequence[Curve], may_be_a_share: bool = False) -> Band | None:
    """Returns the mean of the curves, from where all have begun to where fewer than two are left.

    A curve that stops early leaves the mean there: it is never extended.
    """
    curves = [curve for curve in curves if len(curve.x)]
    if len(curves) < 2:
        return None
    ends = np.sort([curve.x[-1] for curve in curves])
    # Stopping with the first of the full-length curves spares the mean a jump each time that one of them ends.
    end = ends[ends >= _FULL_LENGTH * ends[-2]][0]
    start = max(curve.x[0] for curve in curves)
    if start > end:
        return None
    longest = max(curves, key=lambda curve: len(curve.x)).x
    x = np.unique([start, *longest[(longest > start) & (longest < end)], end])
    values = np.array([np.interp(x, curve.x, curve.y, right=np.nan) for curve in curves])
    count = np.isfinite(values).sum(axis=0)
    x = x[count > 1]
    values = values[:, count > 1]
    count = count[count > 1]
    critical = np.array([t_critical(int(seeds) - 1) for seeds in count])
    with np.errstate(over="ignore"):
        margin = critical * np.nanstd(values, axis=0, ddof=1) / np.sqrt(count)
    mean = np.nanmean(values, axis=0)
    floor, ceiling = bounds_of(np.concatenate([curve.y for curve in curves]).tolist(), may_be_a_share)
    return Band(x, mean, np.maximum(mean - margin, floor), np.minimum(mean + margin, ceiling), count)


def mean_curve(curves: Iterable[Curve]) -> Curve:
    """Returns the mean of the curves or, where they have none, the longest curve."""
    curves = list(curves)
    band = mean_band(curves)
    if band:
        return Curve(band.x, band.mean)
    return max(curves, key=lambda curve: len(curve.x), default=Curve(np.empty(0), np.empty(0)))


def _binned(x: np.ndarray, y: np.ndarray, weights: np.ndarray, points: int) -> Curve:
    """Returns the finite points or, if there are too many, their weighted means in equal stretches of x."""
    finite = np.isfinite(x) & np.isfinite(y) & (weights > 0)
    x, y, weights = np.stack([x, y, weights])[:, finite]
    if len(x) <= points:
        return Curve(x, y)
    bins = np.digitize(x, np.linspace(x.min(), x.max(), points + 1)[1:-1])
    total = np.bincount(bins, weights)
    filled = total > 0
    mean_x = np.bincount(bins, weights * x)[filled] / total[filled]
    mean_y = np.bincount(bins, weights * y)[filled] / total[filled]
    return Curve(mean_x, mean_y)
