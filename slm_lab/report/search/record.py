"""What a run folder holds about a search: its trials, how they rank, and the parameters that they tried."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from slm_lab.lib.keys.search_block import entries
from slm_lab.report.records import TrialRecord
from slm_lab.report.words import setting, short_names
from slm_lab.runs.folder import RunFolder, read_json
from slm_lab.runs.summary import Candidate, Summary, TrialSummary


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


@dataclass(frozen=True)
class SearchRecord:
    folder: RunFolder
    run: Summary

    @cached_property
    def trials(self) -> list[TrialRecord]:
        return [TrialRecord(self.folder, trial) for trial in self.run.trials]

    @property
    def best(self) -> TrialRecord | None:
        return None if self.run.best_trial is None else self.trials[self.run.best_trial]

    @property
    def candidates(self) -> list[Candidate]:
        return self.run.verdict.candidates if self.run.verdict else []

    @cached_property
    def ranked(self) -> list[TrialSummary]:
        """Returns the trials that ended with a score, best first."""
        ended = [trial for trial in self.run.trials if trial.status in ("finished", "pruned")]
        return sorted((trial for trial in ended if trial.score is not None), key=self.standing, reverse=True)

    def standing(self, trial: TrialSummary) -> tuple[float, ...]:
        """Returns a sort key. A pruned trial was scored on fewer frames, so it ranks below all that went further."""
        return trial.stopped_at or math.inf, *self.run.goal.rank(trial.score or 0.0, trial.shortfall)

    @cached_property
    def written(self) -> dict[str, Any]:
        """Returns the spec as it was written, with its `search` block."""
        path = self.folder.search_spec
        return dict(next(iter(read_json(path).values()))) if path.exists() else {}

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
