"""The report of one trial."""

import tomllib
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from slm_lab.report.curves import evaluation_curve, training_curve
from slm_lab.report.figures import COLOURS, Chart, colour
from slm_lab.report.metrics import meaningful_metrics
from slm_lab.report.project import describe_env, project_values
from slm_lab.report.records import TrialRecord
from slm_lab.report.trial.figures import column_figure, metric_figure, returns_figure
from slm_lab.report.trial.findings import find_troubles
from slm_lab.report.trial.headline import headline, key_figures
from slm_lab.report.words import counted
from slm_lab.runs.summary import Summary

KNOWN = tomllib.loads(Path(__file__).with_name("diagnostics.toml").read_text(encoding="utf-8"))
# Columns that count or score, which other parts of the report show.
_BOOKKEEPING = ("total_reward", "total_reward_ma", "fps", "frame", "wall_t", "t", "epi", "opt_step")
_ACTIVITIES = {
    "collect": "Collecting experience",
    "update": "Updating the nets",
    "evaluate": "Evaluating",
    "build": "Building kernels",
    "start": "Starting",
}


def trial_values(run: Summary, trial: TrialRecord) -> dict[str, Any]:
    """Returns what trial.html shows."""
    return {
        "project": project_values(run, trial.folder),
        "headline": headline(trial),
        "key_figures": key_figures(trial),
        "activities": _activities(trial),
        "metrics": meaningful_metrics(trial),
        **learning_values(trial),
    }


def learning_values(trial: TrialRecord) -> dict[str, Any]:
    """Returns what learning.html shows: a trial's findings, returns and diagnostics."""
    errors: dict[tuple[str, str | None], list[int]] = {}  # the sessions, by message and traceback
    for session in trial.summary.sessions:
        if session.error or session.status == "failed":
            errors.setdefault((session.error or "No error was recorded.", session.traceback), []).append(session.index)
    return {
        "trial": trial,
        "findings": find_troubles(trial),
        "errors": errors,
        "notes": list(dict.fromkeys(note for session in trial.summary.sessions for note in session.notes)),
        "returns": _return_charts(trial),
        "diagnostics": [_diagnostic_chart(trial, column) for column in _diagnostic_columns(trial)],
        "colours": [colour(i, len(trial.sessions)) for i in range(len(trial.sessions))],
        "distinct_colours": len(trial.sessions) <= len(COLOURS),
    }


def _return_charts(trial: TrialRecord) -> list[Chart]:
    charts = []
    if not trial.summary.offline:
        caption = "The return of episodes played while learning, exploration included. "
        caption += "Neighbouring episodes are averaged."
        absent = "No training episode has ended. If episodes never end, env.max_t cuts them."
        charts.append(
            Chart.switched("Training", caption, partial(returns_figure, trial, training_curve), absent=absent)
        )
    episodes = counted(trial.setting("meta.eval_episodes", 10), "greedy episode")
    env = describe_env(trial, "eval_env")
    where = "separate environments" if trial.setting("meta.eval_env") is None else env
    caption = f"The mean return of {episodes} on {where}, without exploration or learning."
    absent = "No evaluation has ended."
    charts.append(
        Chart.switched("Evaluation", caption, partial(returns_figure, trial, evaluation_curve), absent=absent)
    )
    for column in dict.fromkeys(column for session in trial.sessions for column in session.eval):
        if column.startswith("info."):
            caption = f"Its mean in each evaluation, on {env}."
            charts.append(Chart.switched(column.removeprefix("info."), caption, partial(metric_figure, trial, column)))
    return charts


def _diagnostic_columns(trial: TrialRecord) -> list[str]:
    """Returns the columns that hold a number in some session, with the known ones first."""
    filled: list[str] = []
    for session in trial.sessions:
        filled.extend(session.train.columns[np.isfinite(session.train.astype(float)).any()])
    ordered = dict.fromkeys([*KNOWN, *filled])
    return [column for column in ordered if column in filled and column not in _BOOKKEEPING]


def _diagnostic_chart(trial: TrialRecord, column: str) -> Chart:
    title, reading = KNOWN.get(column, (column, "Recorded by the algorithm, and averaged between rows."))
    if column.startswith("info."):
        reading = "From the environment's info, as a mean over recent training episodes."
    return Chart.switched(title, reading, partial(column_figure, trial, column, small=True))


def _activities(trial: TrialRecord) -> list[dict[str, Any]]:
    """Returns where an average session's time went, the largest part first."""
    timed = [session.seconds for session in trial.summary.sessions if session.seconds]
    totals: Counter[str] = Counter()
    for seconds in timed:
        totals.update(seconds)
    spent = +totals  # without the parts that took no time
    return [
        {"name": _ACTIVITIES.get(key, key.capitalize()), "seconds": total / len(timed), "share": total / spent.total()}
        for key, total in spent.most_common()
    ]
