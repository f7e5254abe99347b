"""What a run folder holds about a search: its trials, how they rank, and the parameters that they tried."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slm_lab.lib.keys.search_block import entries
from slm_lab.report.records import TrialRecord, read_if_present
from slm_lab.report.subject import Constraint, Subject
from slm_lab.report.words import setting, short_names
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.samples import EVALUATION
from slm_lab.runs.summary import Summary, TrialSummary

_SHUFFLES = 1000


@dataclass(frozen=True)
class Parameter:
    path: str
    name: str  # the end of the path
    log: bool
    choices: list[Any]  # those that were tried; empty for a range of numbers

    def position(self, trial: TrialSummary) -> float:
        """Returns the trial's value, or its place among the choices."""
        value = trial.params[self.path]
        return self.choices.index(value) if self.choices else value

    @property
    def choice_names(self) -> list[str]:
        return [setting(choice) for choice in self.choices]


class Importance(NamedTuple):
    parameter: Parameter
    share: float  # of the variance in rank, less what chance alone would explain
    clear: bool  # beyond chance, allowing for the number of parameters


class SearchRecord:
    def __init__(self, folder: RunFolder, run: Summary) -> None:
        self.folder = folder
        self.run = run
        self.trials = [TrialRecord(folder, trial) for trial in run.trials]
        self.best = None if run.best_trial is None else self.trials[run.best_trial]
        self.candidates = run.verdict.candidates if run.verdict else []
        scored = [trial for trial in run.trials if trial.status in ("finished", "pruned") and trial.score is not None]
        self.ranked = sorted(scored, key=self.standing, reverse=True)  # best first
        # A trial that was lost to the machine says nothing about its values.
        self.failed = [trial for trial in run.trials if trial.status == "failed" and not trial.lost]
        self.judged = [*self.ranked, *self.failed]

    def standing(self, trial: TrialSummary) -> tuple[float, ...]:
        """Returns a sort key. A pruned trial was scored on fewer frames, so it ranks below all that went further."""
        if trial.status == "failed":
            return 0, *self.run.goal.rank(None)
        return trial.stopped_at or math.inf, *self.run.goal.rank(trial.score or 0.0, trial.shortfall)

    def constraints(self, trial: TrialSummary) -> dict[str, Constraint]:
        """Returns each constraint by its metric, with the trial's mean on the episodes that its score is of."""
        means = {} if trial.score is None else trial.figures(self.run.objective or EVALUATION)
        return {constraint.metric: constraint for constraint in self.subject.constraints(means)}

    @cached_property
    def subject(self) -> Subject:
        return Subject(self.run.goal, self.best.subject.agents if self.best else 1, self.run.is_estimated)

    @cached_property
    def constrained(self) -> list[Constraint]:
        """Returns the constraints, without means, on other metrics than the objective's."""
        return [constraint for constraint in self.subject.constraints({}) if constraint.metric != self.subject.metric]

    @property
    def best_name(self) -> str:
        """Returns what the leading trial is called. It is "Best" only if it has never broken a constraint."""
        check = next((candidate for candidate in self.candidates if candidate.trial == self.run.best_trial), None)
        breaks_in_check = check is not None and check.shortfall > 0
        if self.best and self.best.summary.shortfall:
            return "Nearest" if check is None or breaks_in_check else "Chosen on fresh seeds"
        return "Nearest on fresh seeds" if breaks_in_check else "Best"

    @cached_property
    def written(self) -> dict[str, Any]:
        """Returns the spec as it was written, with its `search` block."""
        return dict(next(iter(read_if_present(self.folder.search_spec).values()), {}))

    @cached_property
    def parameters(self) -> list[Parameter]:
        block: Any = next((value for key, value in self.written.items() if key.lower() == "search"), {})
        spaces = dict(key.lower().rpartition("__")[::2] for key, _ in entries(block))
        paths = list(self.run.trials[0].params) if self.run.trials else []
        return [self._parameter(path, name, spaces.get(path.lower(), "")) for path, name in short_names(paths).items()]

    def _parameter(self, path: str, name: str, space: str) -> Parameter:
        tried = list({json.dumps(trial.params[path]): trial.params[path] for trial in self.run.trials}.values())
        is_numeric = all(type(value) in (int, float) for value in tried)
        if is_numeric and not space.startswith(("choice", "grid")):
            return Parameter(path, name, log=space.startswith("log"), choices=[])
        return Parameter(path, name, log=False, choices=sorted(tried, key=None if is_numeric else setting))


def trials_needed(search: SearchRecord) -> int:
    return max(10, 3 * len(search.parameters))


def importances(search: SearchRecord) -> list[Importance]:
    """Returns how much of the ranking each parameter explains alone, most first. Too few or tied trials give none.

    Ranks are used since pruned and finished trials were scored at different frames, and one wild score must not decide.
    Failed trials share the last rank.
    """
    trials = search.judged
    if len(trials) < trials_needed(search) or search.standing(trials[0]) == search.standing(trials[-1]):
        return []
    ranks = pd.Series([search.standing(trial) for trial in trials]).rank().to_numpy(float)
    ranks = (ranks - ranks.mean()) / ranks.std()
    orders = np.vstack([ranks, np.random.default_rng(0).permuted(np.tile(ranks, (_SHUFFLES, 1)), axis=1)])
    rows = []
    for parameter in search.parameters:
        members = _groups(np.array([parameter.position(trial) for trial in trials]), bool(parameter.choices))
        explained = ((orders @ members) ** 2 / members.sum(axis=0)).sum(axis=1) / len(trials)
        chance = (members.shape[1] - 1) / (len(trials) - 1)
        share = max((explained[0] - chance) / (1 - chance), 0) if chance < 1 else 0
        clear = np.mean(explained >= explained[0] - 1e-9) <= 0.05 / len(search.parameters)
        rows.append(Importance(parameter, float(share), bool(clear)))
    return sorted(rows, key=lambda importance: -importance.share)


def _groups(values: np.ndarray, is_choice: bool) -> np.ndarray:
    """Returns membership, [trials, groups]. A range is cut into three to six groups of about equal size."""
    count = int(np.clip(len(values) // 8, 3, 6))
    if not is_choice and len(np.unique(values)) > count:
        values = np.digitize(values, np.quantile(values, np.arange(1, count) / count))
    return (values[:, None] == np.unique(values)).astype(float)
