"""A trial's result in a sentence and a few figures."""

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
    agent, env = trial.setting("agent.algorithm.name", "The agent"), trial.setting("env.name", "its environment")
    frames, returns = counted(_frames(trial), trial.unit), trial.seed_returns
    frames += " on its dataset" if trial.summary.offline else ""
    if not returns:
        verb = "has no evaluation yet" if trial.summary.status in ("waiting", "running") else "was never evaluated"
        return f"{agent} on {env} {verb}, after {frames}.{_shortfall(trial)}"
    verb = "reached" if trial.finished else "is at" if trial.summary.status == "running" else "was last at"
    seeds = f", the mean of {len(returns)} seeds" if len(returns) > 1 else ""
    baseline = "" if trial.random_return is None else f" Random play scores {number(trial.random_return)}."
    score = f"a return of {number(fmean(returns))} on {env} after {frames}"
    return f"{agent} {verb} {score}{seeds}.{baseline}{_shortfall(trial)}"


def key_figures(trial: TrialRecord) -> list[KeyFigure]:
    sessions = trial.scored
    training = [session.train_return for session in sessions if session.train_return is not None]
    speeds = [session.fps for session in sessions if session.fps]
    seconds = max((session.seconds for session in trial.sessions), default=0)
    figures = [
        _evaluation(trial),
        KeyFigure(
            "Training return",
            number(fmean(training)) if training else MISSING,
            _window(sessions) if training else "no training episode has ended",
        ),
        KeyFigure(
            f"{trial.units} a second",
            number(fmean(speeds)) if speeds else MISSING,
            f"in each session, {'compiled' if trial.summary.compiled else 'not compiled'}",
        ),
        KeyFigure("Wall time", duration(seconds) if seconds else MISSING, "of the longest session"),
    ]
    return [figure for figure in figures if not (trial.summary.offline and figure.label == "Training return")]


def _evaluation(trial: TrialRecord) -> KeyFigure:
    returns = trial.seed_returns
    if not returns:
        return KeyFigure("Evaluation return", MISSING, "no evaluation has ended")
    mean, low, high = mean_interval(returns)
    if low is None:
        shared = trial.one_model and len(trial.sessions) > 1
        note = "the sessions train one model, so no interval" if shared else "one seed gives no interval"
    elif low == high:
        note = f"the {len(returns)} seeds tie, so no interval"
    else:
        note = f"95% interval {number(low)} to {number(high)}, over {len(returns)} seeds"
    return KeyFigure("Evaluation return", number(mean), note)


def _window(sessions: list[SessionRecord]) -> str:
    if max(session.episodes.episodes.sum() for session in sessions) < WINDOW:
        return "the mean of all episodes, while exploring"
    about = "" if all(session.settled for session in sessions) else " or so"
    return f"the mean of the last {WINDOW} episodes{about}, while exploring"


def _behind(trial: TrialRecord) -> list[SessionRecord]:
    """The sessions that gave the score or, while there is none, those that have begun."""
    scoring = [session for session in trial.scored if session.eval_return is not None]
    return scoring or [session for session in trial.scored if session.summary.status != "waiting"]


def _frames(trial: TrialRecord) -> int:
    """The frames behind one seed's result."""
    frames = [session.frames for session in _behind(trial)] or [0]
    return sum(frames) if trial.one_model else round(fmean(frames))


def _shortfall(trial: TrialRecord) -> str:
    counting = {session.index for session in _behind(trial)}
    left_out = [session.summary for session in trial.sessions if session.index not in counting]
    if not (left_out and counting):
        return ""
    state = "yet to finish" if trial.summary.status == "running" else "that did not finish"
    names = ", ".join(f"session {one.index} ({status_word(one.status)})" for one in left_out[:_MOST_NAMED])
    more = " and others" if len(left_out) > _MOST_NAMED else ""
    return f" This leaves out {counted(len(left_out), 'session')} {state}: {names}{more}."
