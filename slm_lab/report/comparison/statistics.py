"""Methods side by side: their means, their ranking, and the gaps between them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slm_lab.lib import estimates, stats
from slm_lab.lib.objective import Objective
from slm_lab.report.comparison.contrasts import ALL, Contrast, decide
from slm_lab.report.comparison.groups import SeedGroup, random_score
from slm_lab.report.games.results import Results, results_of
from slm_lab.report.records import metric_heading
from slm_lab.report.subject import Subject
from slm_lab.report.words import or_list


class Row(NamedTuple):
    method: str
    environment: str
    interval: stats.Interval  # of the mean
    scores: list[float]
    group: SeedGroup | None = None  # None over several environments

    @property
    def mean(self) -> float:
        return self.interval.mean


class Standings:
    """The methods' scores, ranked on each environment and over all environments.

    `pooled_on` are the environments to rank over. By default they are those on which every method ran.
    """

    def __init__(
        self, groups: list[SeedGroup], objective: Objective, notes: Sequence[str] = (), pooled_on: Sequence[str] = ()
    ) -> None:
        self.groups = groups
        agents = min(group.trial.subject.agents for group in groups)
        self.subject = Subject(objective, agents, all(group.trial.is_estimated for group in groups))
        self.reading_notes = list(notes)
        self._groups = {(group.method, group.environment): group for group in groups}
        self.methods = list(dict.fromkeys(group.method for group in groups))
        self.environments = list(dict.fromkeys(group.environment for group in groups))
        self.shared = list(pooled_on) or [name for name in self.environments if len(self.on(name)) == len(self.methods)]
        self.normalised = len(self.shared) > 1
        self._scales = {name: self._scale(name) for name in self.environments}

    def on(self, environment: str) -> list[SeedGroup]:
        return [self._groups[method, environment] for method in self.methods if (method, environment) in self._groups]

    @property
    def quantity(self) -> str:
        """Returns what a score is, in words."""
        return self.quantity_of(self.groups)

    def quantity_of(self, groups: Sequence[SeedGroup]) -> str:
        if groups[0].whole_curve:
            return f"{self.subject.name} over all evaluations"
        if self.subject.is_estimated:
            return self.subject.name
        stages = {"test" if group.trial.tested else "final evaluation" for group in groups}
        return f"{or_list(sorted(stages, reverse=True))} {self.subject.name}"

    @property
    def constrained(self) -> list[str]:
        """Returns the metrics on which some method has a constraint."""
        return list(dict.fromkeys(name for group in self.groups for name in group.trial.objective.subject_to))

    @property
    def metric_names(self) -> list[str]:
        """Returns the metrics besides the objective."""
        names = dict.fromkeys(name for group in self.groups for name in group.intervals)
        return [name for name in names if name != self.subject.metric]

    @property
    def listed_metrics(self) -> list[str]:
        """Returns those metrics without a game's results, which have their own table."""
        listed = {name for group in self.groups for name in group.trial.other_metrics(group.intervals)}
        return [name for name in self.metric_names if name in listed]

    @cached_property
    def results(self) -> list[tuple[SeedGroup, Results]]:
        """Returns how each method did against each opponent of a game."""
        groups = [row.group for row in self.rows if row.group]
        return [(group, row) for group in groups for row in results_of(group.trial, group.seeds.values(), group.stage)]

    def scale(self, environment: str) -> tuple[float, float]:
        """Returns the scores that count as 0 and 1: that of a random policy or the worst seed, and that of the best."""
        return self._scales[environment]

    def random_level(self, environment: str) -> float | None:
        groups = self.on(environment)
        return None if groups[0].trial.tested else random_score(groups, self.subject.metric)

    @cached_property
    def strata(self) -> dict[str, list[np.ndarray]]:
        """Returns the scores on each shared environment, of each method that has them all."""
        strata = {}
        for method in self.methods:
            groups = [self._groups.get((method, name)) for name in self.shared]
            if groups and all(groups):
                strata[method] = [self._normalised(group, np.array(group.scores)) for group in groups if group]
        return strata

    @cached_property
    def overall(self) -> list[Row]:
        """Returns a row for each method over the shared environments, best first."""
        if not self.normalised:
            return [row for name in self.shared for row in self.rows_on(name)]
        broken = self.breaking()
        return sorted(map(self._pooled_row, self.strata), key=lambda row: (row.method in broken, -row.mean))

    def rows_on(self, environment: str) -> list[Row]:
        """Returns a row for each method, best first."""
        groups = sorted(self.on(environment), key=lambda g: (g.breaks_constraint, -self.subject.sign * g.sample.mean))
        return [Row(group.method, environment, group.sample.interval, group.scores, group) for group in groups]

    @cached_property
    def rows(self) -> list[Row]:
        pooled = self.overall if self.normalised else []
        return [*pooled, *(row for name in self.environments for row in self.rows_on(name))]

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """Returns every two methods head to head, over all and on each environment. The higher ranked comes first."""
        order = list(dict.fromkeys(row.method for row in self.rows))
        scopes: list[str | None] = [None] if self.normalised else []
        contrasts = []
        for env in [*scopes, *self.environments]:
            present = self.strata if env is None else [group.method for group in self.on(env)]
            for method, other in combinations([name for name in order if name in present], 2):
                contrasts.append(self.contrast(method, other, env))
        decide(contrasts, self.subject.sign, self.scale)
        return contrasts

    def contrast(self, method: str, other: str, env: str | None) -> Contrast:
        names = self.shared if env is None else [env]
        return Contrast(method, other, env, [(self._groups[method, name], self._groups[other, name]) for name in names])

    def breaking(self, environment: str | None = None) -> set[str]:
        """Returns the methods whose means break a constraint on an environment, or else on any shared environment."""
        environments = self.shared if environment is None else [environment]
        return {group.method for group in self.groups if group.environment in environments and group.breaks_constraint}

    @property
    def table(self) -> pd.DataFrame:
        table = []
        for row in self.rows:
            cells: dict[str, Any] = {"method": row.method, "environment": row.environment, "seeds": len(row.scores)}
            cells |= {"frames": row.group and row.group.frames, "mean": row.mean, "iqm": stats.iqm(row.scores)}
            cells |= {"mean_low": row.interval.low, "mean_high": row.interval.high}
            for name in self.metric_names:
                interval = row.group.intervals.get(name) if row.group else None
                columns = [metric_heading(name) + suffix for suffix in ("", "_low", "_high")]
                cells |= dict(zip(columns, interval or [None] * 3, strict=True))
            if self.constrained:
                broken = self.breaking(row.environment if row.group else None)
                cells["keeps_constraints"] = row.method not in broken
            if any(group.trial.is_estimated for group in self.groups):
                cells["estimated"] = not row.group or row.group.trial.is_estimated
            table.append(cells)
        return pd.DataFrame(table, dtype=object)

    def _scale(self, environment: str) -> tuple[float, float]:
        sign = self.subject.sign
        scores = [score for group in self.on(environment) for score in group.scores]
        worst = min(scores, key=lambda score: sign * score)
        best = max(scores, key=lambda score: sign * score)
        random = self.random_level(environment)
        return (worst if random is None or sign * random >= sign * best else random), best

    def _normalised(self, group: SeedGroup, scores: np.ndarray) -> np.ndarray:
        zero, one = self.scale(group.environment) if self.normalised else (0, 1)
        return (scores - zero) / (one - zero or 1)

    def _pooled_row(self, method: str) -> Row:
        terms = []
        for name in self.shared:
            zero, one = self.scale(name)
            terms.append((1 / ((one - zero or 1) * len(self.shared)), self._groups[method, name].sample))
        estimate = estimates.combine(terms)
        mean = fmean(map(fmean, self.strata[method]))
        interval = stats.Interval(mean, None, None)
        if estimate.count > 1:
            margin = estimate.margin(1 - stats.CONFIDENCE)
            interval = stats.Interval(mean, mean - margin, mean + margin)
        return Row(method, ALL, interval, np.concatenate(self.strata[method]).tolist())
