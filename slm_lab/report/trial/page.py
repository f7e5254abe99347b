"""The report of one trial."""

import tomllib
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from slm_lab.lib.objective import RETURN
from slm_lab.report.curves import Axis, Curve, column_curve, evaluation_curve, training_curve
from slm_lab.report.figures import COLOURS, Chart, colour
from slm_lab.report.games.section import game_section
from slm_lab.report.metrics import meaningful_metrics
from slm_lab.report.outcome import Outcome, describe_env
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.trial.actions import action_charts
from slm_lab.report.trial.episodes import episodes_section
from slm_lab.report.trial.figures import column_figure, metric_figure
from slm_lab.report.trial.findings import find_troubles
from slm_lab.report.trial.tables import key_figures, measurements, session_rows
from slm_lab.report.words import counted
from slm_lab.runs.summary import Summary

KNOWN = tomllib.loads(Path(__file__).with_name("diagnostics.toml").read_text(encoding="utf-8"))
# Columns that count or score, which other parts of the report show.
_BOOKKEEPING = ("total_reward", "total_reward_ma", "fps", "frame", "wall_t", "t", "epi", "opt_step")
_OF_CONSTRAINTS = ("multiplier.", "recent.")
_IN_A_GAME = {
    "entropy": (
        "How random the policy is. In a game, entropy stays high on purpose, so that opponents cannot exploit the "
        "policy."
    ),
    "explained_variance": "1 is a critic that predicts exactly. It stays low where chance or hidden cards decide much.",
    "value": "The return that the critic expects against the training opponents. In self-play it need not rise.",
}
_ACTIVITIES = {
    "collect": "Collecting experience",
    "update": "Updating the networks",
    "evaluate": "Evaluating",
    "build": "Compiling",
    "start": "Starting",
}


def trial_values(run: Summary, trial: TrialRecord) -> dict[str, Any]:
    """Returns what trial.html shows."""
    outcome = Outcome(run, trial)
    return {
        **outcome_values(outcome),
        "key_figures": key_figures(outcome),
        "activities": _activities(trial),
        "metrics": meaningful_metrics(trial) if trial.learns and trial.has_training_returns else {},
        **learning_values(trial),
    }


def outcome_values(outcome: Outcome) -> dict[str, Any]:
    """Returns what the macro `outcome`, games.html, stages.html and sessions.html show."""
    rows = measurements(outcome)
    names = dict.fromkeys([*outcome.trial.objective.names, *(name for row in rows for name in row.metrics)])
    return {
        "outcome": outcome,
        "game": game_section(outcome),
        "stages": rows,
        "metric_names": list(names),
        "session_rows": session_rows(outcome),
    }


def learning_values(trial: TrialRecord) -> dict[str, Any]:
    """Returns what learning.html shows: a trial's findings, returns and diagnostics."""
    errors: dict[tuple[str, str | None], list[int]] = {}  # the sessions, by message and traceback
    for session in trial.summary.sessions:
        if session.error or session.status == "failed":
            errors.setdefault((session.error or "No error was recorded.", session.traceback), []).append(session.index)
    return {
        "trial": trial,
        "episodes": episodes_section(trial),
        "logged_actions": action_charts(trial),
        "findings": find_troubles(trial),
        "errors": errors,
        "notes": list(dict.fromkeys(note for session in trial.summary.sessions for note in session.notes)),
        "curves": _curve_charts(trial) if trial.learns else [],
        "diagnostics": [_diagnostic_chart(trial, column) for column in _diagnostic_columns(trial) if trial.learns],
        "colours": [colour(i, len(trial.sessions)) for i in range(len(trial.sessions))],
        "distinct_colours": len(trial.sessions) <= len(COLOURS),
    }


def _curve_charts(trial: TrialRecord) -> list[Chart]:
    """Returns the objective's curves in training and in evaluation, and then those of the other metrics."""
    subject = trial.subject
    if trial.is_estimated:
        caption = (
            "Fitted Q evaluation on the held-out episodes. A checkpoint whose return cannot be estimated is not drawn."
        )
        draw = partial(metric_figure, trial, evaluation_curve, RETURN)
        return [Chart.switched("Estimates", caption, draw, absent="No checkpoint has an estimate.")]
    charts = []
    if trial.has_training_returns:
        whom = f" against {trial.setting('agent.opponent')}" if trial.setting("agent.opponent") else ""
        caption = f"The {subject.name} of training episodes{whom}, which include exploration. "
        caption += "Neighbouring episodes are averaged."
        absent = "No training episode has ended. If episodes never end, set a time limit with env.max_t."
        draw = partial(metric_figure, trial, training_curve, subject.metric)
        charts.append(Chart.switched("Training", caption, draw, absent=absent))
    kind_of_episode = "sampled episode" if trial.samples else "greedy episode"
    episodes = counted(trial.eval_episodes, kind_of_episode)
    how = "without exploration or learning"
    if trial.samples:
        how = "with each action drawn from the policy, and no learning"
    env = describe_env(trial, "eval_env")
    where = "separate environments" if trial.setting("meta.eval_env") is None else env
    caption = f"The mean {subject.name} of {episodes} on {where}, {how}."
    if trial.opponents:
        caption = f"The mean {subject.name} of {counted(trial.eval_episodes, 'game')}, "
        caption += "shared evenly among the opponents and the seats."
    if trial.plays_itself:
        caption += " Training uses self-play, so training returns show no progress and are not drawn."
    draw = partial(metric_figure, trial, evaluation_curve, subject.metric)
    charts.append(Chart.switched("Evaluation", caption, draw, absent="No evaluation has ended."))
    columns = [column for session in trial.sessions for column in session.eval if column.startswith("info.")]
    measured = trial.other_metrics(name.removeprefix("info.") for name in columns)
    for metric in dict.fromkeys([*trial.objective.names, RETURN, *measured]):
        if metric != subject.metric:
            draw = partial(metric_figure, trial, evaluation_curve, metric)
            charts.append(Chart.switched(subject.name_of(metric), f"The mean in each evaluation, on {env}.", draw))
        if any(f"multiplier.{metric}" in session.train for session in trial.sessions):
            charts += _multiplier_charts(trial, metric)
    return charts


def _multiplier_charts(trial: TrialRecord, metric: str) -> list[Chart]:
    """Returns what steered training toward a limit: the metric in training, and its multiplier."""
    caption = (
        "The mean over recent training episodes, which include exploration. The multiplier steers it to the limit."
    )
    recent = Chart.switched(f"{metric} in training", caption, partial(metric_figure, trial, _recent_curve, metric))
    caption = (
        "The weight of the constraint, relative to the reward's weight of 1. "
        "It rises while the limit is broken, up to 100."
    )
    draw = partial(column_figure, trial, f"multiplier.{metric}")
    return [recent, Chart.switched(f"Multiplier of {metric}", caption, draw)]


def _recent_curve(session: SessionRecord, axis: Axis, metric: str) -> Curve:
    return column_curve(session.even_train, f"recent.{metric}", axis)


def _diagnostic_columns(trial: TrialRecord) -> list[str]:
    """Returns the columns that hold a number in some session, with the known ones first."""
    filled: list[str] = []
    for session in trial.sessions:
        filled.extend(session.train.columns[np.isfinite(session.train.astype(float)).any()])
    ordered = [column for column in dict.fromkeys([*KNOWN, *filled]) if not column.startswith(_OF_CONSTRAINTS)]
    return [column for column in ordered if column in filled and column not in _BOOKKEEPING]


def _diagnostic_chart(trial: TrialRecord, column: str) -> Chart:
    title, reading = KNOWN.get(column, (column, "Recorded by the algorithm, and averaged between rows."))
    if trial.opponents:
        reading = _IN_A_GAME.get(column, reading)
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
    names = _ACTIVITIES
    if trial.summary.offline:
        names = names | {"collect": "Reading the dataset"}
    if not trial.learns:
        names = names | {"collect": "Running episodes", "update": "Logging"}
    return [
        {"name": names.get(key, key.capitalize()), "seconds": total / len(timed), "share": total / spent.total()}
        for key, total in spent.most_common()
    ]
