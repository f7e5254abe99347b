"""The seeds of one spec on one environment."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from slm_lab.lib.estimates import Sample
from slm_lab.lib.objective import RETURN
from slm_lab.lib.stats import Interval
from slm_lab.lib.tasks import task_of
from slm_lab.report.comparison.task_code import task_code
from slm_lab.report.games.opponents import identities
from slm_lab.report.logged import refusal_of
from slm_lab.report.records import TrialRecord
from slm_lab.report.seeds import WHOLE_CURVE, Seed, as_seeds, intervals, sample
from slm_lab.report.subject import Constraint
from slm_lab.report.words import counted
from slm_lab.runs.samples import EVALUATION, TEST


@dataclass(eq=False)
class SeedGroup:
    """The seeds of one spec on one environment."""

    method: str
    environment: str
    trials: list[TrialRecord]
    seeds: dict[int, Seed] = field(default_factory=dict)
    metric: str = RETURN  # the one that is compared
    whole_curve: bool = False  # whether a seed's metrics are means over all its evaluations
    settings: dict[str, Any] = field(default_factory=dict)  # all that shapes learning, by dotted path
    study: str = ""  # the name of the study's folder, if this is a cell of one
    game: str = ""  # the name of its environment, whatever the opponents

    @property
    def trial(self) -> TrialRecord:
        return self.trials[0]

    @property
    def stage(self) -> str:
        if self.whole_curve:
            return WHOLE_CURVE
        return TEST if self.trial.tested else EVALUATION

    @cached_property
    def sample(self) -> Sample:
        return sample(self.trial, self.seeds.values(), self.stage, self.metric)

    @property
    def scores(self) -> list[float]:
        return self.sample.means

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        return intervals(self.trial, self.seeds.values(), self.stage)

    @property
    def constraints(self) -> list[Constraint]:
        return self.trial.subject.judged(self.intervals)

    @property
    def breaks_constraint(self) -> bool:
        return not all(constraint.is_kept for constraint in self.constraints)

    @property
    def frames(self) -> int:
        return round(fmean(seed.frames for seed in self.seeds.values()))


def scored_seeds(trial: TrialRecord, notes: list[str]) -> dict[int, Seed]:
    """Returns the seeds that finished with a score, and adds a note about the others."""
    name = trial.folder.path.name
    scored = [session for session in trial.finished if session.eval_return is not None]
    if trial.tested:
        scored = [session for session in scored if session.summary.test_return is not None]
    missing = len(trial.sessions) - len(scored)
    refusal = refusal_of(trial.finished)
    if refusal:
        which = f"has {counted(missing, 'session')} left out, which may bias its score" if scored else "is left out"
        notes.append(f"{name} {which}. There is no estimate: {refusal}.")
        return as_seeds(trial, scored) if scored else {}
    if not scored or (missing and trial.one_model):
        notes.append(f"{name} is left out: it did not finish.")
        return {}
    if missing:
        notes.append(f"{name} has {counted(missing, 'unfinished session')} left out, which may bias its score.")
    if trial.one_model:
        notes.append(f"The sessions of {name} train one model, so they count as one seed.")
    return as_seeds(trial, scored)


def random_score(groups: Sequence[SeedGroup], metric: str) -> float | None:
    """Returns the metric's mean under a random policy, which is measured on the environment of the evaluations."""
    known = {trial.random[metric] for group in groups for trial in group.trials if metric in trial.random}
    return fmean(known) if known else None


def scored_alike(first: SeedGroup, second: SeedGroup) -> bool:
    """Tells whether both were scored on one task."""
    agent_side = first.trial.agent_side | second.trial.agent_side
    tasks = [(task_of(one.trial.scored_env, agent_side), task_code(one.trial, agent_side)) for one in (first, second)]
    return tasks[0] == tasks[1] and identities(first.trial) == identities(second.trial)


def unequal_budgets(groups: Sequence[SeedGroup]) -> tuple[int, int] | None:
    """Returns the least and the most frames of the methods that train online, if the two are far apart."""
    online = [group for group in groups if not group.trial.summary.offline]
    frames = [group.frames for group in online if group.trial.learns]
    return (min(frames), max(frames)) if frames and max(frames) > 1.05 * min(frames) else None
