"""Methods side by side, with the statistics of Agarwal et al. (2021)."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from slm_lab.lib import stats
from slm_lab.lib.objective import RETURN, Objective, mean_figures
from slm_lab.report.comparison.groups import Group, could_pass, evidence, random_return, scored_alike, unequal_budgets
from slm_lab.report.comparison.methods import read_groups
from slm_lab.report.words import counted, either, number
from slm_lab.runs.folder import RunFolder

ALL = "All (normalised)"
LEVEL = 0.05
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
    too_few: bool  # no result at all could be beyond chance
    clear: bool

    @property
    def verdict(self) -> str:
        return "too few seeds to tell" if self.too_few else "beyond chance" if self.clear else "within chance"


class Comparison:
    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self.groups, self._left_out = read_groups(folders)
        self._arrange(self._common_objective(), LEVEL)

    @classmethod
    def of(cls, groups: list[Group], objective: Objective, level: float = LEVEL) -> Self:
        """Of groups that have their names."""
        comparison = cls.__new__(cls)
        comparison.groups, comparison._left_out = groups, []
        comparison._arrange(objective, level)
        return comparison

    def _arrange(self, objective: Objective, level: float) -> None:
        self.objective, self._level = objective, level
        for group in self.groups:
            group.metric = self.objective.metric
        self.methods = list(dict.fromkeys(group.method for group in self.groups))
        self.environments = list(dict.fromkeys(group.environment for group in self.groups))
        # Only where every method ran can they be pooled fairly.
        self.shared = [name for name in self.environments if len(self.on(name)) == len(self.methods)]
        self.normalised = len(self.shared) > 1

    def __repr__(self) -> str:
        return f"<Comparison: {self.outcome}>"

    def _common_objective(self) -> Objective:
        """The quantity and direction that every run has. Each method answers for its own constraints."""
        first = Objective(metric=self.groups[0].objective.metric, goal=self.groups[0].objective.goal)
        meanings = [group.trials[0].setting(["meta", "metrics", first.metric]) for group in self.groups]
        if all(
            (group.objective.metric, group.objective.goal, meaning) == (first.metric, first.goal, meanings[0])
            and all(first.metric in figures for figures in group.figures)
            for group, meaning in zip(self.groups, meanings, strict=True)
        ):
            return first
        self._left_out.append("The runs do not all have one objective, so they are compared by their return.")
        return Objective()

    @property
    def quantity(self) -> str:
        if self.groups[0].whole_curve:
            return f"{self.objective.metric} over all evaluations"
        tested = {group.tested for group in self.groups}
        when = "test" if tested == {True} else "final evaluation" if tested == {False} else "test or final evaluation"
        return f"{when} {self.objective.metric}"

    def breaks(self, method: str, environment: str | None = None) -> bool:
        """Whether its means break one of its constraints there, or on any shared environment."""
        places = [environment] if environment else self.shared
        return any(group.shortfall for group in self.groups if group.method == method and group.environment in places)

    @cached_property
    def metrics(self) -> dict[tuple[str, str], dict[str, stats.Interval]]:
        """For each method and environment, each metric's mean over seeds, with Student's interval."""
        found = {}
        for group in self.groups:
            names = [name for name in mean_figures(group.figures) if name != RETURN or not self.objective.usual]
            values = {name: [figures[name] for figures in group.figures if name in figures] for name in names}
            found[group.method, group.environment] = {name: stats.mean_interval(values[name]) for name in names}
        return found

    @property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(name for found in self.metrics.values() for name in found))

    def on(self, environment: str) -> list[Group]:
        return [group for group in self.groups if group.environment == environment]

    def scale(self, environment: str) -> tuple[float, float]:
        """The returns that count as 0 and 1: random play, and the best seed. Failing random play, the worst seed."""
        scores = [score for group in self.on(environment) for score in group.scores]
        if self.objective.goal == "min":
            return max(scores), min(scores)
        random = random_return(self.on(environment), self.objective)
        return min(scores) if random is None or random >= max(scores) else random, max(scores)

    @cached_property
    def strata(self) -> dict[str, list[np.ndarray]]:
        """Each method's scores on each shared environment."""
        strata: dict[str, list[np.ndarray]] = {}
        for environment in self.shared:
            low, high = self.scale(environment) if self.normalised else (0, 1)
            for group in self.on(environment):
                strata.setdefault(group.method, []).append((np.array(group.scores) - low) / (high - low or 1))
        return strata

    @cached_property
    def overall(self) -> list[Row]:
        """A row for each method over the shared environments, best first."""
        name = ALL if self.normalised else "".join(self.shared)
        return self._best_first(
            [
                Row(method, name, sum(map(len, tasks)), None, fmean(map(fmean, tasks)), stats.iqm_interval(tasks))
                for method, tasks in self.strata.items()
            ]
        )

    @cached_property
    def rows(self) -> list[Row]:
        rows = list(self.overall) if self.normalised else []
        for name in self.environments:
            rows += self._best_first(
                [
                    Row(
                        one.method,
                        name,
                        len(one.seeds),
                        one.frames,
                        fmean(one.scores),
                        stats.iqm_interval([one.scores]),
                    )
                    for one in self.on(name)
                ]
            )
        return rows

    @cached_property
    def pairs(self) -> list[Pair]:
        names = list(combinations([row.method for row in self.overall], 2))
        return [self._pair(first, second, level=self._level / len(names)) for first, second in names]

    @property
    def table(self) -> pd.DataFrame:
        columns = ["method", "environment", "seeds", "frames", "mean", "iqm", "iqm_low", "iqm_high"]
        table = pd.DataFrame([(*row[:-1], *row.iqm) for row in self.rows], columns=columns, dtype=object)
        for name in self.metric_names:
            found = [self.metrics.get((row.method, row.environment), {}).get(name) for row in self.rows]
            for i, suffix in enumerate(("", "_low", "_high")):
                table[(name if name == RETURN else f"info.{name}") + suffix] = [one and one[i] for one in found]
        return table

    @property
    def outcome(self) -> str:
        if not self.shared:
            return "No environment has a run of every method, so the methods are not ranked."
        leader = self.overall[0]
        where = f"over {len(self.shared)} environments" if self.normalised else f"on {self.shared[0]}"
        score = f"{'a normalised' if self.normalised else 'an'} interquartile mean of {number(leader.iqm.mean)} {where}"
        if self.quantity != "final evaluation return":
            score = score.replace("interquartile mean of", f"interquartile mean {self.quantity} of", 1)
        if broken := [row.method for row in self.overall if self.breaks(row.method)]:
            if broken[0] == leader.method:
                return f"No method keeps its constraints. Of those that break them, {leader.method} leads with {score}."
            if len(broken) == len(self.methods) - 1:
                return f"{leader.method} alone keeps its constraints, in the mean over seeds, with {score}."
        if not self.pairs:
            return f"These runs are all one method: {leader.method} has {score}."
        rivals = {pair: ({pair.better, pair.worse} - {leader.method}).pop() for pair in self._pairs_of(leader.method)}
        rivals = {pair: rival for pair, rival in rivals.items() if rival not in broken}
        level = [pair for pair in rivals if not (pair.clear and pair.better == leader.method)]
        if not level:
            beaten = "every other method" if len(rivals) > 1 else next(iter(rivals.values()))
            beaten += " that keeps its constraints" if broken and len(rivals) > 1 else ""
            return f"{leader.method} is best, with {score}. It beats {beaten} beyond chance."
        cause = "Too few seeds to tell" if all(pair.too_few for pair in level) else "No clear winner"
        others = either([rivals[pair] for pair in level])
        least = stats.fewest_seeds(self._level / len(self.pairs), len({self._name_of(one) for one in self.shared}))
        hint = f" It takes at least {least} seeds of each." if cause.startswith("Too few") else ""
        return f"{cause}: {leader.method} leads with {score}, but cannot be told from {others}.{hint}"

    @cached_property
    def outcomes(self) -> dict[str, str]:
        """The outcome on each of several environments. They share one error rate."""
        rivalled = [name for name in self.environments if len(self.on(name)) > 1 and len(self.environments) > 1]
        return {name: self.of(self.on(name), self.objective, self._level / len(rivalled)).outcome for name in rivalled}

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.normalised:
            notes.append(
                "Across environments, a score is normalised: 0 is random play and 1 the best seed compared. "
                "Where random play was not measured or not beaten, 0 is the worst seed."
            )
        if len(set(map(self._name_of, self.shared))) < len(self.shared):
            notes.append(
                "A seed may fare alike on forms of one environment: verdicts allow for that, intervals do not."
            )
        if (fewest := min(len(group.seeds) for group in self.groups)) == 1:
            notes.append("One seed gives no interval. Raise meta.max_session, or add runs with other seeds.")
        elif fewest < _ENOUGH_SEEDS:
            notes.append(
                f"With as few as {counted(fewest, 'seed')}, bootstrap intervals are narrower than they should be."
            )
        return notes + self.caveats

    @property
    def caveats(self) -> list[str]:
        """The notes that are about these runs in particular."""
        notes = self._objective_notes()
        for name in self.environments:
            first, *others = self.on(name)
            if unlike := [one.method for one in others if not scored_alike(one.trials[0], first.trials[0])]:
                notes.append(f"Warning: on {name}, the wrappers of {either(unlike, 'and')} change what a return means.")
            if self.shared and name not in self.shared:
                notes.append(f"{name} is left out of the ranking: not every method ran on it.")
            if offline := [group.method for group in self.on(name) if group.trials[0].summary.offline]:
                notes.append(f"On {name}, the frames of {either(offline, 'and')} are gradient steps on a dataset.")
            if budgets := unequal_budgets(self.on(name)):
                notes.append("On {} the methods had unequal budgets, of {:,} to {:,} frames.".format(name, *budgets))
        return notes + self._left_out

    def _objective_notes(self) -> list[str]:
        notes = [
            f"On {one.environment}, {one.method} breaks {one.objective.constraints}, so it ranks below the others."
            for one in self.groups
            if one.shortfall
        ]
        held = {group.method: group.objective.constraints or "none" for group in self.groups}
        if len(set(held.values())) > 1:
            each = "; ".join(f"{method}: {constraints}" for method, constraints in held.items())
            notes.append(f"Warning: the methods have different constraints, and each is held only to its own. {each}.")
        for name in self.metric_names:
            meanings = [group.trials[0].setting(["meta", "metrics", name]) for group in self.groups]
            if len({repr(meaning) for meaning in meanings if meaning}) > 1:
                notes.append(f"Warning: the runs define the metric {name} differently.")
        return notes

    def _name_of(self, environment: str) -> str:
        return str(self.on(environment)[0].trials[0].setting("env.name"))

    def _pairs_of(self, method: str) -> list[Pair]:
        return [pair for pair in self.pairs if method in (pair.better, pair.worse)]

    def _pair(self, first: str, second: str, level: float) -> Pair:
        sign = 1 if self.normalised else self.objective.sign
        x, y = ([sign * scores for scores in self.strata[method]] for method in (first, second))
        if stats.improvement_interval(x, y).mean < 0.5 - 1e-9:
            first, second, x, y = second, first, y, x
        chance = stats.improvement_interval(x, y)
        ours, theirs = evidence(self._groups_of(first, second), self.objective.sign)
        too_few = not could_pass(ours, theirs, level)
        return Pair(first, second, chance, too_few, not too_few and stats.improvement_p_value(ours, theirs) <= level)

    def _groups_of(self, first: str, second: str) -> list[tuple[Group, Group]]:
        groups = {(group.method, group.environment): group for group in self.groups}
        return [(groups[first, name], groups[second, name]) for name in self.shared]

    def _best_first(self, rows: list[Row]) -> list[Row]:
        def order(row: Row) -> tuple[bool, float]:
            pooled = row.environment == ALL
            sign = 1 if pooled else self.objective.sign
            return self.breaks(row.method, None if pooled else row.environment), -sign * row.iqm.mean

        return sorted(rows, key=order)
