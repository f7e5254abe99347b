"""Statistics over seeds, in NumPy alone.

Scores are [runs] or [runs, tasks]. `Strata` are a list of scores for each task, and those lists may differ in length.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import combinations, count
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

CONFIDENCE = 0.95
RESAMPLES = 2000
Strata = Sequence[ArrayLike]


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
    if not np.ptp(scores):  # or the rounding of their mean would pass for a spread
        return Interval(*[float(scores[0, 0])] * 3)
    margin = t_critical(seeds - 1) * float(scores.std(ddof=1)) / math.sqrt(seeds)
    return Interval(mean, mean - margin, mean + margin)


def iqm_interval(strata: Strata, seed: int = 0) -> Interval:
    """The interquartile mean, in which every task weighs the same, and its stratified bootstrap interval."""
    scores, weights = _reweighted(strata, seed)
    order = np.argsort(scores)
    trimmed = len(scores) // 4 / len(scores)
    middle = np.diff(np.clip(weights[:, order].cumsum(axis=1), trimmed, 1 - trimmed), prepend=trimmed)
    return _percentiles(middle @ scores[order] / (1 - 2 * trimmed), strata)


def performance_profile(strata: Strata, thresholds: ArrayLike, seed: int = 0) -> list[Interval]:
    """The share of runs that score above each threshold, with stratified bootstrap intervals."""
    scores, weights = _reweighted(strata, seed)
    return [_percentiles(shares, strata) for shares in (scores > np.asarray(thresholds)[:, None]) @ weights.T]


def improvement_interval(strata_x: Strata, strata_y: Strata, seed: int = 0) -> Interval:
    """The probability of improvement of x over y, and its stratified bootstrap interval."""
    rng, chances = np.random.default_rng(seed), []
    for x, y in zip(_checked(strata_x), _checked(strata_y), strict=True):
        wins = (np.sign(x[:, None] - y) + 1) / 2
        chances.append((_draws(len(x), rng) @ wins * _draws(len(y), rng)).sum(axis=1))
    return _percentiles(np.mean(chances, axis=0), [*strata_x, *strata_y])


def improvement_p_value(strata_x: Strata, strata_y: Strata, seed: int = 0, shuffles: int = 20_000) -> float:
    """How often dealing each task's runs to x and y at random puts the probability of improvement as far from half.

    Unlike the bootstrap, this permutation test keeps its error rate with however few seeds. One stratum of few runs is
    dealt in every way. Tasks whose scores may rise and fall together go in one stratum, as [runs, tasks].
    """
    rng, found, by_chance = np.random.default_rng(seed), 0.0, []
    for one, other in zip(strata_x, strata_y, strict=True):
        x, y = _by_task(one, "a task's scores"), _by_task(other, "a task's scores")
        both = np.concatenate([x, y])
        leads = np.sign(both[:, None] - both).sum(axis=(1, 2)) / (len(x) * len(y))
        found += leads[: len(x)].sum()
        by_chance.append(leads[_dealings(len(x), len(y), seed, shuffles)].sum(axis=1))
    if len(by_chance) == 1 and len(by_chance[0]) < shuffles:
        return float(np.mean(abs(by_chance[0]) >= abs(found) - 1e-9))
    totals = sum(rng.choice(sums, shuffles, replace=len(sums) < shuffles) for sums in by_chance)
    return float((np.sum(np.abs(totals) >= abs(found) - 1e-9) + 1) / (shuffles + 1))


def holm(p_values: ArrayLike) -> list[float]:
    """Holm's (1979) adjusted p-values. Of those at or under a level, any is false with at most that probability."""
    raw = np.asarray(p_values, dtype=np.float64)
    order, adjusted = np.argsort(raw, kind="stable"), np.empty(len(raw))
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return list(np.minimum(adjusted, 1).tolist())


def fewest_seeds(level: float, strata: int = 1) -> int:
    """With fewer of each method, no scores at all pass the permutation test."""
    return next(seeds for seeds in count(2) if 2 / math.comb(2 * seeds, seeds) ** strata <= level)


def seeds_to_show(chance: float, level: float, strata: int = 1) -> float:
    """The seeds at which the permutation test passes four times in five, if `chance` is true (Noether 1987)."""
    if abs(chance - 0.5) < 1e-9:
        return math.inf
    z = NormalDist().inv_cdf(1 - level / 2) + NormalDist().inv_cdf(0.8)
    return math.ceil(z**2 / (6 * strata * (chance - 0.5) ** 2))


@cache
def t_critical(degrees: int, confidence: float = CONFIDENCE) -> float:
    """The t for which a share `confidence` of Student's distribution lies between -t and t.

    With t = sqrt(degrees) * tan(angle), the angle's density is proportional to cos(angle) ** (degrees - 1) on a
    finite range, so a running sum of it can be inverted directly.
    """
    edges = np.linspace(0, math.pi / 2, 50_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(confidence * mass[-1], mass, edges[1:]))


@lru_cache(maxsize=8)
def _dealings(first: int, second: int, seed: int, most: int) -> NDArray[np.int64]:
    """Which of all the runs go to the first method: in every way, or in `most` random ways."""
    if math.comb(first + second, first) < most:
        return np.array(list(combinations(range(first + second), first)))
    return np.random.default_rng(seed).permuted(np.tile(np.arange(first + second), (most, 1)), axis=1)[:, :first]


def _draws(runs: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Each run's share of the sample as it is, in the first row, and then of each resample."""
    even = np.full(runs, 1 / runs)
    return np.vstack([even, rng.multinomial(runs, even, RESAMPLES) / runs])


def _reweighted(strata: Strata, seed: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """All the scores, and their `_draws`. Runs are resampled within their own task."""
    rng, tasks = np.random.default_rng(seed), _checked(strata)
    return np.concatenate(tasks), np.hstack([_draws(len(task), rng) for task in tasks]) / len(tasks)


def _percentiles(estimates: NDArray[np.float64], strata: Strata) -> Interval:
    """From an estimate for each row of `_draws`. A task with one run hides its spread, so it gives no bounds."""
    if any(np.size(task) < 2 for task in strata):
        return Interval(float(estimates[0]), None, None)
    low, high = np.quantile(estimates[1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Interval(float(estimates[0]), float(low), float(high))


def _checked(strata: Strata) -> list[NDArray[np.float64]]:
    return [_by_task(task, "a task's scores").ravel() for task in strata]


def _by_task(scores: ArrayLike, name: str) -> NDArray[np.float64]:
    array = np.asarray(scores, dtype=np.float64)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{name} must be [runs] or [runs, tasks] and not empty, but its shape is {list(array.shape)}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds a NaN or an infinity")
    return array.reshape(len(array), -1)
