"""The report of a search."""

from pathlib import Path
from typing import Any

from slm_lab.lib.keys.differences import by_path
from slm_lab.report.figures import Chart
from slm_lab.report.project import project_values
from slm_lab.report.records import TrialRecord, read_if_present
from slm_lab.report.search import figures
from slm_lab.report.search.importance import trials_needed
from slm_lab.report.search.record import SearchRecord
from slm_lab.report.search.words import search_outcome
from slm_lab.report.trial.headline import KeyFigure, headline
from slm_lab.report.trial.page import learning_values
from slm_lab.report.words import MISSING, counted, duration, name_of, number, tally

_OBJECTIVES = {
    "late_eval_return": "the mean evaluation {metric} over the last quarter of its frames",
    "eval_return": "its last evaluation {metric}",
    "best_eval_return": "its best evaluation {metric}",
    "train_return": "the mean {metric} of its last 100 training episodes",
    "total_reward_ma": "the moving average of its training {metric}",
}
_NO_SCORE = "No trial has a score."


def search_values(search: SearchRecord) -> dict[str, Any]:
    """Returns what search.html shows."""
    run = search.run
    scored = {trial.index for trial in search.ranked}
    unsearched = by_path(read_if_present(search.folder.spec()))
    return {
        "project": project_values(run, search.folder),
        "environment": unsearched.get("env.name"),
        "unsearched": {parameter.path: _value_in(unsearched, parameter.path) for parameter in search.parameters},
        "headline": search_outcome(run),
        "key_figures": _scores(search) + _costs(search),
        "objective": _OBJECTIVES.get(run.objective or "", "its objective").format(metric=run.goal.metric),
        "parameters": search.parameters,
        "rows": [*search.ranked, *(trial for trial in run.trials if trial.index not in scored)],
        "check_of": {check.checks: check.index for check in run.checks},
        "failures": _failures(search),
        "charts": _charts(search),
        "by_parameter": [
            Chart.single(parameter.name, parameter.path, figures.parameter_figure(search, parameter), absent=_NO_SCORE)
            for parameter in search.parameters
        ],
        "spec": {run.name: search.written},
        **(learning_values(search.best) if search.best else {"trial": None}),
    }


def searched_trial_values(search: SearchRecord, trial: TrialRecord) -> dict[str, Any]:
    """Returns what searched.html shows of a trial, or of a check on fresh seeds."""
    checked = trial.summary.checks
    return {
        "title": f"Trial {trial.index}" if trial.index < len(search.trials) else f"The check of {name_of(checked)}",
        "headline": headline(trial) if trial.sessions else "It did not start.",
        "params": trial.summary.params if checked is None else search.run.trials[checked].params,
        **learning_values(trial),
    }


def _value_in(spec: dict[str, Any], path: str) -> Any:
    if spec.get(f"{path}.name") == "no_decay":  # a schedule that was written as a number is saved as a block
        return spec.get(f"{path}.end_val") or spec.get(f"{path}.start_val")
    return spec.get(path, MISSING)


def _charts(search: SearchRecord) -> dict[str, Chart]:
    scored = len(search.ranked)
    needed = trials_needed(search)
    most = figures.MOST_LINES
    sample = f" Of so many trials, at most {most} are drawn." if len(search.trials) > most else ""
    too_few = f"Too few trials to tell: this needs {needed} with a score, and the search has {scored}."
    return {
        "check": Chart.single(
            "Scores on fresh seeds",
            "A dot is a seed, the line their mean, and the bar Student's 95% interval for it.",
            figures.check_figure(search),
            rows=len(search.candidates),
        ),
        "progress": Chart.single(
            "Progress",
            "Each trial's score, in the order tried. A pruned trial has the score at which it was stopped.",
            figures.progress_figure(search),
            absent=_NO_SCORE,
        ),
        "curves": Chart.single(
            "Learning curves",
            f"A line is the mean of a trial's sessions. A row of the table picks its line.{sample}",
            figures.trial_curves_figure(search),
            absent="No trial has recorded a return.",
        ),
        "parallel": Chart.single(
            "Parallel coordinates",
            f"A line joins a trial's values to its score. Look for where the high scorers bunch.{sample}",
            figures.parallel_figure(search),
            absent=_NO_SCORE,
            columns=len(search.parameters) + 1,
        ),
        "importance": Chart.single(
            "Importance",
            "How much of the trials' ranking each parameter explains alone. A grey bar could be chance. "
            "This misses interactions, and parameters that the sampler moved together share the credit.",
            figures.importance_figure(search),
            absent=too_few if scored < needed else "Every trial has the same score.",
            rows=max(len(search.parameters), 6),
        ),
    }


def _scores(search: SearchRecord) -> list[KeyFigure]:
    if search.run.verdict:
        leader = search.candidates[0]
        base = next((candidate.mean for candidate in search.candidates if candidate.trial is None), None)
        note = f"{name_of(leader.trial)}, on {counted(len(leader.scores), 'fresh seed')}"
        return [
            KeyFigure("Winner" if search.run.verdict.clear else "Leader", number(leader.mean), note),
            KeyFigure("Unsearched spec", number(base), "did not finish" if base is None else "on the same seeds"),
        ]
    best = search.best
    note = f"trial {best.index}, which is partly luck" if best else "no trial has finished"
    return [
        KeyFigure("Best score", number(best.summary.score if best else None), note),
        KeyFigure("On fresh seeds", MISSING, "not checked yet" if search.run.status == "running" else "not checked"),
    ]


def _costs(search: SearchRecord) -> list[KeyFigure]:
    trials = search.run.trials
    sessions = [session for trial in (*trials, *search.run.checks) for session in trial.sessions]
    seconds = sum(sum(session.seconds.values()) for session in sessions)
    frames = counted(sum(session.frames for session in sessions), "frame")
    return [
        KeyFigure("Trials", f"{len(trials):,}", tally(trial.status for trial in trials) or "none has begun"),
        KeyFigure("Time in all sessions", duration(seconds) if seconds else MISSING, f"for {frames}"),
    ]


def _failures(search: SearchRecord) -> dict[str, dict[str, Path]]:
    """Returns the name and page of each trial that failed, by its error."""
    named = [(f"trial {trial.index}", trial) for trial in search.run.trials]
    named += [(f"the check of {name_of(check.checks)}", check) for check in search.run.checks]
    failures: dict[str, dict[str, Path]] = {}
    for name, trial in named:
        if trial.status == "failed":
            pages = failures.setdefault(trial.error or "No error was recorded.", {})
            pages[name if pages else name.capitalize()] = search.folder.trial_report(trial.index)
    return failures
