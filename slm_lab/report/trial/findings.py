"""Findings: problems that a trial's tables show clearly. A doubtful case is left out, to avoid false alarms."""

import math

import numpy as np

from slm_lab.lib.games import RANDOM
from slm_lab.lib.objective import AGENT_RETURN
from slm_lab.report.curves import column_curve
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.rows import even_rows
from slm_lab.report.trial import signs
from slm_lab.report.trial.causes import find_causes
from slm_lab.report.trial.limits import unkept_limits
from slm_lab.report.trial.performance import performance_of, returns_of
from slm_lab.report.trial.signs import FEWEST_ROWS, Finding, in_sessions, learning_rate_keys
from slm_lab.report.words import number

_DIVERGED = 10  # times the most that the rewards can explain


def find_troubles(trial: TrialRecord) -> list[Finding]:
    """Returns a trial's findings, with likely causes before their symptoms."""
    if not trial.learns or trial.is_estimated:  # the rules need episodes that were played
        return []
    causes = find_causes(trial)
    collapse = _late_collapse(trial)
    troubles = _entropy_collapsed(trial) + _values_diverging(trial) + _seeds_disagree(trial)
    if not (causes or collapse or troubles):
        causes = _still_improving(trial)
    # A run that learned and then collapsed also ends at the level of a random policy, but needs other advice.
    symptoms = (collapse or _no_better_than_random(trial)) + troubles
    if causes:
        advice = "The first finding gives the likely cause."
        symptoms = [symptom._replace(advice=advice, keys=causes[0].keys) for symptom in symptoms]
    return _rivals_as_a_team(trial) + causes + symptoms + (unkept_limits(trial) if _has_ended(trial) else [])


def _has_ended(trial: TrialRecord) -> bool:
    return bool(trial.finished) and trial.summary.status not in ("running", "killed")


def _rivals_as_a_team(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        if not signs.are_rivals(trial, session):
            return None
        return "one agent gained what another lost, so their returns do not show whether they play well"

    groups = (trial.spaces.get("multi_agent") or {}).get("groups", ())
    if len(groups) != 1 or trial.algorithm == "MAPPO" or trial.setting("env.subprocesses"):  # no game can be made
        return []
    advice = "Try agent.self_play=true, which scores the policy against fixed opponents."
    if trial.objective.metric.startswith(AGENT_RETURN):
        advice += " Leave out meta.objective: one side's return also rises as the other gets worse."
    return in_sessions(trial, evidence, "rivals", "The agents play against each other", advice, "agent.self_play")


def _no_better_than_random(trial: TrialRecord) -> list[Finding]:
    performances = [performance_of(trial, session) for session in trial.finished]
    if not _has_ended(trial) or not all(performance.is_like_random for performance in performances):
        return []
    best = max(performances, key=lambda performance: performance.last_score)
    random = number(trial.random[best.metric])
    evidence = (
        f"The best final {best.name} is {best.written(best.last_score)}, and that of a random policy is {random}."
    )
    doubted = "the logs contain good episodes" if trial.summary.offline else "the observations show what the task needs"
    advice = f"The training metrics show no clear cause. Train for longer, and check that {doubted}."
    if trial.opponents and RANDOM not in trial.opponents.values():
        advice += f" The opponents may be too strong to show a gain: add {RANDOM} to meta.opponents."
    keys = ("env.max_frame", *learning_rate_keys(trial))
    return [Finding("no_better_than_random", "No better than random", evidence, advice, keys)]


def _late_collapse(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        performance = performance_of(trial, session)
        fall = performance.fall
        if fall is None:
            return None
        start = performance.start(fall.stage)
        gain = fall.peak - (start.mean if start else performance.shape[1].y[0])
        if gain <= max(4 * fall.noise, performance.least_gain) or fall.peak - fall.late < gain / 2:
            return None
        return performance.fall_in_words

    advice = "Lower the learning rate, or let it decay. The best checkpoint keeps the weights that evaluated best."
    keys = (*learning_rate_keys(trial), "agent.net.lr_scheduler_spec")
    return in_sessions(trial, evidence, "late_collapse", "The agent learned, then collapsed", advice, *keys)


def _entropy_collapsed(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        frames, entropy = column_curve(even_rows(session.train), "entropy")
        if len(entropy) < FEWEST_ROWS:
            return None
        start, floor = signs.entropy_scale(trial, entropy[0])
        stays_low = np.maximum.accumulate(entropy[::-1])[::-1] < floor
        returns = returns_of(trial, session)
        # A policy that has solved its task is rightly certain, as is one that copies a dataset.
        if not stays_low[len(entropy) // 2] or not returns.is_stuck or trial.summary.offline:
            return None
        return (
            f"entropy fell from {number(start)} to under {number(floor)} by frame {frames[stays_low.argmax()]:,.0f} "
            f"and stayed there, while the {returns.name} ended at only {returns.written(returns.last_score)}"
        )

    target = "entropy_anneal" if trial.setting("agent.algorithm.entropy_anneal") else "target_entropy"
    entropy_keys = filter(trial.has_setting, ["agent.algorithm.entropy_coef_spec", f"agent.algorithm.{target}"])
    keys = (*entropy_keys, *learning_rate_keys(trial))
    advice = "The policy stopped exploring before it was good. Raise the entropy bonus, or lower the learning rate."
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
                return f"{change}, though the observed rewards justify a magnitude of at most about {number(limit)}"
        return None

    target_keys = {"polyak": ["agent.net.polyak_coef"], "replace": ["agent.net.update_frequency"]}
    keys = [*learning_rate_keys(trial), "agent.net.clip_grad_val"]
    keys += target_keys.get(trial.setting("agent.net.update_type"), [])
    advice = (
        "Bootstrapping is amplifying the critic's errors. "
        "Lower the learning rate, clip gradients, or update the target network more slowly."
    )
    return in_sessions(trial, evidence, "values_diverging", "Values are diverging", advice, *keys)


def _still_improving(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        performance = performance_of(trial, session)
        rise = performance.rise if signs.ran_in_full(session) else None
        if rise is None or performance.is_at_a_ceiling:
            return None
        gain = max(rise.last, performance.last_score) - rise.start
        if rise.last - rise.second < max(0.25 * gain, 2 * rise.noise) or rise.last - rise.third < 0.08 * gain:
            return None
        # Training scores also rise as exploration falls, or as what was lost comes back.
        evaluations = performance.evaluations.y
        if len(evaluations) >= FEWEST_ROWS:
            early_peak = signs.smoothed(evaluations[: len(evaluations) // 2]).max()
            if evaluations[-2:].mean() <= early_peak + 0.15 * gain:
                return None
        return performance.rise_in_words

    advice = f"Train for longer: try {signs.longer(trial, 3)}."
    title = "The agent was still improving"
    return in_sessions(trial, evidence, "still_improving", title, advice, "env.max_frame", share=0.5)


def _seeds_disagree(trial: TrialRecord) -> list[Finding]:
    performances = [performance_of(trial, session) for session in trial.finished]
    performances = sorted((each for each in performances if each.final), key=lambda each: each.last_score)
    if trial.one_model or len(performances) < 2:
        return []
    worst = performances[0]
    best = performances[-1]
    if not (best.random and best.final) or best.shortfall > worst.shortfall:  # then the best score is no better
        return []
    start = best.start("evaluation") or best.random
    gain = best.last_score - start.mean
    spread = max(worst.evaluation_spread, best.evaluation_spread)
    luck = 4 * spread / math.sqrt(best.final.episodes)  # of the episodes, not of the seeds
    if gain <= best.least_gain or best.last_score - worst.last_score <= max(gain / 2, luck):
        return []
    evidence = (
        f"Session {best.session.index} ended at {best.written(best.last_score)} and session {worst.session.index} at "
        f"{worst.written(worst.last_score)}, where the {best.name} of a random policy is "
        f"{best.written(best.random.mean)}."
    )
    advice = "Run more seeds before you trust the mean, and train for longer in case the slow seeds catch up."
    return [Finding("seeds_disagree", "The seeds disagree", evidence, advice, ("meta.max_session", "env.max_frame"))]


def _value_limit(trial: TrialRecord, session: SessionRecord) -> float:
    """Returns a generous size for a true value, in the task's units."""
    returns = session.episodes.total_reward.abs()
    lengths = session.episodes.length
    gamma = trial.setting("agent.algorithm.gamma", 0.99)
    horizon = 1 / (1 - gamma) if gamma < 1 else lengths.max()
    earned = max(returns.max(), (returns / lengths).max() * horizon)
    if trial.opponents:  # wins and losses cancel in the mean of a row's episodes
        earned = max([earned, *(session.eval.total_reward.abs() + 3 * session.eval.total_reward_std).dropna()])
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
