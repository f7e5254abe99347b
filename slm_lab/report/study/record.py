"""What a study's folder holds: a run for each variant on each environment."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from slm_lab.lib.errors import InputError
from slm_lab.lib.objective import RETURN, Objective
from slm_lab.report.comparison.groups import Group, Seed, scored_alike, seeds_of
from slm_lab.report.comparison.statistics import Comparison
from slm_lab.report.records import TrialRecord
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Cell, StudySummary, Summary

_COLUMNS = ("variant", "env", "seed", "score", "session", "status", "frames", "folder")


class CellRecord:
    """`group` is there only if every one of the study's seeds has a score: the rest alone would flatter it."""

    def __init__(self, folder: RunFolder, cell: Cell, study: StudySummary, metric: str) -> None:
        seeds, self._whole_curve = study.seeds, study.score == "mean"
        self.folder, self.variant, self.env, self._metric = folder, cell.variant, cell.env, metric
        self.run: Summary | None = None
        self.trial: TrialRecord | None = None
        self.scored: dict[int, Seed] = {}
        self.group: Group | None = None
        try:
            self.run = folder.read_standing()
            self.trial = trial = TrialRecord(folder, self.run.trials[0])
            self.scored = {key: one for key, one in seeds_of(trial, []).items() if metric in one.figures(trial.tested)}
        except (InputError, IndexError) as error:
            self.trial, self.status = None, "waiting" if cell.status == "waiting" else "missing"
            self.error: str | None = str(error) if self.status == "missing" else None
            return
        self.status = (
            trial.summary.standing
            if self.run.status != "finished" and trial.summary.status != "finished"
            else self.run.status
        )
        self.error = trial.summary.error
        self.group = self.whole(seeds)
        if self.status == "finished" and len(trial.sessions) < seeds:
            self.status = "waiting"
        elif self.status == "finished" and not self.group:
            self.status, self.error = "failed", f"Not every seed has a {metric}."

    def whole(self, seeds: int) -> Group | None:
        """Of its first so many seeds, if each has a score."""
        first = {key: seed for key, seed in self.scored.items() if seed.sessions[0].index < seeds}
        return self.group_of(first) if len(first) == (1 if self.trial and self.trial.one_model else seeds) else None

    def group_of(self, seeds: dict[int, Seed]) -> Group:
        trials = [self.trial] if self.trial else []
        settings = {"agent.algorithm.name": self.trial and self.trial.setting("agent.algorithm.name")}
        return Group(self.env, settings, trials, seeds, self.variant, self._metric, self._whole_curve)

    @property
    def seeds(self) -> dict[int, Seed]:
        """Whether they have finished or not."""
        sessions = self.trial.sessions if self.trial else []
        if self.trial and self.trial.one_model:
            return {sessions[0].summary.seed: Seed(sessions)}
        return {session.summary.seed: Seed([session]) for session in sessions}

    def rows(self) -> list[dict[str, Any]]:
        own = {"variant": self.variant, "env": self.env, "status": self.status, "folder": self.folder.path.name}
        figures = dict(zip(self.scored, self.group_of(self.scored).figures, strict=True)) if self.scored else {}
        rows = []
        for key, seed in self.seeds.items():
            first, known = seed.sessions[0].summary, figures.get(key, {})
            row = {"seed": key, "score": known.get(self._metric), "session": first.index, "frames": seed.frames}
            row |= {name if name == RETURN else f"info.{name}": value for name, value in known.items()}
            rows.append(
                own | row | {"status": self.status if first.status == "finished" and not known else first.status}
            )
        return rows or [own]


@dataclass(frozen=True)
class StudyRecord:
    folder: RunFolder
    run: Summary
    study: StudySummary

    @property
    def objective(self) -> Objective:
        return self.run.goal

    @cached_property
    def seeds(self) -> int:
        """That verdicts rest on: while more are being added, as many as it had before."""
        for count in reversed([*self.run.earlier_seeds, self.study.seeds]):
            if self.run.status in ("finished", "failed") or all(cell.whole(count) for cell in self._cells.values()):
                return count
        return self.study.seeds

    @cached_property
    def cells(self) -> dict[tuple[str, str], CellRecord]:
        """By variant and environment, in the order of the spec."""
        for cell in self._cells.values() if self.seeds < self.study.seeds else ():
            cell.group = cell.whole(self.seeds)
        return self._cells

    @cached_property
    def _cells(self) -> dict[tuple[str, str], CellRecord]:
        listed = {(cell.variant, cell.env): cell for cell in self.study.cells}
        ordered = [listed[variant, env] for env in self.study.envs for variant in self.study.variants]
        return {
            (cell.variant, cell.env): CellRecord(self.folder.cell(cell.folder), cell, self.study, self.objective.metric)
            for cell in ordered
        }

    @cached_property
    def comparison(self) -> Comparison | None:
        """Of the cells that are whole."""
        groups = [cell.group for cell in self.cells.values() if cell.group]
        return Comparison.of(groups, self.objective) if groups else None

    @cached_property
    def scored_otherwise(self) -> set[tuple[str, str]]:
        """The cells whose scores are from another form of the environment than the baseline's."""
        pairs = {key: (cell.group, self.cells[self.study.baseline, cell.env].group) for key, cell in self.cells.items()}
        return {
            key
            for key, (one, base) in pairs.items()
            if one and base and not scored_alike(one.trials[0], base.trials[0])
        }

    def begun(self, envs: Collection[str]) -> list[Group]:
        """For curves, with every seed as far as it has got."""
        cells = [cell for cell in self.cells.values() if cell.env in envs and cell.trial and cell.status != "waiting"]
        return [cell.group_of(cell.seeds) for cell in cells]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each seed of each cell. One that did not finish has no score."""
        rows = [row for cell in self.cells.values() for row in cell.rows()]
        columns = list(dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)]))
        return pd.DataFrame([[row.get(name) for name in columns] for row in rows], columns=columns, dtype=object)
