"""A search as a table: a row for each trial."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from slm_lab.lib.objective import Objective
from slm_lab.report.metrics import CurveMetrics
from slm_lab.report.records import TrialRecord

_STANDING = {"finished": 2, "pruned": 1}


def experiment_table(trials: Sequence[TrialRecord], metrics: Sequence[CurveMetrics]) -> pd.DataFrame:
    """Returns each trial's searched values, status and metrics. Finished trials come first, and the best of those."""
    objective = trials[0].folder.read_summary().goal if trials else Objective()
    rows = []
    for trial, trial_metrics in zip(trials, metrics, strict=True):
        summary = trial.summary
        row: dict[str, Any] = {"trial": trial.index}
        for path, value in summary.params.items():
            row[path] = json.dumps(value) if isinstance(value, list | dict) else value
        row |= {"status": summary.status, "score": summary.score}
        if objective.subject_to:
            row["shortfall"] = summary.shortfall
        row["frames"] = sum(session.frames for session in summary.sessions)
        if summary.sessions:
            row |= trial_metrics["scalar"]
        rows.append(row | {"error": summary.error})

    def rank(row: dict[str, Any]) -> tuple[Any, ...]:
        by_objective = () if objective.is_default else objective.rank(row["score"], row.get("shortfall", 0.0))
        return _STANDING.get(row["status"], 0), by_objective, Objective().rank(row.get("strength"))

    return pd.DataFrame(sorted(rows, key=rank, reverse=True), columns=None if rows else ["trial", "status", "score"])


def trial_data(trials: Sequence[TrialRecord], metrics: Sequence[CurveMetrics]) -> dict[int, dict[str, Any]]:
    """Returns SLM Lab's trial_data_dict: each trial's searched values and metrics, under its index."""
    return {
        trial.index: {**trial.summary.params, **trial_metrics["scalar"], "trial_index": trial.index}
        for trial, trial_metrics in zip(trials, metrics, strict=True)
    }
