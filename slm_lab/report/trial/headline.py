"""A trial's result in a sentence and a few numbers."""

from statistics import fmean
from typing import NamedTuple

from slm_lab.lib.stats import mean_interval
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.words import MISSING, counted, duration, number, status_word
from slm_lab.runs.summary import WINDOW

_MOST_NAMED = 10


class KeyFigure(NamedTuple):
    label: str
    value: str
    note: str


def headline(trial: TrialRecord) -> str:
    agent = trial.algorithm or "The agent"
    env = trial.setting("env.name", "its environment")
    frames = [session.frames for session in _counted_sessions(trial)] or [0]
    budget = counted(sum(frames) if trial.one_model else round(fmean(frames)), trial.unit)
    if trial.summary.offline:
        budget += " on its dataset"
    returns = trial.seed_returns
    if not returns:
        verb = "has no evaluation yet" if trial.summary.status in ("waiting", "running") else "was never evaluated"
        return f"{agent} on {env} {verb}, after {budget}.{_left_out(trial)}"
    verb = "reached"
    if not trial.finished:
        verb = "is at" if trial.summary.status == "running" else "was last at"
    seeds = f", the mean of {len(returns)} seeds" if len(returns) > 1 else ""
    baseline = "" if trial.random_return is None else f" Random play scores {number(trial.random_return)}."
    score = f"a return of {number(fmean(returns))} on {env} after {budget}"
    return f"{agent} {verb} {score}{seeds}.{baseline}{_left_out(trial)}"


def key_figures(trial: TrialRecord) -> list[KeyFigure]:
    speeds = [session.fps for session in trial.scored if session.fps]
    compiled = "compiled" if trial.summary.compiled else "not compiled"
    seconds = max((session.seconds for session in trial.sessions), default=0)
    figures = [KeyFigure("Evaluation return", *_evaluation_return(trial))]
    if not trial.summary.offline:
        figures.append(KeyFigure("Training return", *_training_return(trial.scored)))
    speed = number(fmean(speeds)) if speeds else MISSING
    figures.append(KeyFigure(f"{trial.units} a second", speed, f"in each session, {compiled}"))
    figures.append(KeyFigure("Wall time", duration(seconds) if seconds else MISSING, "of the longest session"))
    return figures


def _evaluation_return(trial: TrialRecord) -> tuple[str, str]:
    returns = trial.seed_returns
    if not returns:
        return MISSING, "no evaluation has ended"
    mean, low, high = mean_interval(returns)
    if trial.one_model and len(trial.sessions) > 1:
        return number(mean), "the sessions train one model, so no interval"
    if low is None:
        return number(mean), "one seed gives no interval"
    if low == high:
        return number(mean), f"the {len(returns)} seeds tie, so no interval"
    return number(mean), f"95% interval {number(low)} to {number(high)}, over {len(returns)} seeds"


def _training_return(sessions: list[SessionRecord]) -> tuple[str, str]:
    returns = [session.train_return for session in sessions if session.train_return is not None]
    if not returns:
        return MISSING, "no training episode has ended"
    if max(session.episodes.episodes.sum() for session in sessions) < WINDOW:
        return number(fmean(returns)), "the mean of all episodes, while exploring"
    roughly = "" if all(session.settled for session in sessions) else " or so"
    return number(fmean(returns)), f"the mean of the last {WINDOW} episodes{roughly}, while exploring"


def _counted_sessions(trial: TrialRecord) -> list[SessionRecord]:
    """Returns the sessions that gave the score or, while there is none, those that have begun."""
    scoring = [session for session in trial.scored if session.eval_return is not None]
    return scoring or [session for session in trial.scored if session.summary.status != "waiting"]


def _left_out(trial: TrialRecord) -> str:
    included = {session.index for session in _counted_sessions(trial)}
    left_out = [session for session in trial.summary.sessions if session.index not in included]
    if not (left_out and included):
        return ""
    state = "yet to finish" if trial.summary.status == "running" else "that did not finish"
    names = ", ".join(f"session {session.index} ({status_word(session.status)})" for session in left_out[:_MOST_NAMED])
    more = " and others" if len(left_out) > _MOST_NAMED else ""
    return f" This leaves out {counted(len(left_out), 'session')} {state}: {names}{more}."
