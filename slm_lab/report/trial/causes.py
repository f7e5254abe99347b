"""Why a trial does not learn, where its tables can tell. Each cause comes with a value to try."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.trial.signs import Finding, entropy_scale, in_sessions, is_stuck, learning_rates, trains_like_random
from slm_lab.report.words import counted, number

_LARGE, _TINY = 100, 1e-3  # sizes of inputs and rewards
_USUAL_RATE = 1e-3  # for an optimiser that sets its own scale
_EPSILON = "agent.algorithm.explore_var_spec"


def find_causes(trial: TrialRecord) -> list[Finding]:
    """A scale or a rate that is far out also upsets exploration, so it comes first, and hides what follows from it."""
    first = [found for rule in (_observations, _rewards, _rate_too_high, _rate_too_low) if (found := rule(trial))]
    if trial.summary.offline:  # it does not explore
        return first
    later = (found for rule in (_explored_too_little, _explored_to_the_end, _never_rewarded) if (found := rule(trial)))
    return first or list(later) or list(filter(None, [_barely_began(trial)]))


def _observations(trial: TrialRecord) -> Finding | None:
    pixels = trial.setting("agent.net.normalize") is False and "Conv" in trial.setting("agent.net.type", "")
    key = "agent.net.normalize" if pixels else "env.normalize_obs"
    finding = Finding("obs_unscaled", "The observations are unscaled", "", f"Try {key}=true.", (key,))
    return _found(trial, partial(_scale, "obs_size", "the net's largest input has"), finding)


def _rewards(trial: TrialRecord) -> Finding | None:
    if trial.setting("agent.algorithm.name") in ("SimbaV2", "BC"):  # one scales them itself, and one reads none
        return None
    size = max((_column(session, "reward_size").max(initial=0) for session in trial.sessions), default=0) or 1
    present = scale if isinstance(scale := trial.setting("env.reward_scale"), int | float) else 1
    advice = f"Try env.reward_scale={present / size:.0e}, or env.normalize_reward=true. Reports still show raw returns."
    finding = Finding(
        "rewards_unscaled", "The rewards are unscaled", "", advice, ("env.reward_scale", "env.normalize_reward")
    )
    return _found(trial, partial(_scale, "reward_size", "the rewards that it learns from have"), finding)


def _scale(column: str, subject: str, trial: TrialRecord, session: SessionRecord) -> str | None:
    size = _column(session, column).max(initial=0)
    far = size > _LARGE or 0 < size < _TINY or (size > _LARGE / 3 and is_stuck(trial, session))
    return f"{subject} a size of {number(size)}, where about 1 is best" if far else None


def _rate_too_high(trial: TrialRecord) -> Finding | None:
    rate = _rate(trial)

    def evidence(trial: TrialRecord, session: SessionRecord) -> str | None:
        moved, kl = (_column(session, name).max(initial=0) for name in ("weight_change", "kl"))
        if rate >= 20 * _USUAL_RATE and any(word in (session.summary.error or "") for word in ("loss", "gradient")):
            return f"at a rate of {rate:g}, training left the range of numbers"
        wild = (rate >= 20 * _USUAL_RATE and moved > 3) or (rate > 3 * _USUAL_RATE and kl > 0.3)
        if not ((wild and is_stuck(trial, session)) or (rate >= 50 * _USUAL_RATE and moved > 8)):
            return None
        steps = f", and a round moved the policy by a KL of {number(kl)}, where 0.02 is usual" if kl > 0.1 else ""
        return f"at a rate of {rate:g}, the weights moved by {number(moved)} times their first size{steps}"

    better = rate / 30 if _is_plain(trial) else min(rate / 10, _USUAL_RATE)
    return _found(trial, evidence, _about_the_rate(trial, "high", better))


def _rate_too_low(trial: TrialRecord) -> Finding | None:
    rate, plain = _rate(trial), _is_plain(trial)

    def evidence(trial: TrialRecord, session: SessionRecord) -> str | None:
        moved, steps, kl = (_column(session, name) for name in ("weight_change", "opt_step", "kl"))
        if not (len(moved) and steps.max(initial=0) > 0 and 0 < rate < (_USUAL_RATE if plain else _USUAL_RATE / 20)):
            return None
        # An unfinished run has time yet, and one that starts from trained weights may have little to learn.
        settled = session.summary.status == "finished" and (
            is_stuck(trial, session) or not trial.setting("agent.init_from")
        )
        if moved[-1] > (0.15 if settled else 10 * _TINY) or not (settled or rate < _USUAL_RATE / 500):
            return None
        policy = f", and no round moved the policy by a KL above {kl.max():.1g}" if len(kl) and kl.max() < _TINY else ""
        change = f"moved the weights by only {100 * moved[-1]:.2g}% of their size"
        return f"at a rate of {rate:g}, {counted(int(steps[-1]), 'gradient step')} {change}{policy}"

    return _found(trial, evidence, _about_the_rate(trial, "low", 10 * _USUAL_RATE if plain else _USUAL_RATE))


def _about_the_rate(trial: TrialRecord, way: str, better: float) -> Finding:
    keys = tuple(learning_rates(trial))
    return Finding(f"lr_too_{way}", f"The learning rate is too {way}", "", f"Try {keys[0]}={better:.1g}.", keys)


def _barely_began(trial: TrialRecord) -> Finding | None:
    def evidence(trial: TrialRecord, session: SessionRecord) -> str | None:
        moved, steps = _column(session, "weight_change"), _column(session, "opt_step")
        if session.summary.status != "finished" or session.summary.stopped_by or trial.setting("agent.init_from"):
            return None
        if not (len(moved) and moved[-1] < 0.15 and 0 < steps[-1] < 1000 and trains_like_random(trial, session)):
            return None
        change = f"moved the weights by only {100 * moved[-1]:.2g}% of their size"
        return f"{counted(int(steps[-1]), 'gradient step')} {change}, and training still scored as random play does"

    advice = f"Train for longer: try env.max_frame={10 * trial.setting('env.max_frame', 0)}."
    return _found(trial, evidence, Finding("still_improving", "It had barely begun", "", advice, ("env.max_frame",)))


def _never_rewarded(trial: TrialRecord) -> Finding | None:
    def evidence(trial: TrialRecord, session: SessionRecord) -> str | None:
        episodes, sizes = session.episodes.dropna(), _column(session, "reward_size")
        if episodes.episodes.sum() < 10:
            return (
                f"no reward was seen in {session.frames:,} frames"
                if len(sizes) > 1 and not (sizes.any() or episodes.total_reward.any())
                else None
            )
        usual = episodes.total_reward.median()
        others = int((~np.isclose(episodes.total_reward, usual, rtol=1e-6, atol=0)).sum())
        at_the_floor = usual == 0 if trial.random_return is None else usual <= trial.random_return + 1e-6 * abs(usual)
        if not at_the_floor or others > episodes.episodes.sum() / 200:
            return None
        count = f"{int(episodes.episodes.sum()):,} training episodes"
        return f"all {f'but about {others} of ' if others else ''}{count} had a return of {number(usual)}"

    frames = 10 * trial.setting("env.max_frame", 0)
    advice = (
        "Nothing told good actions from bad. Check that the reward can be reached; then reward progress toward it, "
    )
    advice += f"start some episodes near it, or search for longer with env.max_frame={frames}."
    if not trial.setting("agent.curiosity"):
        advice += " PPO can explore by curiosity, with agent.curiosity.name=RND."
    finding = Finding(
        "never_rewarded", "Its return never varied", "", advice, ("env.wrappers", "env.max_t", "env.max_frame")
    )
    return _found(trial, evidence, finding)


def _explored_too_little(trial: TrialRecord) -> Finding | None:
    def by_epsilon(trial: TrialRecord, session: SessionRecord) -> str | None:
        start, end, step = (trial.setting(f"{_EPSILON}.{key}") for key in ("start_val", "end_val", "end_step"))
        if start <= 0.01 and (end or 0) <= 0.01:
            return f"epsilon was never above {max(start, end or 0):g}"
        brief = end is not None and end <= 0.05 and (step or math.inf) <= session.frames / 100
        return f"epsilon had fallen to {end:g} by frame {step:,}" if brief and is_stuck(trial, session) else None

    def by_entropy(trial: TrialRecord, session: SessionRecord) -> str | None:
        entropy, moved = _column(session, "entropy"), _column(session, "weight_change")
        if not (len(entropy) and len(moved)) or trial.action_space.get("masked") or trial.setting("agent.init_from"):
            return None
        floor = -2.0 * sides if (sides := _sides(trial)) else entropy_scale(trial, entropy[0])[1]
        # A policy that has quickly solved its task is rightly certain, but its weights have moved.
        born_so = moved[-1] < 0.05 or (trial.setting("agent.net.log_std_init") or 0) < -3.5
        if entropy[0] >= floor or not (born_so or is_stuck(trial, session)):
            return None
        return f"entropy was already down to {number(entropy[0])} in the first row, and the policy tried little else"

    if _uses_epsilon(trial):
        rule, key, value = by_epsilon, _EPSILON, _usual_schedule(trial)
    elif trial.setting("agent.algorithm.fixed_alpha") is not None:
        rule, key, value = by_entropy, "agent.algorithm.fixed_alpha", "null"
    elif (trial.setting("agent.net.log_std_init") or 0) < -1:
        rule, key, value = by_entropy, "agent.net.log_std_init", "0"
    else:
        rule, key, value = by_entropy, "agent.net.head_gain", "0.01"
        if trial.setting(key, 1) <= 0.1 and trial.has_setting("agent.algorithm.entropy_coef_spec"):
            key, value = "agent.algorithm.entropy_coef_spec", f"{max(5 * _bonus(trial), 0.02):.1g}"
    return _found(
        trial, rule, Finding("exploration_too_soon", "Exploration ended too soon", "", f"Try {key}={value}.", (key,))
    )


def _explored_to_the_end(trial: TrialRecord) -> Finding | None:
    def evidence(trial: TrialRecord, session: SessionRecord) -> str | None:
        if session.summary.status != "finished" or session.summary.stopped_by:
            return None
        if _uses_epsilon(trial):
            epsilon = _column(session, "explore_var")[-1:].max(initial=0)
            return (
                f"epsilon ended at {epsilon:.2g}, so that share of its actions was random" if epsilon >= 0.5 else None
            )
        entropy, sides = _column(session, "entropy"), _sides(trial)
        bonus, alpha = (_column(session, name)[-1:].max(initial=0) for name in ("entropy_coef", "alpha"))
        if not len(entropy) or (bonus < 0.05 and alpha < 1):
            return None
        # The last is that of a deviation of 1.
        undecided = 0.95 * entropy_scale(trial, entropy[0])[0] if not sides else sides * (0.6 if alpha else 1.42)
        if alpha > 20 * _column(session, "reward_size").max(initial=0) > 0:  # the bonus drowns the reward
            undecided *= 0.75
        fixed = bonus or trial.setting("agent.algorithm.fixed_alpha")
        held_up = f"entropy ended at {number(entropy[-1])}, near random play's, under a weight of {bonus or alpha:g}"
        return held_up if fixed and entropy[-1] >= undecided else None

    if _uses_epsilon(trial):
        key, value = _EPSILON, _usual_schedule(trial)
    elif trial.has_setting("agent.algorithm.fixed_alpha"):
        key, value = "agent.algorithm.fixed_alpha", "null"
    else:
        key, value = "agent.algorithm.entropy_coef_spec", f"{min(_bonus(trial) / 10, 0.01):.1g}"
    return _found(
        trial,
        evidence,
        Finding("exploration_never_ended", "Exploration never ended", "", f"Try {key}={value}.", (key,)),
    )


def _found(
    trial: TrialRecord, evidence: Callable[[TrialRecord, SessionRecord], str | None], finding: Finding
) -> Finding | None:
    """A cause in the spec shows in most of its seeds."""
    return in_sessions(trial, partial(evidence, trial), finding, most=True)


def _column(session: SessionRecord, name: str) -> np.ndarray:
    values = session.train[name].to_numpy(float) if name in session.train else np.empty(0)
    return values[np.isfinite(values)]


def _rate(trial: TrialRecord) -> float:
    return float(trial.setting(learning_rates(trial)[0]) or 0)


def _is_plain(trial: TrialRecord) -> bool:
    """Whether its optimiser's steps are as large as its gradients, so that it needs a larger rate."""
    return trial.setting("agent.net.optim_spec.name") in ("SGD", "ASGD", "Adadelta")


def _uses_epsilon(trial: TrialRecord) -> bool:
    chosen = trial.setting("agent.algorithm.action_policy") == "epsilon_greedy" and not trial.setting("agent.net.noisy")
    return chosen and trial.setting(f"{_EPSILON}.start_val") is not None


def _bonus(trial: TrialRecord) -> float:
    return float(trial.setting("agent.algorithm.entropy_coef_spec.start_val") or 0)


def _sides(trial: TrialRecord) -> int:
    """The dimensions of a continuous action, and 0 for any other."""
    space = trial.action_space
    return math.prod(space.get("env_shape", ())) if space.get("kind") == "continuous" else 0


def _usual_schedule(trial: TrialRecord) -> str:
    return f'{{"name":"linear_decay","start_val":1,"end_val":0.02,"end_step":{trial.setting("env.max_frame", 0) // 5}}}'
