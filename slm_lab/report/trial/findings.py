"""Troubles that a trial's tables show clearly. Each rule would rather miss a doubtful case than raise a false alarm."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from slm_lab.report.curves import Curve, column_curve, training_curve
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.words import counted, number

_FEWEST_ROWS = 6  # to speak of a trend
_COARSE = 20  # points in a curve that is read for its shape
_COLLAPSED = 0.05  # of the entropy of a uniform choice, or of a continuous policy's first standard deviation
_DIVERGED = 10  # times the most that the rewards can explain


class Finding(NamedTuple):
    kind: str
    title: str
    evidence: str
    advice: str
    keys: tuple[str, ...]  # the spec keys to try


def find_troubles(trial: TrialRecord) -> list[Finding]:
    if trial.setting("agent.algorithm.name") in ("Random", "Scripted"):
        return []
    collapse = _late_collapse(trial)
    # A run that learned and then lost it also ends at the level of random play, but needs another cure.
    found = [collapse or _no_better_than_random(trial), _entropy_collapsed(trial), _values_diverging(trial)]
    return [finding for finding in [*found, _seeds_disagree(trial)] if finding]


def _no_better_than_random(trial: TrialRecord) -> Finding | None:
    if trial.random_return is None or not trial.finished or trial.summary.status in ("running", "killed"):
        return None
    if not all(_plays_like_random(trial, session) for session in trial.finished):
        return None
    best = max(_final_returns(session)[0] for session in trial.finished)
    return Finding(
        "no_better_than_random",
        "No better than random",
        f"The best final return is {number(best)}, and random play scores {number(trial.random_return)}.",
        "Train for longer, or try a learning rate three times larger or smaller.",
        ("env.max_frame", *_learning_rates(trial)),
    )


def _late_collapse(trial: TrialRecord) -> Finding | None:
    def evidence(session: SessionRecord) -> str | None:
        name, (frames, returns) = _progress(session)
        if len(returns) < _FEWEST_ROWS:
            return None
        held = _held(returns)
        peak, late = held.max(), returns[-max(len(returns) // 10, 2) :].max()
        gain = peak - (returns[0] if trial.random_return is None else trial.random_return)
        jitter = np.median(abs(np.diff(returns)))
        if gain <= max(4 * jitter, _episode_spread(session)) or peak - late < gain / 2:
            return None
        return (
            f"the {name} return held {number(peak)} around frame {frames[held.argmax() + 1]:,.0f}, "
            f"then fell to {number(returns[-1])}"
        )

    advice = "Lower the learning rate, or let it decay. The best checkpoint keeps the weights that evaluated best."
    keys = (*_learning_rates(trial), "agent.net.lr_scheduler_spec")
    return _in_sessions(trial, evidence, Finding("late_collapse", "It learned, then collapsed", "", advice, keys))


def _entropy_collapsed(trial: TrialRecord) -> Finding | None:
    def evidence(session: SessionRecord) -> str | None:
        frames, entropy = column_curve(session.train, "entropy")
        if len(entropy) < _FEWEST_ROWS:
            return None
        start, floor = _entropy_scale(trial, entropy[0])
        stays_low = np.maximum.accumulate(entropy[::-1])[::-1] < floor
        # A policy that has solved its task is rightly certain.
        if not stays_low[len(entropy) // 2] or not _is_stuck(trial, session):
            return None
        return (
            f"entropy fell from {number(start)} to under {number(floor)} by frame {frames[stays_low.argmax()]:,.0f} "
            f"and stayed there, while the return ended at only {number(_final_returns(session)[0])}"
        )

    knobs = [f"agent.algorithm.{key}" for key in ("entropy_coef_spec", "target_entropy")]
    keys = (*(key for key in knobs if trial.has_setting(key)), *_learning_rates(trial))
    advice = "The policy stopped exploring before it was good. Reward entropy more, or lower the learning rate."
    return _in_sessions(trial, evidence, Finding("entropy_collapsed", "Entropy collapsed", "", advice, keys))


def _values_diverging(trial: TrialRecord) -> Finding | None:
    def evidence(session: SessionRecord) -> str | None:
        for column in ("q_value", "value"):
            values = session.train[column].dropna().to_numpy(float) if column in session.train else np.empty(0)
            if len(values) < 2 or session.episodes.empty:
                continue
            sizes, limit = abs(values), _value_limit(trial, session)
            if sizes[-1] > _DIVERGED * limit and sizes[-1] >= sizes.max() / 2 and sizes[-1] > 2 * sizes[0]:
                return (
                    f"{column} went from {number(values[0])} to {number(values[-1])}, "
                    f"though the rewards seen explain a size of about {number(limit)} at most"
                )
        return None

    pace = {"polyak": ["agent.net.polyak_coef"], "replace": ["agent.net.update_frequency"]}
    keys = (*_learning_rates(trial), "agent.net.clip_grad_val", *pace.get(trial.setting("agent.net.update_type"), []))
    advice = "Estimates are feeding on themselves. Lower the learning rate, clip gradients, or slow any target net."
    return _in_sessions(trial, evidence, Finding("values_diverging", "Values are diverging", "", advice, keys))


def _seeds_disagree(trial: TrialRecord) -> Finding | None:
    finals = sorted((s.eval_return, s.index) for s in trial.finished if s.eval_return is not None)
    if trial.one_model or trial.random_return is None or len(finals) < 2:
        return None
    (low, worst), (high, best) = finals[0], finals[-1]
    pair = [trial.sessions[worst], trial.sessions[best]]
    spread = max(max(column_curve(session.eval, "total_reward_std").y[-1:], default=0) for session in pair)
    luck = 4 * spread / math.sqrt(trial.setting("meta.eval_episodes", 1))  # of the episodes, not of the seeds
    gain = high - trial.random_return
    if gain <= _episode_spread(pair[1]) or high - low <= max(gain / 2, luck):
        return None
    return Finding(
        "seeds_disagree",
        "The seeds disagree",
        f"Session {best} ended at {number(high)} and session {worst} at {number(low)}, "
        f"where random play scores {number(trial.random_return)}.",
        "Run more seeds before you trust the mean, and train for longer in case the slow ones catch up.",
        ("meta.max_session", "env.max_frame"),
    )


def _in_sessions(
    trial: TrialRecord, evidence: Callable[[SessionRecord], str | None], finding: Finding
) -> Finding | None:
    """The finding, with the evidence of the first session that has any."""
    cases = [(session.index, text) for session in trial.sessions if (text := evidence(session))]
    if not cases:
        return None
    (index, text), others = cases[0], len(cases) - 1
    also = f" The same happened in {counted(others, 'other session')}." if others else ""
    return finding._replace(evidence=f"In session {index}, {text}.{also}")


def _progress(session: SessionRecord) -> tuple[str, Curve]:
    """The evaluation curve if it is long enough to have a shape, and otherwise the training curve."""
    evaluations = column_curve(session.eval, "total_reward")
    if len(evaluations.y) >= _FEWEST_ROWS:
        return "evaluation", evaluations
    return "training", training_curve(session, points=_COARSE)


def _held(returns: np.ndarray) -> np.ndarray:
    """The median of each three neighbours, so that one lucky point is no peak."""
    return np.median([returns[:-2], returns[1:-1], returns[2:]], axis=0)


def _final_returns(session: SessionRecord) -> list[float]:
    """The last return in evaluation and in training, as far as there are any."""
    evaluation = [] if session.eval_return is None else [session.eval_return]
    return [*evaluation, *training_curve(session, points=_COARSE).y[-1:]]


def _episode_spread(session: SessionRecord) -> float:
    """The standard deviation of early returns, taken from neighbours' differences, which learning barely moves."""
    early = session.episodes.dropna().head(20)
    if len(early) < 2:
        return 0.0
    shares = 1 / early.episodes.to_numpy(float)
    return math.sqrt(np.mean(np.diff(early.total_reward) ** 2 / (shares[1:] + shares[:-1])))


def _plays_like_random(trial: TrialRecord, session: SessionRecord) -> bool:
    finals = _final_returns(session)
    if trial.random_return is None or not finals:
        return False
    return max(finals) <= trial.random_return + _episode_spread(session) / 2


def _is_stuck(trial: TrialRecord, session: SessionRecord) -> bool:
    """Whether it ended like random play, or less than half way from there to what the trial has shown possible."""
    finals, baseline = _final_returns(session), trial.random_return
    if baseline is None or not finals:
        return False
    curves = [_progress(other)[1].y for other in trial.sessions]
    possible = max((_held(curve).max() for curve in curves if len(curve) >= 3), default=baseline)
    return _plays_like_random(trial, session) or max(finals) < (baseline + possible) / 2


def _entropy_scale(trial: TrialRecord, first: float) -> tuple[float, float]:
    """Where entropy starts, and the level under which it has collapsed."""
    space = trial.action_space
    if space.get("kind") == "continuous":
        return first, first + math.prod(space.get("env_shape", ())) * math.log(_COLLAPSED)
    # The first row is a mean over many updates, and may already be low.
    start = first if space.get("masked") else sum(map(math.log, space.get("choices", ()))) or first
    return start, _COLLAPSED * start


def _value_limit(trial: TrialRecord, session: SessionRecord) -> float:
    """A generous size for a true value. It allows a reward of 1 a step, as clipping, scaling and bonuses can give."""
    returns, lengths = session.episodes.total_reward.abs(), session.episodes.length
    gamma, scale = trial.setting("agent.algorithm.gamma", 0.99), trial.setting("env.reward_scale")
    horizon = 1 / (1 - gamma) if gamma < 1 else lengths.max()
    earned = max(returns.max(), (returns / lengths).max() * horizon)
    return float(max(earned * (abs(scale) if isinstance(scale, int | float) else 1), horizon))


def _learning_rates(trial: TrialRecord) -> list[str]:
    actor, critic = (f"agent.{net}.optim_spec.lr" for net in ("net", "critic_net"))
    return [actor, critic] if trial.has_setting(critic) else [actor]
