"""The report of one trial."""

from collections import Counter
from functools import partial
from typing import Any, NamedTuple

from slm_lab.report.figures import COLOURS, colour
from slm_lab.report.metrics import meaningful_metrics
from slm_lab.report.page import Chart
from slm_lab.report.project import data_of, page_part
from slm_lab.report.records import TrialRecord
from slm_lab.report.trial.diagnostics import describe, diagnostic_columns
from slm_lab.report.trial.figures import column_figure, evaluation_figure, metric_figure, training_figure
from slm_lab.report.trial.findings import find_troubles
from slm_lab.report.trial.headline import headline, key_figures
from slm_lab.report.words import counted
from slm_lab.runs.summary import Summary

_ACTIVITIES = {
    "collect": "Collecting experience",
    "update": "Updating the nets",
    "evaluate": "Evaluating",
    "build": "Building kernels",
    "start": "Starting",
}


class Activity(NamedTuple):
    name: str
    seconds: float  # in a session, on average
    share: float


def trial_values(run: Summary, trial: TrialRecord) -> dict[str, Any]:
    return {
        "run": run,
        "folder": trial.folder,
        "project": page_part(run, trial.folder),
        "headline": headline(trial),
        "key_figures": key_figures(trial),
        "activities": _activities(trial),
        "metrics": meaningful_metrics(trial),
        **learning_of(trial),
    }


def learning_of(trial: TrialRecord) -> dict[str, Any]:
    """What learning.html shows: a trial's findings, returns and diagnostics."""
    return {
        "trial": trial,
        "findings": find_troubles(trial),
        "errors": _sessions_by_error(trial),
        "notes": list(dict.fromkeys(note for session in trial.summary.sessions for note in session.notes)),
        "returns": _return_charts(trial),
        "diagnostics": [
            Chart.switched(*describe(column), partial(column_figure, trial, column, small=True))
            for column in diagnostic_columns(trial)
        ],
        "colours": [colour(i, len(trial.sessions)) for i in range(len(trial.sessions))],
        "own_colours": len(trial.sessions) <= len(COLOURS),
    }


def _return_charts(trial: TrialRecord) -> list[Chart]:
    episodes = counted(trial.setting("meta.eval_episodes", 10), "greedy episode")
    where = "separate environments" if trial.setting("meta.eval_env") is None else data_of(trial, "eval")
    charts = [
        Chart.switched(
            "Training",
            "The return of episodes played while learning, exploration included. Neighbouring episodes are averaged.",
            partial(training_figure, trial),
            absent="No training episode has ended. If episodes never end, env.max_t cuts them.",
        ),
        Chart.switched(
            "Evaluation",
            f"The mean return of {episodes} on {where}, without exploration or learning.",
            partial(evaluation_figure, trial),
            absent="No evaluation has ended.",
        ),
        *(
            Chart.switched(
                column.removeprefix("info."),
                f"Its mean in each evaluation, on {data_of(trial, 'eval')}.",
                partial(metric_figure, trial, column),
            )
            for column in dict.fromkeys(one for session in trial.sessions for one in session.eval)
            if column.startswith("info.")
        ),
    ]
    return charts[1:] if trial.summary.offline else charts


def _sessions_by_error(trial: TrialRecord) -> dict[tuple[str, str | None], list[int]]:
    """By message and traceback."""
    sessions: dict[tuple[str, str | None], list[int]] = {}
    for session in trial.summary.sessions:
        if session.error or session.status == "failed":
            sessions.setdefault((session.error or "No error was recorded.", session.traceback), []).append(
                session.index
            )
    return sessions


def _activities(trial: TrialRecord) -> list[Activity]:
    """Where the time went, the largest part first."""
    timed = [session.seconds for session in trial.summary.sessions if session.seconds]
    totals: Counter[str] = Counter()
    for seconds in timed:
        totals.update(seconds)
    spent = +totals  # without the parts that took no time
    return [
        Activity(_ACTIVITIES.get(name, name.capitalize()), seconds / len(timed), seconds / spent.total())
        for name, seconds in spent.most_common()
    ]
