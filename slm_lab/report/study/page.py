"""The report of a study."""

import math
from pathlib import Path
from typing import Any

from slm_lab.lib.stats import Interval, improvement_interval, mean_interval
from slm_lab.report.comparison.figures import curves_charts, improvement_chart, overall_charts, page_looks
from slm_lab.report.comparison.groups import unequal_budgets
from slm_lab.report.project import added_seeds
from slm_lab.report.records import read_if_present
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.study.verdicts import judge, overall_contrasts, study_outcome
from slm_lab.report.words import MISSING, counted, either, number, status_word, tally


def study_values(record: StudyRecord) -> dict[str, Any]:
    """Returns what study.html shows."""
    study = record.study
    cells = list(record.cells.values())
    contrasts = judge(record)
    looks = page_looks(list(study.variants))
    overall = overall_charts(record.comparison, looks) if record.comparison else []
    chances = {
        (variant, study.baseline): improvement_interval(*contrast.test.tasks)
        for variant, contrast in overall_contrasts(record, contrasts).items()
        if contrast.effect
    }
    if chances:
        overall.append(improvement_chart(chances, looks))
    failures: dict[str, dict[str, Path]] = {}
    for cell in cells:
        if cell.error:
            failures.setdefault(cell.error, {})[cell.name] = cell.folder.report
    sessions = [session.summary for cell in cells if cell.trial for session in cell.trial.sessions]
    return {
        "study": study,
        "headline": study_outcome(record, contrasts),
        "tally": tally(status_word(session.status) for session in sessions),
        "notes": study_notes(record),
        "contrasts": contrasts,
        "effect_words": effect_words,
        "comparison": record.comparison,
        "looks": looks,
        "curves": curves_charts(record.started_groups(study.envs), record.run.goal, looks),
        "overall": overall,
        "cells": cells,
        "scores": {cell: mean_interval(cell.group_of(cell.scored).scores) for cell in cells if cell.scored},
        "failures": failures,
        "spec": read_if_present(record.folder.study_spec),
    }


def effect_words(effect: Interval | None) -> str:
    if effect is None:
        return MISSING
    mean = f"+{number(effect.mean)}" if effect.mean > 0 else number(effect.mean)
    if effect.low is None or math.isclose(effect.low, effect.mean, rel_tol=1e-5):
        return mean
    return f"{mean} ({number(effect.low)} to {number(effect.high)})"


def study_notes(record: StudyRecord) -> list[str]:
    """Returns what a reader of the verdicts must know."""
    seeds = record.study.seeds
    notes = added_seeds(record.run, seeds)
    if record.seeds < seeds:
        notes.append(f"Until all {seeds} seeds have finished, the verdicts are those of the first {record.seeds}.")
    if record.study.added:
        notes.append(f"Added after a first look: {either(record.study.added, 'and')}.")
    unlike = record.scored_otherwise
    if unlike:
        notes.append(f"Scored on another task than the baseline, so not to be compared: {either(unlike, 'and')}.")
    unequal = list(dict.fromkeys(pair[0].method for pair in record.pairs if unequal_budgets(pair)))
    if unequal:
        notes.append(f"Trained for more or fewer frames than the baseline: {either(unequal, 'and')}.")
    warnings: dict[str, list[tuple[str, str]]] = {}  # of each kind, the cells and their texts
    for cell in record.cells.values():
        if cell.run:
            for kind, text in cell.run.warnings.items():
                warnings.setdefault(kind, []).append((cell.name, text))
    for (name, text), *others in warnings.values():
        also = f" and {counted(len(others), 'other cell')}" if others else ""
        notes.append(f"Warning from {name}{also}: {text}")
    return notes
