"""The seeds of one spec on one environment, and the test of whether two methods' seeds differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np
import pydash

from slm_lab.lib.objective import RETURN, Objective, column_of, mean_metrics
from slm_lab.lib.tasks import task_of
from slm_lab.report.comparison.task_code import task_code
from slm_lab.report.curves import Curve, column_curve, mean_curve, training_curve
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.words import counted


class Seed(NamedTuple):
    """One independent result: a session, or all the sessions that trained one model."""

    sessions: list[SessionRecord]

    def final_metrics(self, tested: bool) -> dict[str, float]:
        """Returns the metrics of the test, or else of the last evaluation."""
        if tested:
            return mean_metrics(session.summary.figures("test_return") for session in self.sessions)
        return mean_metrics(s.summary.eval_metrics | {RETURN: s.eval_return or 0.0} for s in self.sessions)

    def whole_curve_metrics(self) -> dict[str, float]:
        """Returns each metric's mean over all evaluations, which is the area under its learning curve."""
        return mean_metrics(
            {name: float(session.eval[column_of(name)].mean()) for name in (RETURN, *session.summary.eval_metrics)}
            for session in self.sessions
        )

    @property
    def frames(self) -> int:
        return sum(session.frames for session in self.sessions)

    def curve(self, evaluated: bool, metric: str) -> Curve:
        x, y = mean_curve(
            column_curve(session.eval, column_of(metric), points=100) if evaluated else training_curve(session)
            for session in self.sessions
        )
        return Curve(x * len(self.sessions), y)


@dataclass
class Group:
    """The seeds of one spec on one environment."""

    method: str
    environment: str
    trials: list[TrialRecord]
    seeds: dict[int, Seed] = field(default_factory=dict)
    metric: str = RETURN  # the one that is compared
    whole_curve: bool = False  # whether a seed's metrics are means over all its evaluations
    settings: dict[str, Any] = field(default_factory=dict)  # all that shapes learning, by dotted path
    study: str = ""  # the name of the study's folder, if this is a cell of one

    @property
    def trial(self) -> TrialRecord:
        return self.trials[0]

    @property
    def scores(self) -> list[float]:
        return [metrics[self.metric] for metrics in self.seed_metrics]

    @cached_property
    def seed_metrics(self) -> list[dict[str, float]]:
        if self.whole_curve:
            return [seed.whole_curve_metrics() for seed in self.seeds.values()]
        return [seed.final_metrics(self.trial.tested) for seed in self.seeds.values()]

    @property
    def breaks_constraint(self) -> bool:
        return self.trial.objective.shortfall(mean_metrics(self.seed_metrics)) > 0

    @property
    def frames(self) -> int:
        return round(fmean(seed.frames for seed in self.seeds.values()))


@dataclass
class PermutationTest:
    """Two methods' scores, as `stats.improvement_p_value` takes them. Higher is better."""

    x: Sequence[np.ndarray] = ()
    y: Sequence[np.ndarray] = ()
    p_value: float = 1.0
    adjusted: float = 1.0  # by Holm's correction

    @classmethod
    def between(cls, pairs: Sequence[tuple[Group, Group]], sign: int) -> Self:
        """Takes a pair for each environment. A seed may fare alike on variants of one, so those share a stratum."""

        def stratum_of(pair: tuple[Group, Group]) -> tuple[Any, ...]:
            return pair[0].trial.setting("env.name"), frozenset(pair[0].seeds), frozenset(pair[1].seeds)

        def scores(groups: Sequence[Group]) -> np.ndarray:
            by_seed = [dict(zip(group.seeds, group.scores, strict=True)) for group in groups]
            return sign * np.array([[column[seed] for column in by_seed] for seed in groups[0].seeds])

        strata = pydash.group_by(pairs, stratum_of).values()
        x = [scores([first for first, _ in stratum]) for stratum in strata]
        y = [scores([second for _, second in stratum]) for stratum in strata]
        return cls(x, y)

    @property
    def seeds(self) -> int:
        return min(map(len, [*self.x, *self.y]), default=0)

    @property
    def tasks(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Returns each method's scores on each environment."""
        x = [task for stratum in self.x for task in stratum.T]
        y = [task for stratum in self.y for task in stratum.T]
        return x, y

    def could_pass(self, level: float) -> bool:
        """Tells whether any scores of so many seeds would be beyond chance."""
        splits = math.prod(math.comb(len(x) + len(y), len(x)) for x, y in zip(self.x, self.y, strict=True))
        return 2 / splits <= level and self.seeds > 1


def as_seeds(trial: TrialRecord, sessions: list[SessionRecord]) -> dict[int, Seed]:
    if trial.one_model and sessions:
        return {sessions[0].summary.seed: Seed(sessions)}
    return {session.summary.seed: Seed([session]) for session in sessions}


def scored_seeds(trial: TrialRecord, notes: list[str]) -> dict[int, Seed]:
    """Returns the seeds that finished with a score, and adds a note about the others."""
    name = trial.folder.path.name
    scored = [session for session in trial.finished if session.eval_return is not None]
    if trial.tested:
        scored = [session for session in scored if session.summary.test_return is not None]
    missing = len(trial.sessions) - len(scored)
    if not scored or (missing and trial.one_model):
        notes.append(f"{name} is left out: it did not finish.")
        return {}
    if missing:
        notes.append(f"{name} has {counted(missing, 'unfinished session')} left out, which may flatter it.")
    if trial.one_model:
        notes.append(f"The sessions of {name} train one model, so they count as one seed.")
    return as_seeds(trial, scored)


def random_return(groups: Sequence[Group], objective: Objective) -> float | None:
    if not objective.is_default or groups[0].trial.tested:  # random play has only an evaluation return
        return None
    returns = {trial.random_return for group in groups for trial in group.trials}
    known = [value for value in returns if value is not None]
    return fmean(known) if known else None


def scored_alike(first: Group, second: Group) -> bool:
    """Tells whether both were scored on one task."""
    agent_side = first.trial.agent_side | second.trial.agent_side
    tasks = [(task_of(one.trial.scored_env, agent_side), task_code(one.trial, agent_side)) for one in (first, second)]
    return tasks[0] == tasks[1]


def unequal_budgets(groups: Sequence[Group]) -> tuple[int, int] | None:
    """Returns the least and the most frames, if they are far apart. Rules and offline learners are not counted."""
    online = [group for group in groups if not group.trial.summary.offline]
    frames = [group.frames for group in online if group.trial.algorithm != "Scripted"]
    return (min(frames), max(frames)) if frames and max(frames) > 1.05 * min(frames) else None
