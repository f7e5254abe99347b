"""The report of a study."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

from slm_lab.lib.stats import Interval, improvement_interval, mean_interval
from slm_lab.report.comparison.figures import curves_charts, improvement_chart, overall_charts, page_looks
from slm_lab.report.comparison.groups import unequal_budgets
from slm_lab.report.project import added_seeds, with_interval
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.study.verdicts import judge, study_outcome
from slm_lab.report.words import MISSING, counted, either, number, signed, status_word
from slm_lab.runs.folder import read_json

_OTHER = "other cell"


def study_values(record: StudyRecord) -> dict[str, Any]:
    study, comparison, verdicts = record.study, record.comparison, judge(record)
    looks = page_looks(list(study.variants))
    overall = overall_charts(comparison, looks) if comparison else []
    whole = [one for one in verdicts if one.effect and (one.env is None or len(study.envs) == 1)]
    if chances := {(one.variant, study.baseline): improvement_interval(*one.test.tasks) for one in whole}:
        overall.append(improvement_chart(chances, looks))
    statuses = Counter(
        session.summary.status for cell in record.cells.values() if cell.trial for session in cell.trial.sessions
    )
    failures: dict[str, dict[str, Path]] = {}
    for cell in record.cells.values():
        if cell.error:
            failures.setdefault(cell.error, {})[f"{cell.variant} on {cell.env}"] = cell.folder.report
    return {
        "run": record.run,
        "folder": record.folder,
        "study": study,
        "headline": study_outcome(record, verdicts),
        "tally": ", ".join(f"{count:,} {status_word(status)}" for status, count in statuses.most_common()),
        "notes": study_notes(record),
        "verdicts": verdicts,
        "effect_words": effect_words,
        "with_interval": with_interval,
        "comparison": comparison,
        "looks": looks,
        "curves": curves_charts(record.begun(study.envs), record.objective, looks),
        "overall": overall,
        "cells": list(record.cells.values()),
        "scores": {
            key: mean_interval(cell.group_of(cell.scored).scores) for key, cell in record.cells.items() if cell.scored
        },
        "failures": failures,
        "spec": read_json(record.folder.study_spec) if record.folder.study_spec.exists() else {},
    }


def effect_words(effect: Interval | None) -> str:
    if effect is None:
        return MISSING
    spread = effect.low is not None and not math.isclose(effect.low, effect.mean, rel_tol=1e-5)
    return signed(effect.mean) + (f" ({number(effect.low)} to {number(effect.high)})" if spread else "")


def study_notes(record: StudyRecord) -> list[str]:
    """What a reader of the verdicts must know."""
    study, notes = record.study, added_seeds(record.run, record.study.seeds)
    if record.seeds < study.seeds:
        notes.append(
            f"Until all {study.seeds} seeds have finished, the verdicts are those of the first {record.seeds}."
        )
    if study.added:
        notes.append(f"Added after a first look: {either(study.added, 'and')}.")
    warned: dict[str, list[str]] = {}
    unequal = {}
    for cell in record.cells.values():
        for kind, text in cell.run.warnings.items() if cell.run else ():
            warned.setdefault(kind, [text]).append(f"{cell.variant} on {cell.env}")
        first = record.cells[study.baseline, cell.env]
        if cell.group and first.group and unequal_budgets([cell.group, first.group]):
            unequal[cell.variant] = True
    if moved := sorted({variant for variant, _ in record.scored_otherwise}):
        notes.append(
            f"Warning: scored on another form of the environment than the baseline: {either(moved, 'and')}. "
            "To train on one form and score on another, set meta.eval_env."
        )
    if unequal:
        notes.append(f"Trained for more or fewer frames than the baseline: {either(list(unequal), 'and')}.")
    for text, name, *others in warned.values():
        notes.append(f"Warning from {name}{f' and {counted(len(others), _OTHER)}' if others else ''}: {text}")
    return notes
