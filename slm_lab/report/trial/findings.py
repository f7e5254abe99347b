"""Troubles that a trial's tables show clearly. Each rule would rather miss a doubtful case than raise a false alarm."""

import math

import numpy as np

from slm_lab.lib.objective import RETURN
from slm_lab.report.curves import column_curve
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.trial.causes import find_causes
from slm_lab.report.trial.signs import (
    FEWEST_ROWS,
    Finding,
    entropy_scale,
    episode_spread,
    final_returns,
    held,
    in_sessions,
    is_stuck,
    learning_rates,
    plays_like_random,
    progress,
)
from slm_lab.report.words import number

_GOAL = "meta.objective.goal"
_DIVERGED = 10  # times the most that the rewards can explain


def find_troubles(trial: TrialRecord) -> list[Finding]:
    if trial.setting("agent.algorithm.name") in ("Random", "Scripted"):
        return []
    if (trial.setting("meta.objective.metric", RETURN), trial.setting(_GOAL)) == (RETURN, "min"):
        return list(filter(None, [_values_diverging(trial)]))  # the other rules take a high return for a good one
    causes, collapse = find_causes(trial), _late_collapse(trial)
    # A run that learned and then lost it also ends at the level of random play, but needs another hint.
    found = [collapse or _no_better_than_random(trial), _entropy_collapsed(trial), _values_diverging(trial)]
    symptoms = [finding for finding in [*found, _seeds_disagree(trial)] if finding]
    if causes:  # whose advice is the better
        return [
            *causes,
            *(one._replace(advice="See the cause that is named first.", keys=causes[0].keys) for one in symptoms),
        ]
    return symptoms or list(filter(None, [_still_improving(trial)]))


def _no_better_than_random(trial: TrialRecord) -> Finding | None:
    if trial.random_return is None or not trial.finished or trial.summary.status in ("running", "killed"):
        return None
    if not all(plays_like_random(trial, session) for session in trial.finished):
        return None
    best = max(final_returns(session)[0] for session in trial.finished)
    return Finding(
        "no_better_than_random",
        "No better than random",
        f"The best final return is {number(best)}, and random play scores {number(trial.random_return)}.",
        "The tables point to no one cause. Train for longer, and check that the observations show what the task needs.",
        ("env.max_frame", *learning_rates(trial)),
    )


def _late_collapse(trial: TrialRecord) -> Finding | None:
    def evidence(session: SessionRecord) -> str | None:
        name, (frames, returns) = progress(session)
        if len(returns) < FEWEST_ROWS:
            return None
        steady = held(returns)
        peak, late = steady.max(), returns[-max(len(returns) // 10, 2) :].max()
        gain = peak - (returns[0] if trial.random_return is None else trial.random_return)
        jitter = np.median(abs(np.diff(returns)))
        if gain <= max(4 * jitter, episode_spread(session)) or peak - late < gain / 2:
            return None
        return (
            f"the {name} return held {number(peak)} around frame {frames[steady.argmax() + 1]:,.0f}, "
            f"then fell to {number(returns[-1])}"
        )

    advice = "Lower the learning rate, or let it decay. The best checkpoint keeps the weights that evaluated best."
    keys = (*learning_rates(trial), "agent.net.lr_scheduler_spec")
    return in_sessions(trial, evidence, Finding("late_collapse", "It learned, then collapsed", "", advice, keys))


def _entropy_collapsed(trial: TrialRecord) -> Finding | None:
    def evidence(session: SessionRecord) -> str | None:
        frames, entropy = column_curve(session.train, "entropy")
        if len(entropy) < FEWEST_ROWS:
            return None
        start, floor = entropy_scale(trial, entropy[0])
        stays_low = np.maximum.accumulate(entropy[::-1])[::-1] < floor
        # A policy that has solved its task is rightly certain.
        if not stays_low[len(entropy) // 2] or not is_stuck(trial, session):
            return None
        return (
            f"entropy fell from {number(start)} to under {number(floor)} by frame {frames[stays_low.argmax()]:,.0f} "
            f"and stayed there, while the return ended at only {number(final_returns(session)[0])}"
        )

    knobs = [f"agent.algorithm.{key}" for key in ("entropy_coef_spec", "target_entropy")]
    keys = (*(key for key in knobs if trial.has_setting(key)), *learning_rates(trial))
    advice = "The policy stopped exploring before it was good. Reward entropy more, or lower the learning rate."
    return in_sessions(trial, evidence, Finding("entropy_collapsed", "Entropy collapsed", "", advice, keys))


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
    keys = (*learning_rates(trial), "agent.net.clip_grad_val", *pace.get(trial.setting("agent.net.update_type"), []))
    advice = "Estimates are feeding on themselves. Lower the learning rate, clip gradients, or slow any target net."
    return in_sessions(trial, evidence, Finding("values_diverging", "Values are diverging", "", advice, keys))


def _still_improving(trial: TrialRecord) -> Finding | None:
    def evidence(session: SessionRecord) -> str | None:
        episodes, baseline = session.episodes.dropna(), trial.random_return
        if baseline is None or session.summary.status != "finished" or session.summary.stopped_by:
            return None
        quarters = [episodes[np.ceil(4 * episodes.frame / max(session.frames, 1)) == i] for i in (2, 3, 4)]
        if not all(map(len, quarters)) or len(quarters[-1]) < 3:
            return None
        second, third, last = (np.average(one.total_reward, weights=one.episodes) for one in quarters)
        jitter = np.mean(np.concatenate([np.diff(one.total_reward) for one in quarters]) ** 2) / 2
        noise = math.sqrt(jitter * (1 / len(quarters[0]) + 1 / len(quarters[2])))
        gain, evaluations = last - baseline, column_curve(session.eval, "total_reward").y
        if gain <= 0 or last - second < max(0.2 * gain, 2 * noise) or last - third < 0.08 * gain:
            return None
        # Training returns also rise as exploration falls, or as what was lost comes back.
        early = evaluations[: len(evaluations) // 2]
        if len(evaluations) >= FEWEST_ROWS and evaluations[-2:].mean() <= held(early).max() + 0.15 * gain:
            return None
        return f"the last three quarters of training returned {number(second)}, {number(third)} and {number(last)}"

    advice = f"Train for longer: try env.max_frame={3 * trial.setting('env.max_frame', 0)}."
    advice += " Start afresh, since a resumed run keeps the end of its schedules."
    finding = Finding("still_improving", "It was still improving", "", advice, ("env.max_frame",))
    return in_sessions(trial, evidence, finding, most=True) if trial.setting(_GOAL, "max") == "max" else None


def _seeds_disagree(trial: TrialRecord) -> Finding | None:
    finals = sorted((s.eval_return, s.index) for s in trial.finished if s.eval_return is not None)
    if trial.one_model or trial.random_return is None or len(finals) < 2:
        return None
    (low, worst), (high, best) = finals[0], finals[-1]
    pair = [trial.sessions[worst], trial.sessions[best]]
    spread = max(max(column_curve(session.eval, "total_reward_std").y[-1:], default=0) for session in pair)
    luck = 4 * spread / math.sqrt(trial.setting("meta.eval_episodes", 1))  # of the episodes, not of the seeds
    gain = high - trial.random_return
    if gain <= episode_spread(pair[1]) or high - low <= max(gain / 2, luck):
        return None
    return Finding(
        "seeds_disagree",
        "The seeds disagree",
        f"Session {best} ended at {number(high)} and session {worst} at {number(low)}, "
        f"where random play scores {number(trial.random_return)}.",
        "Run more seeds before you trust the mean, and train for longer in case the slow ones catch up.",
        ("meta.max_session", "env.max_frame"),
    )


def _value_limit(trial: TrialRecord, session: SessionRecord) -> float:
    """A generous size for a true value. It allows a reward of 1 a step, as clipping, scaling and bonuses can give."""
    returns, lengths = session.episodes.total_reward.abs(), session.episodes.length
    gamma, scale = trial.setting("agent.algorithm.gamma", 0.99), trial.setting("env.reward_scale")
    horizon = 1 / (1 - gamma) if gamma < 1 else lengths.max()
    earned = max(returns.max(), (returns / lengths).max() * horizon)
    return float(max(earned * (abs(scale) if isinstance(scale, int | float) else 1), horizon))
