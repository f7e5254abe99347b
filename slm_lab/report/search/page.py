"""The report of a search."""

from pathlib import Path
from typing import Any

from slm_lab.lib.keys.differences import by_path
from slm_lab.report.comparison.figures import SEEDS_CAPTION
from slm_lab.report.outcome import Outcome, run_outcome
from slm_lab.report.records import TrialRecord, read_if_present
from slm_lab.report.search.figures import MOST_LINES, named_figures
from slm_lab.report.search.record import SearchRecord, trials_needed
from slm_lab.report.search.words import lead_of, metric_name, search_outcome
from slm_lab.report.trial.page import learning_values, outcome_values
from slm_lab.report.trial.tables import KeyFigure, objective_figures
from slm_lab.report.words import MISSING, counted, duration, number, tally, trial_name, upper_first

_OBJECTIVES = {
    "late_eval_return": "the mean evaluation {metric} over the last quarter of its frames",
    "eval_return": "its last evaluation {metric}",
    "best_eval_return": "its best evaluation {metric}",
    "train_return": "the mean {metric} of its last 100 training episodes",
    "total_reward_ma": "the moving average of its training {metric}",
}


def search_values(search: SearchRecord) -> dict[str, Any]:
    """Returns what search.html shows."""
    run = search.run
    scored = {trial.index for trial in search.ranked}
    unsearched = by_path(read_if_present(search.folder.spec()))
    outcome = run_outcome(run, search.folder)
    return {
        "search": search,
        **(outcome_values(outcome) if outcome else {"outcome": None, "game": None, "stages": []}),
        "lead_of": lead_of,
        "seeds_caption": SEEDS_CAPTION,
        "metric_name": metric_name(run),
        "environment": unsearched.get("env.name"),
        "unsearched": {parameter.path: _value_in(unsearched, parameter.path) for parameter in search.parameters},
        "verdict": search_outcome(run),
        "key_figures": (objective_figures(outcome) if outcome else []) + _unsearched(search) + _costs(search),
        "objective": _OBJECTIVES.get(run.objective or "", "its objective").format(metric=metric_name(run)),
        "paths": {parameter.name: parameter.path for parameter in search.parameters},
        "rows": [*search.ranked, *(trial for trial in run.trials if trial.index not in scored)],
        "limit_headings": [f"{upper_first(limit.metric)} ({limit.bounds})" for limit in search.constrained],
        "units": search.trials[0].units if search.trials else "Frames",
        "check_of": {check.checks: check.index for check in run.checks},
        "failures": _failures(search),
        "figures": named_figures(search),
        "most_lines": MOST_LINES,
        "trials_needed": trials_needed(search),
        **(learning_values(search.best) if search.best else {"trial": None}),
    }


def searched_trial_values(search: SearchRecord, trial: TrialRecord) -> dict[str, Any]:
    """Returns what searched.html shows of a trial, or of a check on fresh seeds."""
    checked = trial.summary.checks
    return {
        "title": f"Trial {trial.index}" if trial.index < len(search.trials) else f"The check of {trial_name(checked)}",
        **outcome_values(Outcome(search.run, trial)),
        "params": trial.summary.params if checked is None else search.run.trials[checked].params,
        **learning_values(trial),
    }


def _value_in(spec: dict[str, Any], path: str) -> Any:
    if spec.get(f"{path}.name") == "no_decay":  # a schedule that was written as a number is saved as a block
        return spec.get(f"{path}.end_val") or spec.get(f"{path}.start_val")
    return spec.get(path, MISSING)


def _unsearched(search: SearchRecord) -> list[KeyFigure]:
    """Returns the tile of the unsearched spec, at the stage of the winner's tile."""
    run = search.run
    check = next((check for check in run.checks if check.checks is None), None)
    if not run.verdict:
        return [KeyFigure("On fresh seeds", MISSING, "not checked yet" if run.status == "running" else "not checked")]
    outcome = Outcome(run, TrialRecord(search.folder, check)) if check and check.status == "finished" else None
    if not (outcome and outcome.interval):
        return [KeyFigure("Unsearched spec", MISSING, "did not finish")]
    note = f"{outcome.quantity}, on the same seeds"
    if outcome.breaks:
        return [KeyFigure("Unsearched spec", number(outcome.interval.mean), f"{note}; breaks a constraint", "broken")]
    return [KeyFigure("Unsearched spec", number(outcome.interval.mean), note)]


def _costs(search: SearchRecord) -> list[KeyFigure]:
    trials = search.run.trials
    sessions = [session for trial in (*trials, *search.run.checks) for session in trial.sessions]
    seconds = sum(sum(session.seconds.values()) for session in sessions)
    frames = counted(sum(session.frames for session in sessions), search.trials[0].unit if trials else "frame")
    return [
        KeyFigure("Trials", f"{len(trials):,}", tally(trial.status for trial in trials) or "none has begun"),
        KeyFigure("Time in all sessions", duration(seconds) if seconds else MISSING, f"for {frames}"),
    ]


def _failures(search: SearchRecord) -> dict[str, dict[str, Path]]:
    """Returns the name and page of each trial that failed, by its error."""
    named = [(f"trial {trial.index}", trial) for trial in search.run.trials]
    named += [(f"the check of {trial_name(check.checks)}", check) for check in search.run.checks]
    failures: dict[str, dict[str, Path]] = {}
    for name, trial in named:
        if trial.status == "failed":
            pages = failures.setdefault(trial.error or "No error was recorded.", {})
            pages[name if pages else name.capitalize()] = search.folder.trial_report(trial.index)
    return failures
