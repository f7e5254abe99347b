"""A trial's numbers: the tiles at the top of its page, its metrics at each stage, and its sessions."""

from statistics import fmean
from typing import Any, NamedTuple

from slm_lab.lib.objective import RETURN
from slm_lab.lib.stats import Interval
from slm_lab.report.logged import estimate_of
from slm_lab.report.outcome import Outcome, describe_env
from slm_lab.report.records import SessionRecord
from slm_lab.report.seeds import as_seeds, intervals
from slm_lab.report.words import MISSING, duration, interval_ends, number, upper_first
from slm_lab.runs.samples import EVALUATION, TEST
from slm_lab.runs.summary import WINDOW, LogEstimate

_MOST_CONSTRAINT_TILES = 6
_TRAINING = "train_return"
# By the field of a session's summary: a label, what it means, and the key of `meta` that sets its environment.
_LEARNERS_STAGES = {
    TEST: ("Test", "the best checkpoint, on held-out test data", "test_env"),
    "best_eval_return": ("Best evaluation", "the best checkpoint; optimistic, since this data chose it", "eval_env"),
    EVALUATION: ("Last evaluation", "the final checkpoint", "eval_env"),
    _TRAINING: ("Training", f"the last {WINDOW} episodes, while exploring", None),
}
_RULES_STAGES = {TEST: ("Test", "", "test_env"), EVALUATION: ("Evaluation", "", "eval_env")}


class KeyFigure(NamedTuple):
    label: str
    value: str
    note: str
    state: str = ""  # "kept" or "broken", of a constraint


class Measurement(NamedTuple):
    label: str
    meaning: str
    data: str
    metrics: dict[str, Interval]
    breaks: bool  # whether its means break a constraint


def objective_figures(outcome: Outcome) -> list[KeyFigure]:
    """Returns a tile for the objective, and one for each constraint."""
    label = upper_first(outcome.quantity.removeprefix("final "))
    estimate = estimate_of(outcome.trial.scored)
    if estimate:
        return _estimate_figures(outcome, estimate)
    if not outcome.interval:
        return [KeyFigure(label, MISSING, "no evaluation has reported it")]
    figures = [KeyFigure(label, number(outcome.interval.mean), _interval_note(outcome, outcome.interval))]
    for constraint in outcome.constraints[:_MOST_CONSTRAINT_TILES]:
        state = "kept" if constraint.is_kept else "broken"
        note = f"{state}: it must be {constraint.bounds}"
        figures.append(KeyFigure(upper_first(constraint.metric), constraint.written_value, note, state))
    return figures


def _estimate_figures(outcome: Outcome, estimate: LogEstimate) -> list[KeyFigure]:
    episodes = f"{len(estimate.logged_returns)} held-out episodes"
    logs = KeyFigure("Return in the logs", number(fmean(estimate.logged_returns)), f"the mean of {episodes}")
    if not outcome.interval:
        return [KeyFigure(outcome.subject.title, MISSING, "cannot be estimated from the logs"), logs]
    note = _interval_note(outcome, outcome.interval)
    if outcome.estimated_sample and len(outcome.sessions) == 1:
        ends = interval_ends(outcome.estimated_sample.interval)
        note = f"95% interval {ends}, over {episodes}" if ends else "no interval"
    return [KeyFigure(outcome.subject.title, number(outcome.interval.mean), note), logs]


def key_figures(outcome: Outcome) -> list[KeyFigure]:
    trial = outcome.trial
    figures = objective_figures(outcome)
    if trial.learns and trial.has_training_returns and outcome.subject.metric == RETURN:
        value, note = _training_return(trial.scored)
        whom = f", against {trial.setting('agent.opponent')}" if trial.setting("agent.opponent") else ""
        figures.append(KeyFigure(outcome.subject.axis("training"), value, note + whom))
    if trial.learns:
        speeds = [session.fps for session in trial.scored if session.fps]
        compiled = "compiled" if trial.summary.compiled else "not compiled"
        speed = number(fmean(speeds)) if speeds else MISSING
        figures.append(KeyFigure(f"{trial.units} per second", speed, f"in each session, {compiled}"))
    seconds = max((session.seconds for session in trial.sessions), default=0)
    figures.append(KeyFigure("Wall time", duration(seconds) if seconds else MISSING, "of the longest session"))
    return figures


def measurements(outcome: Outcome) -> list[Measurement]:
    """Returns the metrics of each stage, or nothing for a trial that has only its return on one environment."""
    trial = outcome.trial
    rows = []
    for stage, (label, meaning, env_key) in (_LEARNERS_STAGES if trial.learns else _RULES_STAGES).items():
        sessions = [session for session in trial.scored if session.settled or stage == EVALUATION]
        metrics = intervals(trial, as_seeds(trial, sessions).values(), stage)
        metrics = {name: metrics[name] for name in trial.other_metrics(metrics)}
        if metrics and not (stage == _TRAINING and trial.plays_itself):
            breaks = outcome.subject.breaks({name: interval.mean for name, interval in metrics.items()})
            if meaning and stage == EVALUATION and not trial.finished:
                meaning = "the latest weights"
            rows.append(Measurement(label, meaning, describe_env(trial, env_key), metrics, breaks))
    one_env = trial.setting("meta.eval_env") is None and outcome.stage != TEST
    only_return = all(list(row.metrics) == [RETURN] for row in rows)
    return [] if trial.objective.is_default and one_env and only_return else rows


def session_rows(outcome: Outcome) -> list[dict[str, Any]]:
    """Returns the cells of each session, by their headings. The first metrics are those of the page's top."""
    trial = outcome.trial
    subject = outcome.subject
    stage = TEST if outcome.stage == TEST else EVALUATION
    first = (_LEARNERS_STAGES if trial.learns else _RULES_STAGES)[stage][0]
    rows = []
    for session in trial.sessions:
        metrics = session.figures(stage)
        row = {subject.title if trial.is_estimated else f"{first} {subject.name}": number(metrics.get(subject.metric))}
        for constraint in subject.constraints(metrics):
            broken = "" if constraint.is_kept or not metrics else " (broken)"
            row[f"{first} {constraint.metric}"] = constraint.written_value + broken
        if trial.learns:
            row |= _learning_cells(outcome, session)
        rows.append(row | {"Seed": str(session.summary.seed)})
    return rows


def _learning_cells(outcome: Outcome, session: SessionRecord) -> dict[str, str]:
    trial = outcome.trial
    metric = outcome.subject.metric
    best = session.best(trial.objective)
    frame = f"{best.frame:,}" if best else MISSING
    if best and best.first_frame < best.frame:
        frame += f" (first reached at {best.first_frame:,})"
    return {
        "Best evaluation": number(best.metrics.get(metric) if best else None),
        f"Best at {trial.unit}": frame,
        trial.units: f"{session.frames:,}",
        f"{trial.units} per second": number(session.fps),
    }


def _interval_note(outcome: Outcome, interval: Interval) -> str:
    sample = outcome.sample
    count = len(sample.scores)
    ends = interval_ends(interval)
    if outcome.trial.one_model and len(outcome.trial.sessions) > 1:
        return "the sessions train one model, so no interval"
    if sample.is_by_episodes:
        return f"95% interval {ends}, over {sample.episode_count} episodes" if ends else "no interval"
    if interval.low is None:
        return "one seed gives no interval"
    if not ends:
        return f"the {count} seeds tie, so no interval"
    episodes = f" and {sample.episode_count} episodes" if sample.episode_count else ""
    return f"95% interval {ends}, over {count} seeds{episodes}"


def _training_return(sessions: list[SessionRecord]) -> tuple[str, str]:
    returns = [session.train_return for session in sessions if session.train_return is not None]
    if not returns:
        return MISSING, "no training episode has ended"
    if max(session.episodes.episodes.sum() for session in sessions) < WINDOW:
        return number(fmean(returns)), "the mean of all episodes, while exploring"
    roughly = "" if all(session.settled for session in sessions) else " or so"
    return number(fmean(returns)), f"the mean of the last {WINDOW} episodes{roughly}, while exploring"
