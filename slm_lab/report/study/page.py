"""The report of a study."""

from pathlib import Path
from typing import Any

from slm_lab.report.comparison.figures import curves_charts, gap_charts, page_looks, profile_charts, score_charts
from slm_lab.report.comparison.groups import unequal_budgets
from slm_lab.report.comparison.wording import collapses, episode_words
from slm_lab.report.outcome import added_seeds
from slm_lab.report.records import read_if_present
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.study.verdicts import judge, study_outcome
from slm_lab.report.words import and_list, counted, or_list, status_word, tally


def study_values(record: StudyRecord) -> dict[str, Any]:
    """Returns what study.html shows."""
    study = record.study
    cells = list(record.cells.values())
    contrasts = judge(record)
    looks = page_looks(list(study.variants))
    comparison = record.comparison
    scores = []
    if comparison:
        scores = score_charts(comparison, looks, record.absent) + profile_charts(comparison, looks)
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
        "comparison": comparison,
        "subject": record.subject,
        "episodes": episode_words(comparison) if comparison else "",
        "looks": looks,
        "curves": curves_charts(record.started_groups(study.envs), record.subject, looks),
        "scores": scores,
        "gaps": gap_charts(comparison, contrasts, looks) if comparison else [],
        "cells": cells,
        "means": {cell: (cell.group or cell.group_of(cell.scored)).sample.interval for cell in cells if cell.scored},
        "failures": failures,
        "spec": read_if_present(record.folder.study_spec),
    }


def study_notes(record: StudyRecord) -> list[str]:
    """Returns what a reader of the verdicts must know."""
    seeds = record.study.seeds
    notes = added_seeds(record.run, seeds)
    if record.comparison:
        notes += collapses(record.comparison)
    refused: dict[str, list[str]] = {}  # the cells, by the reason
    for cell in record.cells.values():
        if cell.refusal:
            refused.setdefault(cell.refusal, []).append(cell.name)
    for reason, names in refused.items():
        notes.append(f"The return of {or_list(names)} cannot be estimated from the logs: {reason}.")
    if record.seeds < seeds:
        notes.append(f"Until all {seeds} seeds have finished, the verdicts use only the first {record.seeds}.")
    if record.study.added:
        notes.append(f"Added after the first results: {and_list(record.study.added)}.")
    unlike = record.scored_otherwise
    if unlike:
        notes.append(
            f"Not comparable, because they were scored on a different task than the baseline: {and_list(unlike)}."
        )
    unequal = list(dict.fromkeys(pair[0].method for pair in record.pairs if unequal_budgets(pair)))
    if unequal:
        notes.append(f"Trained for more or fewer frames than the baseline: {and_list(unequal)}.")
    warnings: dict[str, list[tuple[str, str]]] = {}  # of each kind, the cells and their texts
    for cell in record.cells.values():
        if cell.run:
            for kind, text in cell.run.warnings.items():
                warnings.setdefault(kind, []).append((cell.name, text))
    for (name, text), *others in warnings.values():
        also = f" and {counted(len(others), 'other variant-environment pair')}" if others else ""
        notes.append(f"Warning from {name}{also}: {text}")
    return notes
