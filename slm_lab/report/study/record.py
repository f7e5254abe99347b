"""What a study's folder holds: a run for each variant on each environment."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import pandas as pd

from slm_lab.lib.errors import InputError
from slm_lab.report.comparison.comparison import Comparison
from slm_lab.report.comparison.groups import SeedGroup, scored_alike, scored_seeds
from slm_lab.report.logged import refusal_of
from slm_lab.report.records import TrialRecord, metric_heading
from slm_lab.report.seeds import Seed, as_seeds
from slm_lab.report.subject import Subject
from slm_lab.report.words import status_word
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.samples import EVALUATION, TEST
from slm_lab.runs.summary import Cell, StudySummary, Summary

NO_ESTIMATE = "no estimate"
_COLUMNS = ("variant", "env", "seed", "score", "session", "status", "frames", "folder")


class CellRecord:
    """One variant on one environment. It has a `group` only if every seed has a score: a subset could be biased."""

    def __init__(self, folder: RunFolder, cell: Cell, study: StudySummary, metric: str) -> None:
        self.folder = folder
        self.variant = cell.variant
        self.env = cell.env
        self.name = f"{cell.variant} on {cell.env}"
        self._metric = metric
        self._whole_curve = study.score == "mean"
        self.run: Summary | None = None
        self.trial: TrialRecord | None = None
        self.seeds: dict[int, Seed] = {}  # whether they have finished or not
        self.scored: dict[int, Seed] = {}
        self.group: SeedGroup | None = None  # set by the study, which knows how many seeds count
        self.refusal: str | None = None  # why the logs support no estimate for one of its seeds
        try:
            self.run = folder.read_standing()
            trial = TrialRecord(folder, self.run.trials[0])
            seeds = scored_seeds(trial, notes=[])
            stage = TEST if trial.tested else EVALUATION
            self.scored = {key: seed for key, seed in seeds.items() if metric in seed.metrics(stage)}
        except (InputError, IndexError) as error:
            self.status = "waiting" if cell.status == "waiting" else "missing"
            self.error = None if cell.status == "waiting" else str(error)
            return
        self.trial = trial
        self.seeds = as_seeds(trial, trial.sessions)
        self.error = trial.summary.error
        has_ended = "finished" in (self.run.status, trial.summary.status)
        self.status = self.run.status if has_ended else trial.summary.standing
        if self.status == "finished" and len(trial.sessions) < study.seeds:
            self.status = "waiting"
        elif self.status == "finished" and not self.complete_group(study.seeds):
            self.refusal = refusal_of(trial.finished)
            self.status = NO_ESTIMATE if self.refusal else "failed"
            self.error = None if self.refusal else f"Not every seed has a {metric}."

    def complete_group(self, count: int) -> SeedGroup | None:
        """Returns the group of the first `count` seeds, if each has a score."""
        seeds = {key: seed for key, seed in self.scored.items() if seed.sessions[0].index < count}
        expected = 1 if self.trial and self.trial.one_model else count
        return self.group_of(seeds) if len(seeds) == expected else None

    def group_of(self, seeds: dict[int, Seed]) -> SeedGroup:
        return SeedGroup(
            self.variant, self.env, [self.trial] if self.trial else [], seeds, self._metric, self._whole_curve
        )

    def rows(self) -> list[dict[str, Any]]:
        shared = {"variant": self.variant, "env": self.env, "status": self.status, "folder": self.folder.path.name}
        marks = {"estimated": True} if self.trial and self.trial.is_estimated else {}
        rows = []
        for key, seed in self.seeds.items():
            session = seed.sessions[0].summary
            metrics = self.scored[key].metrics(self.group_of({}).stage) if key in self.scored else {}
            row = {"seed": key, "score": metrics.get(self._metric), "session": session.index, "frames": seed.frames}
            status = self.status if session.status == "finished" and not metrics else session.status
            columns = {metric_heading(name): value for name, value in metrics.items()}
            rows.append(shared | row | columns | {"status": status} | marks)
        return rows or [shared]


class StudyRecord:
    """A study's cells, and the comparison of those that are complete. A cell is one variant on one environment."""

    def __init__(self, folder: RunFolder, run: Summary) -> None:
        if not run.study:
            raise InputError(f"{folder.path} is not a study")
        self.folder = folder
        self.run = run
        study = run.study
        self.study = study
        listed = {(cell.variant, cell.env): cell for cell in study.cells}
        ordered = [listed[variant, env] for env in study.envs for variant in study.variants]
        cells = [CellRecord(folder.cell(cell.folder), cell, study, run.goal.metric) for cell in ordered]
        self.cells = {(cell.variant, cell.env): cell for cell in cells}
        self.seeds = self._complete_seeds()
        for cell in cells:
            cell.group = cell.complete_group(self.seeds)
        groups = [cell.group for cell in cells if cell.group]
        self.comparison = Comparison(groups, run.goal, pooled_on=list(study.envs)) if groups else None
        is_estimated = any(cell.refusal for cell in cells)
        self.subject = self.comparison.subject if self.comparison else Subject(run.goal, is_estimated=is_estimated)
        # Each cell's group with the baseline's on the same environment, where both are complete.
        pairs = [(group, self.cells[study.baseline, group.environment].group) for group in groups]
        self.pairs = [(group, baseline) for group, baseline in pairs if baseline]

    def _complete_seeds(self) -> int:
        """Returns the number of seeds that verdicts rest on. While more are being added, it is the earlier number."""
        if self.run.status in ("finished", "failed"):
            return self.study.seeds
        counts = [self.study.seeds, *reversed(self.run.earlier_seeds)]
        return max(counts, key=lambda count: sum(bool(cell.complete_group(count)) for cell in self.cells.values()))

    @property
    def absent(self) -> dict[tuple[str, str | None], str]:
        """Returns the status of each cell that has no score, and of its variant over all the environments."""
        absent: dict[tuple[str, str | None], str] = {}
        for cell in self.cells.values():
            if not cell.group:
                absent[cell.variant, cell.env] = status_word(cell.status)
                absent[cell.variant, None] = f"{status_word(cell.status)} on {cell.env}"
        return absent

    @cached_property
    def scored_otherwise(self) -> list[str]:
        """Returns the variants that are somewhere scored on another task than the baseline."""
        return sorted({group.method for group, baseline in self.pairs if not scored_alike(group, baseline)})

    def started_groups(self, envs: Collection[str]) -> list[SeedGroup]:
        """Returns groups for drawing curves, with every seed as far as it has got."""
        cells = [cell for cell in self.cells.values() if cell.env in envs and cell.trial and cell.status != "waiting"]
        return [cell.group_of(cell.seeds) for cell in cells]

    @property
    def table(self) -> pd.DataFrame:
        """Returns a row for each seed of each cell. A seed that did not finish has no score."""
        rows = [row for cell in self.cells.values() for row in cell.rows()]
        columns = list(dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)]))
        return pd.DataFrame([[row.get(name) for name in columns] for row in rows], columns=columns, dtype=object)
