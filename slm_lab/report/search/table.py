"""A search as a table: a row for each trial."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from slm_lab.lib.objective import Objective
from slm_lab.report.metrics import Metrics
from slm_lab.report.records import TrialRecord


def experiment_table(trials: Sequence[TrialRecord], metrics: Sequence[Metrics]) -> pd.DataFrame:
    """The trial, its searched values, how it ended, and its metrics. Finished trials come first, strongest first."""
    goal = trials[0].folder.read_summary().goal if trials else Objective()
    rows = [
        {
            "trial": trial.index,
            **{path: _cell(value) for path, value in trial.summary.params.items()},
            "status": trial.summary.status,
            "score": trial.summary.score,
            **({"shortfall": trial.summary.shortfall} if goal.subject_to else {}),
            "frames": sum(session.frames for session in trial.summary.sessions),
            **(measured["scalar"] if trial.summary.sessions else {}),
            "error": trial.summary.error,
        }
        for trial, measured in zip(trials, metrics, strict=True)
    ]
    order = {"finished": 0, "pruned": 1}
    rows.sort(key=lambda row: (order.get(row["status"], 2), row.get("strength") is None, -(row.get("strength") or 0)))
    if not goal.usual:
        ranks = {row["trial"]: goal.rank(row["score"], row.get("shortfall", 0.0)) for row in rows}
        rows.sort(key=lambda row: (-order.get(row["status"], 2), ranks[row["trial"]]), reverse=True)
    return pd.DataFrame(rows, columns=None if rows else ["trial", "status", "score"])


def trial_data(trials: Sequence[TrialRecord], metrics: Sequence[Metrics]) -> dict[int, dict[str, Any]]:
    """SLM Lab's trial_data_dict: each trial's searched values and metrics, under its index."""
    return {
        trial.index: {**trial.summary.params, **measured["scalar"], "trial_index": trial.index}
        for trial, measured in zip(trials, metrics, strict=True)
    }


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value
