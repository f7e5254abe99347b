"""Means over seeds and episodes, and the gaps between them. Every interval and verdict of the lab is made here.

A gap is a weighted sum of means. Scores that share a seed, and values that share an episode, are subtracted before
their spread is taken, so the luck that they share cancels. The test is Student's, and a gap's interval leaves out zero
exactly when the gap is shown.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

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
    episodes: Hashable  # equal for scores of the same episodes, or of the same first ones
    values: Sequence[float] = ()  # of each episode, if they were kept; NaN for an episode that gave none


@dataclass(frozen=True)
class Sample:
    """One method's scores on one task."""

    scores: Sequence[Score]
    learns: bool = True  # a rule's score depends on its episodes alone
    bounds: tuple[float, float] = UNBOUNDED
    is_success: bool = False  # whether an episode's value is 1 or 0, even if all have been alike

    @property
    def means(self) -> list[float]:
        return [score.mean for score in self.scores]

    @property
    def mean(self) -> float:
        return fmean(self.means)

    @cached_property
    def has_one_set(self) -> bool:
        """Whether every seed ran the same episodes, so that the spread over seeds omits the episodes' variance."""
        return len({score.episodes for score in self.scores}) == 1

    @cached_property
    def has_values(self) -> bool:
        return all(score.values for score in self.scores)

    @property
    def is_by_episodes(self) -> bool:
        """Whether this is a rule-based policy whose uncertainty comes only from its episodes."""
        return not self.learns and (self.has_one_set or self.has_values)

    @cached_property
    def by_seed(self) -> dict[Hashable, float]:
        """Returns what each independent unit adds to the mean's error, under the key that it would be paired on."""
        errors: dict[Hashable, float] = defaultdict(float)
        mean = self.mean
        for score in self.scores:
            errors[score.seed if self.has_one_set else score.episodes] += (score.mean - mean) / len(self.scores)
        return _unbiased(errors)

    @cached_property
    def by_episode(self) -> dict[int, dict[Hashable, float]]:
        """Returns what each episode of each seed adds to the mean's error."""
        errors = {}
        for score in self.scores:
            known = {(score.episodes, i): value for i, value in enumerate(score.values) if not math.isnan(value)}
            centre = score.mean if self.learns else self.mean
            errors[score.seed] = {key: (value - centre) / len(known) / len(self.scores) for key, value in known.items()}
        scale = _correction(len({key for row in errors.values() for key in row}))
        return {seed: {key: scale * error for key, error in row.items()} for seed, row in errors.items()}

    @property
    def episode_count(self) -> int:
        """Returns the number of episodes whose luck is counted one by one."""
        is_counted = self.has_values and (self.has_one_set or not self.learns)
        return len({key for row in self.by_episode.values() for key in row}) if is_counted else 0

    @cached_property
    def interval(self) -> Interval:
        """Returns the mean and its 95% interval, within the bounds. One seed of a learner gives none."""
        values = [value for score in self.scores for value in score.values if not math.isnan(value)]
        is_binary = set(values) == {0, 1} or (self.is_success and set(values) <= {0, 1})
        if self.is_by_episodes and is_binary and self.bounds == (0, 1) and len(values) > 1:
            return share_interval(sum(values), len(values))._replace(mean=self.mean)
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
    """A weighted sum of means, with the independent parts of its variance."""

    mean: float
    spreads: Sequence[Spread]
    tasks: int = 1  # of different names, on each of which its seeds were scored

    @property
    def weakest(self) -> Spread:
        """Returns the part with the least evidence: too few episodes for any spread, or else the fewest seeds."""
        return min(self.spreads, key=lambda spread: (spread.size > 1, not spread.of_seeds, spread.size))

    @property
    def count(self) -> int:
        return self.weakest.size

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
            with_more_seeds = replace(self, spreads=spreads)
            if believed > with_more_seeds.margin(level) + with_more_seeds.margin(2 * (1 - _POWER)):
                return count
        return None


class Gap(NamedTuple):
    """A difference of means, tested together with the other differences on its page."""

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


def combine(terms: Sequence[Term]) -> Estimate:
    """Returns the weighted sum of the samples' means, with what the luck of seeds and of episodes adds to it."""
    noise = _ROUNDING * max(abs(weight * mean) for weight, sample in terms for mean in sample.means)
    learned = [set(sample.by_seed) for _, sample in terms if sample.learns]

    def counts_by_seed(sample: Sample) -> bool:
        """A rule that played several of a learner's sets of episodes is paired with it, seed by seed."""
        is_paired = any(len(keys & sample.by_seed.keys()) >= fewest_seeds(LEVEL) for keys in learned)
        return not sample.is_by_episodes or (is_paired and not sample.has_one_set)

    by_seeds = [(weight, sample) for weight, sample in terms if counts_by_seed(sample)]
    by_episodes = [(weight, sample) for weight, sample in terms if sample.has_one_set or not counts_by_seed(sample)]
    spreads = [*_seed_spreads(by_seeds), *_episode_spreads(by_episodes)]
    spreads = [spread._replace(variance=0.0) if math.sqrt(spread.variance) <= noise else spread for spread in spreads]
    total = sum(weight * sample.mean for weight, sample in terms)
    return Estimate(total if abs(total) > noise else 0.0, spreads)


def difference(first: Sample, second: Sample) -> Estimate:
    return combine([(1.0, first), (-1.0, second)])


def judge(estimates: Sequence[Estimate], pending: int = 0) -> list[Gap]:
    """Tests differences together with Holm's (1979) correction, counting `pending` tests that have no scores yet."""
    p_values = [estimate.p_value for estimate in estimates]
    tests = len(estimates) + pending
    undecided = tests
    adjusted = 0.0
    gaps = {}
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        estimate = estimates[index]
        level = LEVEL / undecided
        adjusted = max(adjusted, min(p_values[index] * (tests - rank), 1.0))
        if adjusted <= LEVEL:
            undecided -= 1
        interval = Interval(estimate.mean, None, None)
        if estimate.count > 1 and estimate.count * estimate.tasks >= fewest_seeds(level):
            margin = estimate.margin(level)
            interval = Interval(estimate.mean, estimate.mean - margin, estimate.mean + margin)
        gaps[index] = Gap(interval, p_values[index], adjusted, level)
    return [gaps[index] for index in sorted(gaps)]


def bounds_of(values: Sequence[float], may_be_a_share: bool) -> tuple[float, float]:
    """Returns the bounds that the values suggest: 0 and 1 for a fraction, or one side of 0, or none."""
    low = min(values, default=-math.inf)
    high = max(values, default=math.inf)
    is_enough = len(values) >= _EVIDENCE_OF_A_SIGN
    if (may_be_a_share and low >= 0 and high <= 1) or (is_enough and set(values) == {0, 1}):
        return 0.0, 1.0
    if is_enough and low >= 0:
        return 0.0, math.inf
    if is_enough and high <= 0:
        return -math.inf, 0.0
    return UNBOUNDED


def collapsed(scores: Sequence[float], sign: int, floor: float | None) -> list[float]:
    """Returns the scores of seeds that collapsed: a separate low group that lost over half of the others' gain.

    The gain is measured from `floor`, or from 0 without one. `sign` is 1 if higher scores are better, and -1 otherwise.
    """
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
    """Returns a spread for each group of samples that share seeds. Their errors are added seed by seed."""
    return [
        Spread(_variance([(weight, sample.by_seed) for weight, sample in group]), _fewest(group), of_seeds=True)
        for group in _linked(terms, lambda sample: sample.by_seed.keys())
    ]


def _fewest(terms: Sequence[Term]) -> int:
    return min(len(sample.by_seed) for _, sample in terms)


def _episode_spreads(terms: Sequence[Term]) -> list[Spread]:
    """Returns a spread for each group of samples that share episodes. Their errors are added episode by episode."""
    spreads = [Spread(0.0, 1, False) for _, sample in terms if not (sample.has_values or sample.learns)]
    known = [(weight, sample) for weight, sample in terms if sample.has_values]
    for group in _linked(known, lambda sample: {score.episodes for score in sample.scores}):
        size = min(sample.episode_count for _, sample in group)
        has_one_episode = all(len(score.values) == 1 for _, sample in group for score in sample.scores)
        if size == 1 and has_one_episode and any(sample.learns for _, sample in group):
            continue  # the task is then that one episode
        rows = [(weight, row) for weight, sample in group for row in sample.by_episode.values()]
        spreads.append(Spread(max(_variance(rows) - _noise(group), 0.0), size, of_seeds=False))
    return spreads


def _noise(terms: Sequence[Term]) -> float:
    """Returns the part of the episodes' variance that differs from seed to seed, which the seeds' spread holds too."""
    noise = 0.0
    learned = [(weight, sample) for weight, sample in terms if sample.learns]
    for group in _linked(learned, lambda sample: sample.by_episode.keys()):
        residuals = []
        for weight, sample in group:
            rows = sample.by_episode
            means = {key: total / len(rows) for key, total in _added([(1.0, row) for row in rows.values()]).items()}
            cells = {(seed, key): row.get(key, 0.0) - means[key] for seed, row in rows.items() for key in means}
            residuals.append((weight * _correction(len(rows)), cells))
        noise += _variance(residuals)
    return noise


def _linked(terms: Sequence[Term], keys_of: Callable[[Sample], Iterable[Hashable]]) -> list[list[Term]]:
    """Returns the terms in groups, such that no two groups have a key in common."""
    groups: list[tuple[set[Hashable], list[Term]]] = []
    for term in terms:
        keys = set(keys_of(term[1]))
        joined = [group for group in groups if group[0] & keys]
        groups = [group for group in groups if not group[0] & keys]
        members = [member for _, others in joined for member in others]
        groups.append((keys.union(*(group_keys for group_keys, _ in joined)), [*members, term]))
    return [members for _, members in groups]


def _added(errors: Iterable[tuple[float, Mapping[Any, float]]]) -> dict[Any, float]:
    totals: dict[Any, float] = defaultdict(float)
    for weight, by_key in errors:
        for key, error in by_key.items():
            totals[key] += weight * error
    return totals


def _variance(errors: Iterable[tuple[float, Mapping[Any, float]]]) -> float:
    return sum(total**2 for total in _added(errors).values())


def _unbiased(errors: Mapping[Hashable, float]) -> dict[Hashable, float]:
    return {key: _correction(len(errors)) * error for key, error in errors.items()}


def _correction(count: int) -> float:
    """Returns Bessel's correction of a deviation."""
    return math.sqrt(count / max(count - 1, 1))


def share_interval(successes: float, trials: int) -> Interval:
    """Returns Clopper and Pearson's interval, which does not shrink to a point when every episode succeeds."""
    from scipy import special

    failures = max(trials - successes, 0)
    tail = (1 - CONFIDENCE) / 2
    low = float(special.betaincinv(successes, failures + 1, tail)) if successes else 0.0
    high = float(special.betaincinv(successes + 1, failures, 1 - tail)) if failures else 1.0
    return Interval(successes / trials, low, high)
