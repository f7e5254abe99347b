"""What the rules behind findings read from a session's tables."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from slm_lab.report.curves import Curve, column_curve, training_curve
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.words import counted

FEWEST_ROWS = 6  # to speak of a trend
_COARSE = 20  # points in a curve that is read for its shape
_COLLAPSED = 0.05  # of the entropy of a uniform choice, or of a continuous policy's first standard deviation


class Finding(NamedTuple):
    kind: str
    title: str
    evidence: str
    advice: str
    keys: tuple[str, ...]  # the spec keys to try


def in_sessions(
    trial: TrialRecord, evidence: Callable[[SessionRecord], str | None], finding: Finding, most: bool = False
) -> Finding | None:
    """The finding, with the evidence of the first session that has any. With `most`, half must have some."""
    cases = [(session.index, text) for session in trial.sessions if (text := evidence(session))]
    if not cases or (most and 2 * len(cases) < sum(session.frames > 0 for session in trial.sessions)):
        return None
    (index, text), others = cases[0], len(cases) - 1
    also = f" The same happened in {counted(others, 'other session')}." if others else ""
    return finding._replace(evidence=f"In session {index}, {text}.{also}")


def progress(session: SessionRecord) -> tuple[str, Curve]:
    """The evaluation curve if it is long enough to have a shape, and otherwise the training curve."""
    evaluations = column_curve(session.eval, "total_reward")
    if len(evaluations.y) >= FEWEST_ROWS:
        return "evaluation", evaluations
    return "training", training_curve(session, points=_COARSE)


def held(returns: np.ndarray) -> np.ndarray:
    """The median of each three neighbours, so that one lucky point is no peak."""
    return np.median([returns[:-2], returns[1:-1], returns[2:]], axis=0)


def final_returns(session: SessionRecord) -> list[float]:
    """The last return in evaluation and in training, as far as there are any."""
    evaluation = [] if session.eval_return is None else [session.eval_return]
    return [*evaluation, *training_curve(session, points=_COARSE).y[-1:]]


def episode_spread(session: SessionRecord) -> float:
    """The standard deviation of early returns, taken from neighbours' differences, which learning barely moves."""
    early = session.episodes.dropna().head(20)
    if len(early) < 2:
        return 0.0
    shares = 1 / early.episodes.to_numpy(float)
    return math.sqrt(np.mean(np.diff(early.total_reward) ** 2 / (shares[1:] + shares[:-1])))


def plays_like_random(trial: TrialRecord, session: SessionRecord) -> bool:
    finals = final_returns(session)
    if trial.random_return is None or not finals:
        return False
    return max(finals) <= trial.random_return + episode_spread(session) / 2


def trains_like_random(trial: TrialRecord, session: SessionRecord) -> bool:
    """Whatever its greedy policy scores."""
    last, baseline = training_curve(session, points=4).y[-1:], trial.random_return
    if baseline is None or not len(last):
        return False
    return bool(last[0] <= baseline + max(episode_spread(session) / 2, 0.01 * abs(baseline)))


def is_stuck(trial: TrialRecord, session: SessionRecord) -> bool:
    """Whether it ended like random play, or less than half way from there to what the trial has shown possible."""
    finals, baseline = final_returns(session), trial.random_return
    if baseline is None or not finals:
        return False
    curves = [progress(other)[1].y for other in trial.sessions]
    possible = max((held(curve).max() for curve in curves if len(curve) >= 3), default=baseline)
    return plays_like_random(trial, session) or max(finals) < (baseline + possible) / 2


def entropy_scale(trial: TrialRecord, first: float) -> tuple[float, float]:
    """Where entropy starts, and the level under which it has collapsed."""
    space = trial.action_space
    if space.get("kind") in ("continuous", "mixed"):
        choices = space.get("choices", ())
        numbers = math.prod(space.get("env_shape", ())) - len(choices)
        return first, first + numbers * math.log(_COLLAPSED) - (1 - _COLLAPSED) * sum(map(math.log, choices))
    # The first row is a mean over many updates, and may already be low.
    start = first if space.get("masked") else sum(map(math.log, space.get("choices", ()))) or first
    return start, _COLLAPSED * start


def learning_rates(trial: TrialRecord) -> list[str]:
    actor, critic = (f"agent.{net}.optim_spec.lr" for net in ("net", "critic_net"))
    return [actor, critic] if trial.has_setting(critic) else [actor]
