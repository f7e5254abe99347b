"""Troubles that a trial's tables show clearly. Each rule would rather miss a doubtful case than raise a false alarm."""

import math

import numpy as np

from slm_lab.lib.objective import RETURN
from slm_lab.report.curves import column_curve, evaluation_curve
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.rows import even_rows
from slm_lab.report.trial import signs
from slm_lab.report.trial.causes import find_causes
from slm_lab.report.trial.signs import FEWEST_ROWS, Finding, in_sessions, learning_rate_keys
from slm_lab.report.words import number

_DIVERGED = 10  # times the most that the rewards can explain


def find_troubles(trial: TrialRecord) -> list[Finding]:
    if not trial.learns:
        return []
    if trial.objective.metric == RETURN and trial.objective.goal == "min":
        return _values_diverging(trial)  # the other rules take a high return for a good one
    causes = find_causes(trial)
    # A run that learned and then collapsed also ends at the level of random play, but needs other advice.
    symptoms = _late_collapse(trial) or _no_better_than_random(trial)
    symptoms += _entropy_collapsed(trial) + _values_diverging(trial) + _seeds_disagree(trial)
    if not causes:
        return symptoms or _still_improving(trial)
    advice = "See the cause that is named first."
    return causes + [symptom._replace(advice=advice, keys=causes[0].keys) for symptom in symptoms]


def _no_better_than_random(trial: TrialRecord) -> list[Finding]:
    if not trial.finished or trial.summary.status in ("running", "killed"):
        return []
    if not all(signs.plays_like_random(trial, session) for session in trial.finished):
        return []
    best = max(signs.final_returns(session)[0] for session in trial.finished)
    evidence = f"The best final return is {number(best)}, and random play scores {number(trial.random_return)}."
    advice = "The tables point to no one cause. "
    advice += "Train for longer, and check that the observations show what the task needs."
    keys = ("env.max_frame", *learning_rate_keys(trial))
    return [Finding("no_better_than_random", "No better than random", evidence, advice, keys)]


def _late_collapse(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        name, (frames, returns) = signs.progress(session)
        if len(returns) < FEWEST_ROWS:
            return None
        steady = signs.smoothed(returns)
        peak = steady.max()
        late = returns[-max(len(returns) // 10, 2) :].max()
        gain = peak - (returns[0] if trial.random_return is None else trial.random_return)
        jitter = np.median(abs(np.diff(returns)))
        if gain <= max(4 * jitter, signs.episode_spread(session)) or peak - late < gain / 2:
            return None
        frame = frames[steady.argmax() + 1]
        return f"the {name} return held {number(peak)} around frame {frame:,.0f}, then fell to {number(returns[-1])}"

    advice = "Lower the learning rate, or let it decay. The best checkpoint keeps the weights that evaluated best."
    keys = (*learning_rate_keys(trial), "agent.net.lr_scheduler_spec")
    return in_sessions(trial, evidence, "late_collapse", "It learned, then collapsed", advice, *keys)


def _entropy_collapsed(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        frames, entropy = column_curve(even_rows(session.train), "entropy")
        if len(entropy) < FEWEST_ROWS:
            return None
        start, floor = signs.entropy_scale(trial, entropy[0])
        stays_low = np.maximum.accumulate(entropy[::-1])[::-1] < floor
        # A policy that has solved its task is rightly certain.
        if not stays_low[len(entropy) // 2] or not signs.is_stuck(trial, session):
            return None
        return (
            f"entropy fell from {number(start)} to under {number(floor)} by frame {frames[stays_low.argmax()]:,.0f} "
            f"and stayed there, while the return ended at only {number(signs.final_returns(session)[0])}"
        )

    entropy_keys = filter(trial.has_setting, ["agent.algorithm.entropy_coef_spec", "agent.algorithm.target_entropy"])
    keys = (*entropy_keys, *learning_rate_keys(trial))
    advice = "The policy stopped exploring before it was good. Reward entropy more, or lower the learning rate."
    return in_sessions(trial, evidence, "entropy_collapsed", "Entropy collapsed", advice, *keys)


def _values_diverging(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        for column in ("q_value", "value"):
            values = session.train[column].dropna().to_numpy(float) if column in session.train else np.empty(0)
            if len(values) < 2 or session.episodes.empty:
                continue
            sizes = abs(values)
            limit = _value_limit(trial, session)
            if sizes[-1] > _DIVERGED * limit and sizes[-1] >= sizes.max() / 2 and sizes[-1] > 2 * sizes[0]:
                change = f"{column} went from {number(values[0])} to {number(values[-1])}"
                return f"{change}, though the rewards seen explain a size of about {number(limit)} at most"
        return None

    target_keys = {"polyak": ["agent.net.polyak_coef"], "replace": ["agent.net.update_frequency"]}
    keys = [*learning_rate_keys(trial), "agent.net.clip_grad_val"]
    keys += target_keys.get(trial.setting("agent.net.update_type"), [])
    advice = "Estimates are feeding on themselves. Lower the learning rate, clip gradients, or slow any target net."
    return in_sessions(trial, evidence, "values_diverging", "Values are diverging", advice, *keys)


def _still_improving(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        if trial.objective.goal == "min" or trial.random_return is None or not signs.ran_in_full(session):
            return None
        episodes = session.episodes.dropna()
        quarters = [episodes[np.ceil(4 * episodes.frame / max(session.frames, 1)) == i] for i in (2, 3, 4)]
        if not all(map(len, quarters)) or len(quarters[-1]) < 3:
            return None
        second, third, last = (np.average(quarter.total_reward, weights=quarter.episodes) for quarter in quarters)
        jitter = np.mean(np.concatenate([np.diff(quarter.total_reward) for quarter in quarters]) ** 2) / 2
        noise = math.sqrt(jitter * (1 / len(quarters[0]) + 1 / len(quarters[2])))
        gain = last - trial.random_return
        if gain <= 0 or last - second < max(0.2 * gain, 2 * noise) or last - third < 0.08 * gain:
            return None
        # Training returns also rise as exploration falls, or as what was lost comes back.
        evaluations = evaluation_curve(session).y
        early = evaluations[: len(evaluations) // 2]
        if len(evaluations) >= FEWEST_ROWS and evaluations[-2:].mean() <= signs.smoothed(early).max() + 0.15 * gain:
            return None
        return f"the last three quarters of training returned {number(second)}, {number(third)} and {number(last)}"

    advice = f"Train for longer: try env.max_frame={3 * trial.setting('env.max_frame', 0)}."
    return in_sessions(trial, evidence, "still_improving", "It was still improving", advice, "env.max_frame", share=0.5)


def _seeds_disagree(trial: TrialRecord) -> list[Finding]:
    finals = sorted((s.eval_return, s.index) for s in trial.finished if s.eval_return is not None)
    if trial.one_model or trial.random_return is None or len(finals) < 2:
        return []
    low, worst = finals[0]
    high, best = finals[-1]
    spreads = [column_curve(trial.sessions[index].eval, "total_reward_std").y for index in (worst, best)]
    spread = max(values[-1] if len(values) else 0 for values in spreads)
    luck = 4 * spread / math.sqrt(trial.setting("meta.eval_episodes", 1))  # of the episodes, not of the seeds
    gain = high - trial.random_return
    if gain <= signs.episode_spread(trial.sessions[best]) or high - low <= max(gain / 2, luck):
        return []
    evidence = f"Session {best} ended at {number(high)} and session {worst} at {number(low)}, "
    evidence += f"where random play scores {number(trial.random_return)}."
    advice = "Run more seeds before you trust the mean, and train for longer in case the slow ones catch up."
    return [Finding("seeds_disagree", "The seeds disagree", evidence, advice, ("meta.max_session", "env.max_frame"))]


def _value_limit(trial: TrialRecord, session: SessionRecord) -> float:
    """Returns a generous size for a true value, in the task's units."""
    returns = session.episodes.total_reward.abs()
    lengths = session.episodes.length
    gamma = trial.setting("agent.algorithm.gamma", 0.99)
    horizon = 1 / (1 - gamma) if gamma < 1 else lengths.max()
    earned = max(returns.max(), (returns / lengths).max() * horizon)
    earned *= abs(trial.reward_scale)
    if trial.setting("env.normalize_reward") != "auto":
        return float(max(earned, horizon))  # a reward of 1 a step, as clipping or a bonus can give
    if not earned or trial.has_setting("agent.algorithm.v_max"):  # a support that follows the rewards bounds the values
        return math.inf
    if trial.setting("agent.memory.name") == "HindsightReplay" and session.episodes.total_reward.min() >= 0:
        return math.inf  # its goals pay a prize that the real ones may seldom pay
    return float(earned + _entropy_bonus(session) * horizon)


def _entropy_bonus(session: SessionRecord) -> float:
    """Returns the most that a temperature added to a step's reward."""
    if not {"alpha", "entropy"} <= set(session.train):
        return 0.0
    return float((session.train.alpha * session.train.entropy).abs().fillna(0).max())
