"""Methods side by side, with the statistics of Agarwal et al. (2021)."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from slm_lab.lib import stats
from slm_lab.lib.objective import RETURN, Objective
from slm_lab.report.comparison.groups import Group, PermutationTest, random_return, unequal_budgets
from slm_lab.report.records import metric_heading, metric_intervals
from slm_lab.report.words import counted, either, number

ALL = "All (normalised)"
LEVEL = 0.05
_CLEAR = "beyond chance"
_TOO_FEW = "too few seeds to tell"  # no result at all could be beyond chance
_ENOUGH_SEEDS = 10  # for a bootstrap interval to be near its stated coverage


class Row(NamedTuple):
    method: str
    environment: str
    seeds: int
    frames: int | None
    mean: float
    iqm: stats.Interval


class Pair(NamedTuple):
    """Two methods, with the likelier winner first."""

    better: str
    worse: str
    chance: stats.Interval
    verdict: str


class Comparison:
    def __init__(self, groups: list[Group], objective: Objective, notes: Sequence[str] = (), level: float = LEVEL):
        self.groups = groups
        self.objective = objective
        self._reading_notes = notes
        self._level = level
        self.methods = list(dict.fromkeys(group.method for group in groups))
        self.environments = list(dict.fromkeys(group.environment for group in groups))
        # Only where every method ran can they be pooled fairly.
        self.shared = [name for name in self.environments if len(self.on(name)) == len(self.methods)]
        self.normalised = len(self.shared) > 1
        self._distinct_envs = len({self.on(name)[0].trial.setting("env.name") for name in self.shared})

    def __repr__(self) -> str:
        return f"<Comparison: {self.outcome}>"

    def on(self, environment: str) -> list[Group]:
        return [group for group in self.groups if group.environment == environment]

    @property
    def quantity(self) -> str:
        """Returns what a score is, in words."""
        if self.groups[0].whole_curve:
            return f"{self.objective.metric} over all evaluations"
        stages = {"test" if group.trial.tested else "final evaluation" for group in self.groups}
        return f"{either(sorted(stages, reverse=True))} {self.objective.metric}"

    @cached_property
    def metrics(self) -> dict[tuple[str, str], dict[str, stats.Interval]]:
        """Returns each metric's mean over seeds, with Student's interval, by method and environment."""
        metrics = {(group.method, group.environment): metric_intervals(group.seed_metrics) for group in self.groups}
        if self.objective.is_default:
            for intervals in metrics.values():
                intervals.pop(RETURN, None)
        return metrics

    @property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(name for intervals in self.metrics.values() for name in intervals))

    def scale(self, environment: str) -> tuple[float, float]:
        """Returns the scores that count as 0 and 1: that of random play or the worst seed, and that of the best."""
        scores = [score for group in self.on(environment) for score in group.scores]
        if self.objective.goal == "min":
            return max(scores), min(scores)
        random = random_return(self.on(environment), self.objective)
        if random is None or random >= max(scores):
            return min(scores), max(scores)
        return random, max(scores)

    @cached_property
    def strata(self) -> dict[str, list[np.ndarray]]:
        """Returns each method's scores on each shared environment."""
        strata: dict[str, list[np.ndarray]] = {}
        for environment in self.shared:
            low, high = self.scale(environment) if self.normalised else (0, 1)
            for group in self.on(environment):
                strata.setdefault(group.method, []).append((np.array(group.scores) - low) / (high - low or 1))
        return strata

    @cached_property
    def overall(self) -> list[Row]:
        """Returns a row for each method over the shared environments, best first."""
        name = ALL if self.normalised else "".join(self.shared)
        rows = [
            Row(method, name, sum(map(len, tasks)), None, fmean(map(fmean, tasks)), stats.iqm_interval(tasks))
            for method, tasks in self.strata.items()
        ]
        return self._best_first(rows, self.shared)

    @cached_property
    def rows(self) -> list[Row]:
        rows = list(self.overall) if self.normalised else []
        for name in self.environments:
            rows += self._best_first(map(_row, self.on(name)), [name])
        return rows

    @cached_property
    def pairs(self) -> list[Pair]:
        """Returns every two methods head to head. The leader's pairs come first, in the order of `overall`."""
        names = list(combinations([row.method for row in self.overall], 2))
        return [self._pair(first, second, level=self._level / len(names)) for first, second in names]

    @property
    def table(self) -> pd.DataFrame:
        columns = ["method", "environment", "seeds", "frames", "mean", "iqm", "iqm_low", "iqm_high"]
        table = pd.DataFrame([(*row[:-1], *row.iqm) for row in self.rows], columns=columns, dtype=object)
        for name in self.metric_names:
            intervals = [self.metrics.get((row.method, row.environment), {}).get(name) for row in self.rows]
            for i, suffix in enumerate(("", "_low", "_high")):
                table[metric_heading(name) + suffix] = [interval[i] if interval else None for interval in intervals]
        return table

    @property
    def outcome(self) -> str:
        if not self.shared:
            return "No environment has a run of every method, so the methods are not ranked."
        leader, *others = [row.method for row in self.overall]
        score = self._leading_score()
        broken = self._breaking(self.shared)
        if leader in broken:
            return f"No method keeps its constraints. Of those that break them, {leader} leads with {score}."
        if not others:
            return f"These runs are all one method: {leader} has {score}."
        rivals = {rival: pair for rival, pair in zip(others, self.pairs, strict=False) if rival not in broken}
        if not rivals:
            return f"{leader} alone keeps its constraints, in the mean over seeds, with {score}."
        tied = [rival for rival, pair in rivals.items() if not (pair.verdict == _CLEAR and pair.better == leader)]
        if not tied:
            everyone = "every other method that keeps its constraints" if broken else "every other method"
            beaten = everyone if len(rivals) > 1 else next(iter(rivals))
            return f"{leader} is best, with {score}. It beats {beaten} beyond chance."
        lead = f"{leader} leads with {score}, but cannot be told from {either(tied)}."
        if not all(rivals[rival].verdict == _TOO_FEW for rival in tied):
            return f"No clear winner: {lead}"
        least = stats.fewest_seeds(self._level / len(self.pairs), self._distinct_envs)
        return f"Too few seeds to tell: {lead} It takes at least {least} seeds of each."

    @cached_property
    def outcomes(self) -> dict[str, str]:
        """Returns the outcome on each of several environments. They share one error rate."""
        contested = [name for name in self.environments if len(self.on(name)) > 1 and len(self.environments) > 1]
        level = self._level / max(len(contested), 1)
        return {name: Comparison(self.on(name), self.objective, level=level).outcome for name in contested}

    @property
    def notes(self) -> list[str]:
        return [*self._method_notes(), *self.caveats]

    @property
    def caveats(self) -> list[str]:
        """Returns the notes that are about these runs in particular."""
        return [*self._objective_notes(), *self._environment_notes(), *self._reading_notes]

    def _method_notes(self) -> Iterator[str]:
        if self.normalised:
            yield (
                "Across environments, a score is normalised: 0 is random play and 1 the best seed compared. "
                "Where random play was not measured or not beaten, 0 is the worst seed."
            )
        if self._distinct_envs < len(self.shared):
            yield "A seed may fare alike on forms of one environment: verdicts allow for that, intervals do not."
        fewest = min(len(group.seeds) for group in self.groups)
        if fewest == 1:
            yield "One seed gives no interval. Raise meta.max_session, or add runs with other seeds."
        elif fewest < _ENOUGH_SEEDS:
            yield f"With as few as {counted(fewest, 'seed')}, bootstrap intervals are narrower than they should be."

    def _objective_notes(self) -> Iterator[str]:
        for group in self.groups:
            if group.breaks_constraint:
                broken = group.trial.objective.constraints
                yield f"On {group.environment}, {group.method} breaks {broken}, so it ranks below the others."
        constraints = {group.method: group.trial.objective.constraints or "none" for group in self.groups}
        if len(set(constraints.values())) > 1:
            listed = "; ".join(f"{method}: {words}" for method, words in constraints.items())
            yield f"Warning: the methods have different constraints, and each is held only to its own. {listed}."
        for name in self.metric_names:
            definitions = [group.trial.setting(["meta", "metrics", name]) for group in self.groups]
            if len({repr(definition) for definition in definitions if definition}) > 1:
                yield f"Warning: the runs define the metric {name} differently."

    def _environment_notes(self) -> Iterator[str]:
        for name in self.environments:
            groups = self.on(name)
            offline = [group.method for group in groups if group.trial.summary.offline]
            budgets = unequal_budgets(groups)
            if self.shared and name not in self.shared:
                yield f"{name} is left out of the ranking: not every method ran on it."
            if offline:
                yield f"On {name}, the frames of {either(offline, 'and')} are gradient steps on a dataset."
            if budgets:
                yield f"On {name} the methods had unequal budgets, of {budgets[0]:,} to {budgets[1]:,} frames."

    def _leading_score(self) -> str:
        is_final_return = not any(group.whole_curve or group.trial.tested for group in self.groups)
        quantity = "" if is_final_return and self.objective.metric == RETURN else f" {self.quantity}"
        score = f"interquartile mean{quantity} of {number(self.overall[0].iqm.mean)}"
        if self.normalised:
            return f"a normalised {score} over {len(self.shared)} environments"
        return f"an {score} on {self.shared[0]}"

    def _breaking(self, environments: Sequence[str]) -> set[str]:
        """Returns the methods whose means break a constraint on any of the environments."""
        return {group.method for group in self.groups if group.environment in environments and group.breaks_constraint}

    def _best_first(self, rows: Iterable[Row], environments: Sequence[str]) -> list[Row]:
        broken = self._breaking(environments)
        sign = 1 if len(environments) > 1 else self.objective.sign  # a higher normalised score is always better
        return sorted(rows, key=lambda row: (row.method in broken, -sign * row.iqm.mean))

    def _pair(self, first: str, second: str, level: float) -> Pair:
        sign = 1 if self.normalised else self.objective.sign
        scores = {method: [sign * task for task in self.strata[method]] for method in (first, second)}
        chance = stats.improvement_interval(scores[first], scores[second])
        if chance.mean < 0.5 - 1e-9:
            first, second = second, first
            chance = stats.improvement_interval(scores[first], scores[second])
        groups = {(group.method, group.environment): group for group in self.groups}
        pairs = [(groups[first, name], groups[second, name]) for name in self.shared]
        test = PermutationTest.between(pairs, self.objective.sign)
        if not test.could_pass(level):
            return Pair(first, second, chance, _TOO_FEW)
        is_clear = stats.improvement_p_value(test.x, test.y) <= level
        return Pair(first, second, chance, _CLEAR if is_clear else "within chance")


def _row(group: Group) -> Row:
    iqm = stats.iqm_interval([group.scores])
    return Row(group.method, group.environment, len(group.seeds), group.frames, fmean(group.scores), iqm)
