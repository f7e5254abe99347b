"""What the rules behind findings read from a session's tables."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from slm_lab.report.curves import Curve, evaluation_curve, training_curve
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.words import counted

FEWEST_ROWS = 6  # to speak of a trend
_COARSE = 20  # points in a curve that is read for its shape
_COLLAPSED = 0.05  # of the entropy of a uniform choice, or of a continuous policy's first standard deviation
Evidence = Callable[[SessionRecord], str | None]  # says how a session shows a trouble, if it does


class Finding(NamedTuple):
    kind: str
    title: str
    evidence: str
    advice: str
    keys: tuple[str, ...]  # the spec keys to try


def in_sessions(
    trial: TrialRecord, evidence: Evidence, kind: str, title: str, advice: str, *keys: str, share: float = 0.0
) -> list[Finding]:
    """Returns the finding, with the first session's evidence, if at least `share` of the sessions show it."""
    texts = {session.index: evidence(session) for session in trial.sessions}
    affected = [index for index, text in texts.items() if text]
    if not affected or len(affected) < share * sum(session.frames > 0 for session in trial.sessions):
        return []
    first, *others = affected
    also = f" The same happened in {counted(len(others), 'other session')}." if others else ""
    return [Finding(kind, title, f"In session {first}, {texts[first]}.{also}", advice, keys)]


def progress(session: SessionRecord) -> tuple[str, Curve]:
    """Returns the evaluation curve if it is long enough to have a shape, or else the training curve, and its name."""
    evaluations = evaluation_curve(session)
    if len(evaluations.y) >= FEWEST_ROWS:
        return "evaluation", evaluations
    return "training", training_curve(session, points=_COARSE)


def smoothed(returns: np.ndarray) -> np.ndarray:
    """Returns the median of each three neighbours, so that one lucky point is no peak."""
    return np.median([returns[:-2], returns[1:-1], returns[2:]], axis=0)


def final_returns(session: SessionRecord) -> list[float]:
    """Returns the last return in evaluation and in training, as far as there are any."""
    evaluation = [] if session.eval_return is None else [session.eval_return]
    return [*evaluation, *training_curve(session, points=_COARSE).y[-1:]]


def episode_spread(session: SessionRecord) -> float:
    """Returns the standard deviation of early returns, from neighbours' differences, which learning barely moves."""
    early = session.episodes.dropna().head(20)
    if len(early) < 2:
        return 0.0
    shares = 1 / early.episodes.to_numpy(float)
    return math.sqrt(np.mean(np.diff(early.total_reward) ** 2 / (shares[1:] + shares[:-1])))


def ran_in_full(session: SessionRecord) -> bool:
    return session.summary.status == "finished" and not session.summary.stopped_by


def plays_like_random(trial: TrialRecord, session: SessionRecord) -> bool:
    finals = final_returns(session)
    if trial.random_return is None or not finals:
        return False
    return max(finals) <= trial.random_return + episode_spread(session) / 2


def trains_like_random(trial: TrialRecord, session: SessionRecord) -> bool:
    """Tells whether training ended at the level of random play, whatever the greedy policy scores."""
    returns = training_curve(session, points=4).y
    if trial.random_return is None or not len(returns):
        return False
    return bool(returns[-1] <= trial.random_return + max(episode_spread(session) / 2, 0.01 * abs(trial.random_return)))


def is_stuck(trial: TrialRecord, session: SessionRecord) -> bool:
    """Tells whether a session ended like random play, or under half way from there to the trial's best level."""
    finals = final_returns(session)
    if trial.random_return is None or not finals:
        return False
    curves = [progress(other)[1].y for other in trial.sessions]
    best = max((smoothed(curve).max() for curve in curves if len(curve) >= 3), default=trial.random_return)
    return plays_like_random(trial, session) or max(finals) < (trial.random_return + best) / 2


def entropy_scale(trial: TrialRecord, first: float) -> tuple[float, float]:
    """Returns the level at which entropy starts, and the level under which it has collapsed."""
    space = trial.action_space
    choices = space.get("choices", ())
    uniform = sum(map(math.log, choices))
    if space.get("kind") in ("continuous", "mixed"):
        dimensions = math.prod(space.get("env_shape", ())) - len(choices)
        return first, first + dimensions * math.log(_COLLAPSED) - (1 - _COLLAPSED) * uniform
    # The first row is a mean over many updates, and may already be low.
    start = first if space.get("masked") or not uniform else uniform
    return start, _COLLAPSED * start


def learning_rate_keys(trial: TrialRecord) -> list[str]:
    actor = "agent.net.optim_spec.lr"
    critic = "agent.critic_net.optim_spec.lr"
    return [actor, critic] if trial.has_setting(critic) else [actor]
