"""Choosing each trial's values, with Optuna."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from slm_lab.build.search import Search
from slm_lab.lib.derive import derive
from slm_lab.runs.summary import TrialSummary
from slm_lab.spec.search_space import Dimension

# Given outright, since Optuna's defaults differ between its versions.
_TPE: dict[str, Any] = {"multivariate": True, "constant_liar": True, "group": False, "n_ei_candidates": 24}


class Sampler:
    """Draws each trial's values from that trial's seed, so they depend only on the results so far, even on a resume."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.dimensions = [*search.grid, *search.sampled]
        self.distributions = {dimension.path: _distribution(dimension) for dimension in self.dimensions}
        self.learns = search.learns
        self._asked: dict[int, optuna.Trial] = {}
        with _quietly():
            self.study = optuna.create_study(direction="maximize")

    def ask(self, index: int, known: dict[str, float] | None = None) -> dict[str, float]:
        """Returns the draws of trial `index`. A resumed search passes those that it has made already as `known`."""
        seed = derive(self.search.base.meta.random_seed or 0, "sampler", index) % 2**32
        warm_up = min(max(self.search.trials // 3, 4), 10)
        with _quietly():
            if self.learns and not known:
                self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=warm_up, **_TPE)
            else:
                self.study.sampler = optuna.samplers.RandomSampler(seed)
            self.study.enqueue_trial(known or self._grid_point(index))
            self._asked[index] = self.study.ask(self.distributions)
        return {path: self._asked[index].params[path] for path in self.distributions}

    def values(self, draws: dict[str, float]) -> dict[str, Any]:
        return {dimension.path: dimension.value(draws[dimension.path]) for dimension in self.dimensions}

    def tell(self, trial: TrialSummary) -> None:
        """Reports a result. Trials rank so: finished, stopped early, breaking a constraint, failed."""
        asked = self._asked.pop(trial.index)
        objective = self.search.base.meta.objective
        value = objective.sign * (trial.score or 0.0)
        with _quietly():
            if self.search.version == 1:
                value = -1e200 * (1 + min(trial.shortfall, 1e100)) if trial.shortfall else value
            elif objective.subject_to:
                asked.set_constraint("shortfall", math.inf if trial.score is None else trial.shortfall)
            if trial.status == "pruned" and trial.score is not None:
                asked.report(value, len(trial.rungs))
            if trial.status == "finished" and trial.score is not None:
                self.study.tell(asked, value)
            else:
                self.study.tell(asked, state=TrialState.PRUNED)

    def _grid_point(self, index: int) -> dict[str, int]:
        point = {}
        for dimension in reversed(self.search.grid):
            index, point[dimension.path] = divmod(index, dimension.steps or 1)
        return point


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.steps is None:
        return FloatDistribution(0, 1)
    if dimension.space in ("choice", "grid_search"):
        return CategoricalDistribution(range(dimension.steps))
    return IntDistribution(0, dimension.steps - 1)


@contextmanager
def _quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
