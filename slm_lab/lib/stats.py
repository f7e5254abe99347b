"""Statistics of plain scores: Student's interval, and the measures of Agarwal et al. (2021).

Scores are [runs] or [runs, tasks]. `Strata` are a list of scores for each task, and those lists may differ in length.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, count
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
    """Returns the interquartile mean (Agarwal et al. 2021), which leaves out the lowest and highest quarters."""
    ordered = np.sort(_by_task(scores, "scores"), axis=None)
    quarter = len(ordered) // 4
    return float(ordered[quarter : len(ordered) - quarter].mean())


def probability_of_improvement(scores_x: ArrayLike, scores_y: ArrayLike) -> float:
    """Returns the chance that a run of x beats a run of y on a random task (Agarwal et al. 2021). A tie is half."""
    x = _by_task(scores_x, "scores_x")[:, None]
    y = _by_task(scores_y, "scores_y")[None]
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"scores_x has {x.shape[-1]} tasks and scores_y has {y.shape[-1]}")
    return float(np.mean((x > y) + 0.5 * (x == y)))


def mean_interval(values: ArrayLike) -> Interval:
    """Returns the mean of one score from each seed, and its 95% interval. One seed gives no bounds.

    The interval is Student's. A bootstrap of a few seeds cannot reach beyond the scores that it saw, and misses the
    true mean far more often than it claims: benchmark/coverage.py measures both.
    """
    scores = _by_task(values, "values")
    seeds, tasks = scores.shape
    if tasks != 1:
        raise ValueError(f"values must hold one score for each seed, not {tasks}")
    mean = float(scores.mean())
    if seeds == 1:
        return Interval(mean, None, None)
    if np.ptp(scores) == 0:  # the rounding error of their mean would otherwise look like a spread
        score = float(scores[0, 0])
        return Interval(score, score, score)
    margin = t_critical(seeds - 1) * float(scores.std(ddof=1)) / math.sqrt(seeds)
    return Interval(mean, mean - margin, mean + margin)


def iqm_interval(strata: Strata, seed: int = 0) -> Interval:
    """Returns the interquartile mean, in which every task weighs the same, and its stratified bootstrap interval."""
    scores, weights = _stratified_bootstrap(strata, seed)
    order = np.argsort(scores)
    trimmed = len(scores) // 4 / len(scores)
    cumulative = np.clip(weights[:, order].cumsum(axis=1), trimmed, 1 - trimmed)
    middle_weights = np.diff(cumulative, prepend=trimmed)
    return _percentile_interval(middle_weights @ scores[order] / (1 - 2 * trimmed), strata)


def performance_profile(strata: Strata, thresholds: ArrayLike, seed: int = 0) -> list[Interval]:
    """Returns the share of runs that score above each threshold, with stratified bootstrap intervals."""
    scores, weights = _stratified_bootstrap(strata, seed)
    above = scores > np.asarray(thresholds)[:, None]
    return [_percentile_interval(shares, strata) for shares in above @ weights.T]


def improvement_interval(strata_x: Strata, strata_y: Strata, seed: int = 0) -> Interval:
    """Returns the probability of improvement of x over y, and its stratified bootstrap interval."""
    rng = np.random.default_rng(seed)
    chances = []
    for x, y in zip(_task_scores(strata_x), _task_scores(strata_y), strict=True):
        wins = (np.sign(x[:, None] - y) + 1) / 2
        chances.append((_bootstrap_weights(len(x), rng) @ wins * _bootstrap_weights(len(y), rng)).sum(axis=1))
    return _percentile_interval(np.mean(chances, axis=0), [*strata_x, *strata_y])


def improvement_p_value(strata_x: Strata, strata_y: Strata, seed: int = 0, shuffles: int = 20_000) -> float:
    """Returns the two-sided p-value of a permutation test that the probability of improvement is one half.

    Unlike the bootstrap, this test keeps its error rate with however few seeds. It is exact for one stratum of few
    runs. Tasks whose scores may rise and fall together go in one stratum, as [runs, tasks].
    """
    rng = np.random.default_rng(seed)
    observed = 0.0
    permuted = []
    for stratum_x, stratum_y in zip(strata_x, strata_y, strict=True):
        x = _by_task(stratum_x, "a task's scores")
        y = _by_task(stratum_y, "a task's scores")
        both = np.concatenate([x, y])
        leads = np.sign(both[:, None] - both).sum(axis=(1, 2)) / (len(x) * len(y))
        observed += leads[: len(x)].sum()
        permuted.append(leads[_splits(len(x), len(y), seed, shuffles)].sum(axis=1))
    threshold = abs(observed) - 1e-9
    if len(permuted) == 1 and len(permuted[0]) < shuffles:
        return float(np.mean(abs(permuted[0]) >= threshold))
    totals = sum(rng.choice(sums, shuffles, replace=len(sums) < shuffles) for sums in permuted)
    return float((np.sum(np.abs(totals) >= threshold) + 1) / (shuffles + 1))


def holm(p_values: ArrayLike) -> list[float]:
    """Returns Holm's (1979) adjusted p-values, which bound the chance of any false positive among the tests."""
    raw = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(raw, kind="stable")
    adjusted = np.empty(len(raw))
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return list(np.minimum(adjusted, 1).tolist())


def fewest_seeds(level: float, strata: int = 1) -> int:
    """Returns the fewest seeds of each method with which the permutation test can pass at `level`."""
    return next(seeds for seeds in count(2) if 2 / math.comb(2 * seeds, seeds) ** strata <= level)


def t_critical(degrees: float, confidence: float = CONFIDENCE) -> float:
    """Returns the t for which a share `confidence` of Student's distribution lies between -t and t."""
    from scipy import special  # a run of one seed does not wait for it

    return float(special.stdtrit(degrees, (1 + confidence) / 2))


@lru_cache(maxsize=8)
def _splits(runs_x: int, runs_y: int, seed: int, limit: int) -> NDArray[np.int64]:
    """Returns the indices of the runs that go to x, [splits, runs_x], for every split or for `limit` random ones."""
    runs = runs_x + runs_y
    if math.comb(runs, runs_x) < limit:
        return np.array(list(combinations(range(runs), runs_x)))
    return np.random.default_rng(seed).permuted(np.tile(np.arange(runs), (limit, 1)), axis=1)[:, :runs_x]


def _bootstrap_weights(runs: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Returns each run's weight, [1 + RESAMPLES, runs]. The first row is the sample itself."""
    uniform = np.full(runs, 1 / runs)
    return np.vstack([uniform, rng.multinomial(runs, uniform, RESAMPLES) / runs])


def _stratified_bootstrap(strata: Strata, seed: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns all the scores and their bootstrap weights. Runs are resampled within their own task."""
    rng = np.random.default_rng(seed)
    tasks = _task_scores(strata)
    return np.concatenate(tasks), np.hstack([_bootstrap_weights(len(task), rng) for task in tasks]) / len(tasks)


def _percentile_interval(estimates: NDArray[np.float64], strata: Strata) -> Interval:
    """Returns the sample's estimate, which comes first, with bounds from the resamples' estimates."""
    if any(np.size(task) < 2 for task in strata):  # one run hides its task's spread
        return Interval(float(estimates[0]), None, None)
    low, high = np.quantile(estimates[1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Interval(float(estimates[0]), float(low), float(high))


def _task_scores(strata: Strata) -> list[NDArray[np.float64]]:
    return [_by_task(task, "a task's scores").ravel() for task in strata]


def _by_task(scores: ArrayLike, name: str) -> NDArray[np.float64]:
    array = np.asarray(scores, dtype=np.float64)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{name} must be [runs] or [runs, tasks] and not empty, but its shape is {list(array.shape)}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds a NaN or an infinity")
    return array.reshape(len(array), -1)
