"""SLM Lab's measures of a learning curve: strength, efficiency, stability and consistency.

Each has `scalar` values for the whole curve and `local` ones for each row. What the rows cannot define is None.
"""

import json
import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from slm_lab.lib.objective import Objective
from slm_lab.report.records import TrialRecord
from slm_lab.report.rows import full_rows
from slm_lab.report.writing import csv_text
from slm_lab.runs.files import write_json, write_text
from slm_lab.runs.folder import RunFolder

_STANDING = {"finished": 2, "pruned": 1}


class CurveMetrics(TypedDict):
    scalar: dict[str, float | None]
    local: dict[str, Any]


def session_metrics(table: pd.DataFrame, baseline: float | None) -> CurveMetrics:
    """Returns the metrics of a training or evaluation table, without its early rows and those that lack a return."""
    rows = full_rows(table[np.isfinite(table.total_reward)])
    strengths = rows.total_reward.to_numpy(float) - (baseline or 0.0)
    drops = np.minimum(np.diff(strengths), 0)
    with np.errstate(all="ignore"):
        by_frame = _efficiencies(strengths, rows.frame.to_numpy(float))
        by_step = _efficiencies(strengths, rows.opt_step.to_numpy(float))
        stability = 1 - abs(drops.sum() / strengths[:-1].sum())
        stabilities = 1 - abs(drops / strengths[:-1])
    scalar = {
        "total_reward_ma": _last(rows.total_reward_ma.to_numpy(float)),
        "final_return_ma": _last(rows.total_reward_ma.to_numpy(float)),  # version 4's name for it
        "strength": strengths.mean() if len(rows) else math.nan,
        "max_strength": max(strengths, default=math.nan),
        "final_strength": _last(strengths),
        "sample_efficiency": _last(by_frame),
        "training_efficiency": _last(by_step),
        "stability": stability,
    }
    local = {
        "mean_returns": _numbers(rows.total_reward),
        "strengths": _numbers(strengths),
        "sample_efficiencies": _numbers(by_frame),
        "training_efficiencies": _numbers(by_step),
        "stabilities": _numbers(stabilities),
        "frames": rows.frame.tolist(),
        "opt_steps": rows.opt_step.tolist(),
    }
    return CurveMetrics(scalar={name: _number(value) for name, value in scalar.items()}, local=local)


def trial_metrics(trial: TrialRecord) -> CurveMetrics:
    """Returns the mean of the sessions' training metrics, their consistency, and their final evaluation return."""
    tables = [full_rows(session.train) for session in trial.scored]
    sessions = [session_metrics(table, trial.random_return) for table in tables]
    scalar = pd.DataFrame([session["scalar"] for session in sessions], dtype=float).mean().to_dict()
    local: dict[str, Any] = {}
    for session in sessions:
        for name, values in session["local"].items():
            local.setdefault(name, []).append(values)
    scalar["consistency"], consistencies = _consistency([] if trial.one_model else tables, trial.random_return)
    scalar["eval_return"] = fmean(trial.seed_returns or [math.nan])
    local |= {"consistencies": _numbers(consistencies), "sessions": [session.index for session in trial.scored]}
    return CurveMetrics(scalar={name: _number(value) for name, value in scalar.items()}, local=local)


def meaningful_metrics(trial: TrialRecord) -> dict[str, float]:
    """Returns the trial's scalar metrics, without those that say nothing about this run."""
    metrics = {name: value for name, value in trial_metrics(trial)["scalar"].items() if value is not None}
    tables = [full_rows(session.train) for session in trial.scored]
    gains = [table.total_reward.dropna() - (trial.random_return or 0.0) for table in tables]
    # All but strength are ratios to the gain over a random policy, and need nearly all of that gain to be positive.
    if not all(gain.sum() > 0.9 * gain.abs().sum() for gain in gains):
        return {name: value for name, value in metrics.items() if name == "strength"}
    shares = ("stability", "consistency")
    return {name: value for name, value in metrics.items() if name not in shares or 0 <= value <= 1}


def write_metrics(trial: TrialRecord) -> CurveMetrics:
    """Writes the files of a trial and of its sessions, and returns the trial's metrics."""
    folder = trial.folder
    for session in trial.sessions:
        for mode, table in ("train", session.train), ("eval", session.eval):
            metrics = session_metrics(table, trial.random_return)
            for name, contents in (mode, metrics), (f"scalar_{mode}", metrics["scalar"]):
                write_json(folder.info(f"session_metrics_{name}.json", trial.index, session.index), contents)
    metrics = trial_metrics(trial)
    write_json(folder.info("trial_metrics.json", trial.index), metrics)
    write_json(folder.path / f"{folder.prefix(trial.index)}_trial_metrics_scalar.json", metrics["scalar"])
    return metrics


def write_search_metrics(folder: RunFolder, trials: Sequence[TrialRecord]) -> None:
    """Writes the files of each trial, the table of them all, and SLM Lab's trial_data_dict."""
    metrics = [write_metrics(trial) for trial in trials]
    write_text(folder.experiment_table, csv_text(experiment_table(trials, metrics)))
    by_trial = {
        trial.index: {**trial.summary.params, **curve_metrics["scalar"], "trial_index": trial.index}
        for trial, curve_metrics in zip(trials, metrics, strict=True)
    }
    write_json(folder.info("trial_data_dict.json"), by_trial)


def experiment_table(trials: Sequence[TrialRecord], metrics: Sequence[CurveMetrics]) -> pd.DataFrame:
    """Returns each trial's searched values, status and metrics. Finished trials come first, and the best of those."""
    objective = trials[0].folder.read_summary().goal if trials else Objective()
    rows = []
    for trial, curve_metrics in zip(trials, metrics, strict=True):
        summary = trial.summary
        row: dict[str, Any] = {"trial": trial.index}
        for path, value in summary.params.items():
            row[path] = json.dumps(value) if isinstance(value, list | dict) else value
        row |= {"status": summary.status, "score": summary.score}
        if summary.estimated:
            row["estimated"] = True
        if objective.subject_to:
            row["shortfall"] = summary.shortfall
        row["frames"] = sum(session.frames for session in summary.sessions)
        if summary.sessions:
            row |= curve_metrics["scalar"]
        rows.append(row | {"error": summary.error})

    def rank(row: dict[str, Any]) -> tuple[Any, ...]:
        by_objective = () if objective.is_default else objective.rank(row["score"], row.get("shortfall", 0.0))
        return _STANDING.get(row["status"], 0), by_objective, Objective().rank(row.get("strength"))

    return pd.DataFrame(sorted(rows, key=rank, reverse=True), columns=None if rows else ["trial", "status", "score"])


def _efficiencies(strengths: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Returns the mean of 1 / time so far, weighted by strength. A row at time 0 adds nothing."""
    return np.cumsum(np.where(times > 0, strengths / times, 0)) / np.cumsum(strengths)


def _consistency(tables: list[pd.DataFrame], baseline: float | None) -> tuple[float, Iterable[float]]:
    """Returns the overall consistency and that of each row, over the rows in which every session has a return."""
    if len(tables) < 2:
        return math.nan, []
    strengths = pd.concat([table.total_reward for table in tables], axis=1).dropna().to_numpy(float) - (baseline or 0.0)
    with np.errstate(all="ignore"):
        spreads = strengths.std(axis=1, ddof=1)
        means = strengths.mean(axis=1)
        return 1 - 2 * spreads.sum() / means.sum(), 1 - 2 * spreads / means


def _last(values: np.ndarray) -> float:
    return values[-1] if len(values) else math.nan


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _numbers(values: Iterable[float]) -> list[float | None]:
    return [_number(value) for value in values]
