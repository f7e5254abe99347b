"""Means over seeds and episodes, and the gaps between them. Every interval and verdict of the lab is made here.

A gap is a weighted sum of means. Scores that share a seed, and values that share an episode, are subtracted before
their spread is taken, so the luck that they share cancels. The test is Student's, and a gap's interval leaves out zero
exactly when the gap is shown.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pydash

from slm_lab.lib.stats import CONFIDENCE, Interval, t_critical

LEVEL = 0.05  # the chance that any of a page's verdicts is false
UNBOUNDED = (-math.inf, math.inf)
_ROUNDING = 1e-12  # a gap or a spread that is under this share of the scores is none
_POWER = 0.8
_MOST_SEEDS = 200  # that are worth asking for
_EVIDENCE_OF_A_SIGN = 10  # values


class Score(NamedTuple):
    """The result of one seed."""

    seed: int
    mean: float
    episodes: Hashable  # equal for scores of the same episodes
    values: Sequence[float] = ()  # of each episode, where they are known


@dataclass(frozen=True)
class Sample:
    """One method's scores on one task."""

    scores: Sequence[Score]
    learns: bool = True  # a rule's score depends on its episodes alone
    bounds: tuple[float, float] = UNBOUNDED

    @property
    def means(self) -> list[float]:
        return [score.mean for score in self.scores]

    @property
    def mean(self) -> float:
        return fmean(self.means)

    @cached_property
    def has_one_set(self) -> bool:
        """Tells whether every seed played the same episodes, whose luck the spread of the seeds then hides."""
        return len({score.episodes for score in self.scores}) == 1

    @property
    def episode_count(self) -> int:
        """Returns the number of episodes that every seed played and has a value for, or else 0."""
        counts = {len(score.values) for score in self.scores}
        return counts.pop() if self.has_one_set and len(counts) == 1 else 0

    @cached_property
    def units(self) -> dict[Hashable, list[Score]]:
        """Returns the scores in groups that are independent of one another, by what they would be paired on."""
        if self.has_one_set:
            return {score.seed: [score] for score in self.scores}
        return pydash.group_by(self.scores, lambda score: score.episodes)

    @property
    def is_fixed(self) -> bool:
        """Tells whether another seed would change nothing."""
        return self.has_one_set and not self.learns

    @cached_property
    def interval(self) -> Interval:
        """Returns the mean and its 95% interval, within the bounds. One seed of a learner gives none."""
        values = self.scores[0].values
        if self.is_fixed and self.bounds == (0, 1) and len(values) > 1 and set(values) <= {0, 1}:
            return _share_interval(values)
        estimate = combine([(1.0, self)])
        if estimate.count < 2:
            return Interval(self.mean, None, None)
        margin = estimate.margin(1 - CONFIDENCE)
        if not margin:  # the rounding error of a mean of equal scores would look like a spread
            return Interval(self.means[0], self.means[0], self.means[0])
        return Interval(self.mean, max(self.mean - margin, self.bounds[0]), min(self.mean + margin, self.bounds[1]))


Term = tuple[float, Sample]  # a weight, and the sample whose mean has it


class Spread(NamedTuple):
    """One independent part of an estimate's variance."""

    variance: float
    size: int  # the number of seeds or episodes that it was measured on
    of_seeds: bool


@dataclass(frozen=True)
class Estimate:
    mean: float
    spreads: Sequence[Spread]
    tasks: int = 1  # of different names, on each of which its seeds were scored

    @property
    def count(self) -> int:
        """Returns the fewest seeds, or a rule's episodes, behind any part of the estimate."""
        return min(spread.size for spread in self.spreads)

    @property
    def error(self) -> float:
        return math.sqrt(sum(spread.variance for spread in self.spreads))

    @property
    def degrees(self) -> float:
        """Returns the degrees of freedom, by Satterthwaite's (1946) rule."""
        return 1 / sum((spread.variance / self.error**2) ** 2 / (spread.size - 1) for spread in self.spreads)

    def margin(self, level: float) -> float:
        return t_critical(self.degrees, 1 - level) * self.error if self.error else 0.0

    @property
    def p_value(self) -> float:
        """Returns the two-sided p-value of Student's test that the true mean is zero."""
        from scipy import special

        if self.count < 2 or not self.mean:
            return 1.0
        student = 2 * special.stdtr(self.degrees, -abs(self.mean) / self.error) if self.error else 0.0
        return max(float(student), least_p_value(self.count * self.tasks))

    def seeds_to_show(self, level: float) -> int | None:
        """Returns the seeds that would show a gap of this size four times in five, or None if too many would."""
        seeds = min((spread.size for spread in self.spreads if spread.of_seeds), default=0)
        if seeds < 2:
            return None
        believed = abs(self.mean) * seeds / (seeds + 1)  # what few seeds show is partly luck
        for count in range(max(seeds + 1, fewest_seeds(level)), _MOST_SEEDS + 1):
            spreads = [
                Spread(part.variance * part.size / count, count, True) if part.of_seeds else part
                for part in self.spreads
            ]
            then = replace(self, spreads=spreads)
            if believed > then.margin(level) + then.margin(2 * (1 - _POWER)):
                return count
        return None


class Gap(NamedTuple):
    """One mean less another, judged among the other gaps of its page."""

    interval: Interval  # without bounds if there are too few seeds for a verdict
    p_value: float
    adjusted: float  # by Holm's correction
    level: float  # at which it was judged, and at which its interval was made

    @property
    def mean(self) -> float:
        return self.interval.mean

    @property
    def is_shown(self) -> bool:
        return self.adjusted <= LEVEL


def least_p_value(seeds: int) -> float:
    """Returns the chance that two equal methods, which fail half of the time, differ alike on every seed.

    Student's test would take so steady a gap for certain, however few the seeds.
    """
    return 2 * 0.25**seeds


def fewest_seeds(level: float) -> int:
    """Returns the fewest seeds with which a gap can be shown at `level`."""
    return math.ceil(math.log(2 / level, 4) - 1e-9)


def on_shared_seeds(first: Sample, second: Sample) -> tuple[Sample, Sample]:
    """Returns both samples with only the seeds that they share, if those are enough, or else as they are."""
    shared = first.units.keys() & second.units.keys()
    is_enough = len(shared) >= fewest_seeds(LEVEL) and 2 * len(shared) > min(len(first.units), len(second.units))
    if not is_enough or first.is_fixed or second.is_fixed:
        return first, second

    def restricted(sample: Sample) -> Sample:
        return replace(sample, scores=[score for key in sample.units if key in shared for score in sample.units[key]])

    return restricted(first), restricted(second)


def combine(terms: Sequence[Term]) -> Estimate:
    """Returns the weighted sum of the samples' means, with what the luck of seeds and of episodes adds to it."""
    noise = _ROUNDING * max(abs(weight * mean) for weight, sample in terms for mean in sample.means)
    spreads = [*_seed_spreads(terms), *_episode_spreads(terms)]
    spreads = [spread._replace(variance=0.0) if math.sqrt(spread.variance) <= noise else spread for spread in spreads]
    total = sum(weight * sample.mean for weight, sample in terms)
    return Estimate(total if abs(total) > noise else 0.0, spreads)


def difference(first: Sample, second: Sample) -> Estimate:
    first, second = on_shared_seeds(first, second)
    return combine([(1.0, first), (-1.0, second)])


def judge(estimates: Sequence[Estimate], pending: int = 0) -> list[Gap]:
    """Tests gaps together by Holm's (1979) steps. `pending` others, which have no scores yet, share the error rate."""
    p_values = [estimate.p_value for estimate in estimates]
    tests = len(estimates) + pending
    undecided = tests
    adjusted = 0.0
    gaps = {}
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        estimate = estimates[index]
        level = LEVEL / undecided
        adjusted = max(adjusted, min(p_values[index] * (tests - rank), 1.0))
        undecided -= adjusted <= LEVEL
        interval = Interval(estimate.mean, None, None)
        if estimate.count > 1 and estimate.count * estimate.tasks >= fewest_seeds(level):
            margin = estimate.margin(level)
            interval = Interval(estimate.mean, estimate.mean - margin, estimate.mean + margin)
        gaps[index] = Gap(interval, p_values[index], adjusted, level)
    return [gaps[index] for index in sorted(gaps)]


def bounds_of(values: Sequence[float], may_be_a_share: bool) -> tuple[float, float]:
    """Returns the bounds that a quantity has kept: those of a share, or else its sign."""
    low = min(values, default=-math.inf)
    high = max(values, default=math.inf)
    is_enough = len(values) >= _EVIDENCE_OF_A_SIGN
    if (may_be_a_share and low >= 0 and high <= 1) or (is_enough and set(values) == {0, 1}):
        return 0.0, 1.0
    return (0.0 if is_enough and low >= 0 else -math.inf), (0.0 if is_enough and low < 0 and high <= 0 else math.inf)


def collapsed(scores: Sequence[float], sign: int, floor: float | None) -> list[float]:
    """Returns the scores that lie apart below the rest, with under half of their gain over `floor` or their size."""
    ordered = np.sort(sign * np.array(scores))
    if len(ordered) < 3:
        return []
    split = int(np.diff(ordered).argmax()) + 1
    rest = ordered[split:]
    drop = rest[0] - ordered[split - 1]
    gain = abs(rest.mean() - sign * (floor or 0.0))
    scatter = max(np.ptp(rest) * (4 if len(rest) > 2 else 10), np.ptp(ordered[:split]))  # two agree by chance too often
    is_apart = len(rest) > 1 and drop > scatter and drop > gain / 2
    return list((sign * ordered[:split]).tolist()) if is_apart else []


def _seed_spreads(terms: Sequence[Term]) -> list[Spread]:
    """Returns a spread for each set of seeds. The samples that have that set are added seed by seed."""
    spreads = []
    varying = [(weight, sample) for weight, sample in terms if not sample.is_fixed]
    for keys, paired in pydash.group_by(varying, lambda term: frozenset(term[1].units)).items():
        order = list(paired[0][1].units)
        totals = np.zeros(len(keys))
        for weight, sample in paired:
            deviations = [sum(score.mean - sample.mean for score in sample.units[key]) for key in order]
            totals += weight * np.array(deviations) / len(sample.scores)
        spreads.append(Spread(float(totals @ totals) * len(keys) / max(len(keys) - 1, 1), len(keys), of_seeds=True))
    return spreads


def _episode_spreads(terms: Sequence[Term]) -> list[Spread]:
    """Returns a spread for each set of episodes that all the seeds of a sample played.

    Seeds and episodes are crossed random effects, so the noise that is already in the seeds' spread is taken off.
    """
    spreads = [Spread(0.0, 1, False) for _, sample in terms if sample.is_fixed and not sample.episode_count]
    known = [(weight, sample) for weight, sample in terms if sample.episode_count]
    for members in pydash.group_by(known, lambda term: (term[1].scores[0].episodes, term[1].episode_count)).values():
        tables = [
            sum(weight * np.array([score.values for score in sorted(sample.scores)]) for weight, sample in paired)
            for paired in pydash.group_by(members, lambda term: frozenset(term[1].units)).values()
        ]
        by_episode = np.sum([np.mean(table, axis=0) for table in tables], axis=0)
        count = len(by_episode)
        if count > 1:
            variance = by_episode.var(ddof=1) / count - sum(_residual_variance(np.asarray(t)) for t in tables)
            spreads.append(Spread(max(float(variance), 0.0), count, of_seeds=False))
        elif all(sample.is_fixed for _, sample in members):
            spreads.append(Spread(0.0, 1, of_seeds=False))
    return spreads


def _residual_variance(table: np.ndarray) -> float:
    """Returns the variance that the mean of a table, [seeds, episodes], has from neither seeds nor episodes alone."""
    seeds, episodes = table.shape
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    return float((residuals**2).sum()) / max((seeds - 1) * (episodes - 1), 1) / table.size


def _share_interval(outcomes: Sequence[float]) -> Interval:
    """Returns Clopper and Pearson's interval, which does not shrink to a point when every episode succeeds."""
    from scipy import special

    successes = sum(outcomes)
    failures = len(outcomes) - successes
    tail = (1 - CONFIDENCE) / 2
    low = float(special.betaincinv(successes, failures + 1, tail)) if successes else 0.0
    high = float(special.betaincinv(successes + 1, failures, 1 - tail)) if failures else 1.0
    return Interval(successes / len(outcomes), low, high)
