"""Statistics over seeds, in NumPy alone. Scores are [runs] or [runs, tasks]."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

CONFIDENCE = 0.95


class Interval(NamedTuple):
    mean: float
    low: float | None
    high: float | None


def iqm(scores: ArrayLike) -> float:
    """The interquartile mean (Agarwal et al. 2021): the mean of all scores but the lowest and highest quarters."""
    ordered = np.sort(_by_task(scores, "scores"), axis=None)
    quarter = len(ordered) // 4
    return float(ordered[quarter : len(ordered) - quarter].mean())


def probability_of_improvement(scores_x: ArrayLike, scores_y: ArrayLike) -> float:
    """The chance that a run of x beats a run of y on a task drawn at random (Agarwal et al. 2021). A tie is half."""
    x, y = _by_task(scores_x, "scores_x")[:, None], _by_task(scores_y, "scores_y")[None]
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"scores_x has {x.shape[-1]} tasks and scores_y has {y.shape[-1]}")
    return float(np.mean((x > y) + 0.5 * (x == y)))


def mean_interval(values: ArrayLike) -> Interval:
    """The mean of one score from each seed, and its 95% interval. One seed gives no bounds.

    The interval is Student's. A bootstrap of a few seeds cannot reach beyond the scores that it saw, and misses the
    true mean far more often than it claims: benchmark/coverage.py measures both.
    """
    scores = _by_task(values, "values")
    if scores.shape[1] != 1:
        raise ValueError(f"values must hold one score for each seed, not {scores.shape[1]}")
    mean, seeds = float(scores.mean()), len(scores)
    if seeds == 1:
        return Interval(mean, None, None)
    margin = t_critical(seeds - 1) * float(scores.std(ddof=1)) / math.sqrt(seeds)
    return Interval(mean, mean - margin, mean + margin)


@cache
def t_critical(degrees: int, confidence: float = CONFIDENCE) -> float:
    """The t for which a share `confidence` of Student's distribution lies between -t and t.

    With t = sqrt(degrees) * tan(angle), the angle's density is proportional to cos(angle) ** (degrees - 1) on a
    finite range, so a running sum of it can be inverted directly.
    """
    edges = np.linspace(0, math.pi / 2, 50_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(confidence * mass[-1], mass, edges[1:]))


def _by_task(scores: ArrayLike, name: str) -> NDArray[np.float64]:
    array = np.asarray(scores, dtype=np.float64)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{name} must be [runs] or [runs, tasks] and not empty, but its shape is {list(array.shape)}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds a NaN or an infinity")
    return array.reshape(len(array), -1)
