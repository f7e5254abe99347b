"""The seeds of one spec on one environment, and what makes them evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pydash

from slm_lab.lib.objective import RETURN, Objective, column_of, mean_figures
from slm_lab.report.curves import Curve, column_curve, mean_curve, training_curve
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.words import counted

_POINTS = 100


class Seed(NamedTuple):
    """One independent result: a session, or all the sessions that trained one model."""

    sessions: list[SessionRecord]

    def figures(self, tested: bool) -> dict[str, float]:
        """The return and the metrics of the test, or else of the last evaluation."""
        if tested:
            return mean_figures(session.summary.figures("test_return") for session in self.sessions)
        return mean_figures(one.summary.eval_metrics | {RETURN: one.eval_return or 0.0} for one in self.sessions)

    def mean_figures(self) -> dict[str, float]:
        """The same as means over all its evaluations: the area under its learning curve."""
        return mean_figures(
            {name: float(one.eval[column_of(name)].mean()) for name in (RETURN, *one.summary.eval_metrics)}
            for one in self.sessions
        )

    @property
    def frames(self) -> int:
        return sum(session.frames for session in self.sessions)

    def curve(self, evaluated: bool, column: str = "total_reward") -> Curve:
        curves = [
            column_curve(session.eval, column, points=_POINTS) if evaluated else training_curve(session)
            for session in self.sessions
        ]
        x, y = mean_curve(curves)
        return Curve(x * len(self.sessions), y)


@dataclass
class Group:
    """The seeds of one spec on one environment."""

    environment: str
    settings: dict[str, Any]  # all that shapes learning, by dotted path
    trials: list[TrialRecord] = field(default_factory=list)
    seeds: dict[int, Seed] = field(default_factory=dict)
    method: str = ""
    metric: str = RETURN  # that the comparison is of
    whole_curve: bool = False  # whether a seed's figures are means over all its evaluations

    @property
    def algorithm(self) -> str:
        return str(self.settings.get("agent.algorithm.name", "Unknown"))

    @property
    def scores(self) -> list[float]:
        return [figures[self.metric] for figures in self.figures]

    @cached_property
    def tested(self) -> bool:
        return self.trials[0].tested

    @cached_property
    def figures(self) -> list[dict[str, float]]:
        return [seed.mean_figures() if self.whole_curve else seed.figures(self.tested) for seed in self.seeds.values()]

    @cached_property
    def objective(self) -> Objective:
        return Objective.model_validate(self.trials[0].setting("meta.objective") or {})

    @property
    def shortfall(self) -> float:
        return self.objective.shortfall(mean_figures(self.figures))

    @property
    def frames(self) -> int:
        return round(fmean(seed.frames for seed in self.seeds.values()))


def random_return(groups: Sequence[Group], objective: Objective) -> float | None:
    if not objective.usual or groups[0].tested:  # random play has only an evaluation return
        return None
    known = {value for group in groups for trial in group.trials if (value := trial.random_return) is not None}
    return fmean(known) if known else None


def scored_alike(one: TrialRecord, other: TrialRecord) -> bool:
    """Whether a score means the same in both. Wrappers that leave random play's return as it was are taken to."""
    tested = one.tested
    ours, theirs = (
        pydash.merge({}, trial.setting("env"), trial.setting("meta.test_env" if tested else "meta.eval_env"))
        for trial in (one, other)
    )
    keys = ["name", "kwargs", "max_t", *["wrappers"] * (tested or one.random_return != other.random_return)]
    return all(ours.get(key) == theirs.get(key) for key in keys)


def seeds_of(trial: TrialRecord, notes: list[str]) -> dict[int, Seed]:
    name = trial.folder.path.name
    done = [session for session in trial.finished if session.eval_return is not None]
    if trial.tested:
        done = [session for session in done if session.summary.test_return is not None]
    missing = len(trial.sessions) - len(done)
    if not done or (missing and trial.one_model):
        notes.append(f"{name} is left out: it did not finish.")
        return {}
    if missing:
        notes.append(f"{name} has {counted(missing, 'unfinished session')} left out, which may flatter it.")
    if trial.one_model:
        notes.append(f"The sessions of {name} train one model, so they count as one seed.")
        return {done[0].summary.seed: Seed(done)}
    return {session.summary.seed: Seed([session]) for session in done}


def evidence(pairs: Sequence[tuple[Group, Group]], sign: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Two methods' scores on each environment, as `stats.improvement_p_value` takes them, the higher the better.

    One seed may fare alike on two settings of one environment, so those are no separate evidence.
    """
    strata: dict[tuple[Any, ...], list[tuple[Group, Group]]] = {}
    for pair in pairs:
        key = pair[0].trials[0].setting("env.name"), *(frozenset(group.seeds) for group in pair)
        strata.setdefault(key, []).append(pair)

    def columns(groups: Sequence[Group]) -> np.ndarray:
        by_seed = [dict(zip(group.seeds, group.scores, strict=True)) for group in groups]
        return sign * np.array([[scores[seed] for scores in by_seed] for seed in groups[0].seeds])

    ours, theirs = ([columns([pair[side] for pair in stratum]) for stratum in strata.values()] for side in (0, 1))
    return ours, theirs


def could_pass(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], level: float) -> bool:
    """Whether any scores of so many seeds would be beyond chance."""
    dealings = math.prod(math.comb(len(x) + len(y), len(x)) for x, y in zip(ours, theirs, strict=True))
    return 2 / dealings <= level and min(map(len, [*ours, *theirs])) > 1


def unequal_budgets(groups: Sequence[Group]) -> tuple[int, int] | None:
    """The least and the most frames, if they are far apart. A rule and an offline learner have none to count."""
    frames = [one.frames for one in groups if one.algorithm != "Scripted" and not one.trials[0].summary.offline]
    return (min(frames), max(frames)) if frames and max(frames) > 1.05 * min(frames) else None
