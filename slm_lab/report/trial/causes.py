"""Why a trial does not learn, where its tables can tell. Each cause comes with a value to try."""

import math
from functools import partial

import numpy as np

from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.rows import even_rows
from slm_lab.report.trial import signs
from slm_lab.report.trial.signs import Evidence, Finding, is_stuck, learning_rate_keys
from slm_lab.report.words import counted, number

_LARGE = 100  # the size of an input or a reward
_TINY = 1e-3
_USUAL_RATE = 1e-3  # for an optimiser that sets its own scale
_EPSILON = "agent.algorithm.explore_var_spec"
_ENTROPY_COEF = "agent.algorithm.entropy_coef_spec"
_FIXED_ALPHA = "agent.algorithm.fixed_alpha"
_cause = partial(signs.in_sessions, share=0.5)  # a cause that lies in the spec shows in most of its seeds


def find_causes(trial: TrialRecord) -> list[Finding]:
    """Returns the likely causes. A scale or a rate that is far out also upsets exploration, so it hides the rest."""
    causes = _observations_unscaled(trial) + _rewards_unscaled(trial) + _rate_too_high(trial) + _rate_too_low(trial)
    if causes or trial.summary.offline:  # an offline learner does not explore
        return causes
    causes = _explored_too_little(trial) + _explored_to_the_end(trial) + _never_rewarded(trial)
    return causes or _barely_began(trial)


def _key_cause(trial: TrialRecord, kind: str, title: str, evidence: Evidence, key: str, value: str) -> list[Finding]:
    return _cause(trial, evidence, kind, title, f"Try {key}={value}.", key)


def _observations_unscaled(trial: TrialRecord) -> list[Finding]:
    pixels = trial.setting("agent.net.normalize") is False and "Conv" in trial.setting("agent.net.type", "")
    key = "agent.net.normalize" if pixels else "env.normalize_obs"
    value = "true" if pixels else "auto"
    if trial.setting(key) == value:  # then the large inputs are pixels, or the small ones constants
        return []
    evidence = partial(_size_evidence, trial, "obs_size", "the net's largest input has")
    return _key_cause(trial, "obs_unscaled", "The observations are unscaled", evidence, key, value)


def _rewards_unscaled(trial: TrialRecord) -> list[Finding]:
    if trial.setting("env.normalize_reward") == "auto" or trial.algorithm == "BC":  # which reads no rewards
        return []
    size = max((_peak(session, "reward_size") for session in trial.sessions), default=0) or 1
    advice = f"Try env.reward_scale={trial.reward_scale / size:.0e}, or env.normalize_reward=auto."
    advice += " Reports still show raw returns."
    evidence = partial(_size_evidence, trial, "reward_size", "the rewards that it learns from have")
    keys = ("env.reward_scale", "env.normalize_reward")
    return _cause(trial, evidence, "rewards_unscaled", "The rewards are unscaled", advice, *keys)


def _size_evidence(trial: TrialRecord, column: str, subject: str, session: SessionRecord) -> str | None:
    size = _peak(session, column)
    is_far_out = size > _LARGE or 0 < size < _TINY or (size > _LARGE / 3 and is_stuck(trial, session))
    return f"{subject} a size of {number(size)}, where about 1 is best" if is_far_out else None


def _rate_too_high(trial: TrialRecord) -> list[Finding]:
    rate = _rate(trial)

    def evidence(session: SessionRecord) -> str | None:
        moved = _peak(session, "weight_change")
        kl = _peak(session, "kl")
        if rate >= 20 * _USUAL_RATE and session.summary.diverged:
            return f"at a rate of {rate:g}, training left the range of numbers"
        is_wild = (rate >= 20 * _USUAL_RATE and moved > 3) or (rate > 3 * _USUAL_RATE and kl > 0.3)
        if not ((is_wild and is_stuck(trial, session)) or (rate >= 50 * _USUAL_RATE and moved > 8)):
            return None
        policy = f", and a round moved the policy by a KL of {number(kl)}, where 0.02 is usual" if kl > 0.1 else ""
        return f"at a rate of {rate:g}, the weights moved by {number(moved)} times their first size{policy}"

    return _rate_cause(trial, evidence, "high", rate / 30 if _needs_large_rate(trial) else min(rate / 10, _USUAL_RATE))


def _rate_too_low(trial: TrialRecord) -> list[Finding]:
    rate = _rate(trial)
    low_rate = _USUAL_RATE if _needs_large_rate(trial) else _USUAL_RATE / 20

    def evidence(session: SessionRecord) -> str | None:
        moved = _column(session, "weight_change")
        if not (len(moved) and _peak(session, "opt_step") > 0 and 0 < rate < low_rate):
            return None
        # An unfinished run has time yet, and one that starts from trained weights may have little to learn.
        had_to_learn = is_stuck(trial, session) or not trial.setting("agent.init_from")
        should_have_moved = session.summary.status == "finished" and had_to_learn
        is_frozen = moved[-1] <= 10 * _TINY and rate < _USUAL_RATE / 500
        if moved[-1] > 0.15 * _rate_share(trial, session) or not (should_have_moved or is_frozen):
            return None
        kl = _column(session, "kl")
        policy = f", and no round moved the policy by a KL above {kl.max():.1g}" if len(kl) and kl.max() < _TINY else ""
        return f"at a rate of {rate:g}, {_little_change(session)}{policy}"

    return _rate_cause(trial, evidence, "low", 10 * _USUAL_RATE if _needs_large_rate(trial) else _USUAL_RATE)


def _rate_cause(trial: TrialRecord, evidence: Evidence, direction: str, better: float) -> list[Finding]:
    keys = learning_rate_keys(trial)
    advice = f"Try {keys[0]}={better:.1g}."
    return _cause(trial, evidence, f"lr_too_{direction}", f"The learning rate is too {direction}", advice, *keys)


def _barely_began(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        moved = _column(session, "weight_change")
        if not signs.ran_in_full(session) or trial.setting("agent.init_from") or not len(moved):
            return None
        hardly_moved = moved[-1] < 0.15 * _rate_share(trial, session)
        if hardly_moved and 0 < _final(session, "opt_step") < 1000 and signs.trains_like_random(trial, session):
            return f"{_little_change(session)}, and training still scored as random play does"
        return None

    advice = f"Train for longer: try env.max_frame={10 * trial.setting('env.max_frame', 0)}."
    return _cause(trial, evidence, "still_improving", "It had barely begun", advice, "env.max_frame")


def _little_change(session: SessionRecord) -> str:
    steps = counted(int(_final(session, "opt_step")), "gradient step")
    return f"{steps} moved the weights by only {100 * _final(session, 'weight_change'):.2g}% of their size"


def _never_rewarded(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        episodes = session.episodes.dropna()
        count = episodes.episodes.sum()
        if count < 10:
            sizes = _column(session, "reward_size")
            unrewarded = len(sizes) > 1 and not sizes.any() and not episodes.total_reward.any()
            return f"no reward was seen in {session.frames:,} frames" if unrewarded else None
        usual = episodes.total_reward.median()
        others = int((~np.isclose(episodes.total_reward, usual, rtol=1e-6, atol=0)).sum())
        at_the_floor = usual == 0 if trial.random_return is None else usual <= trial.random_return + 1e-6 * abs(usual)
        if not at_the_floor or others > count / 200:
            return None
        nearly_all = f"all but about {others} of" if others else "all"
        return f"{nearly_all} {int(count):,} training episodes had a return of {number(usual)}"

    advice = "Nothing told good actions from bad. Check that the reward can be reached; then reward progress toward it,"
    advice += " start some episodes near it, or search for longer"
    advice += f" with env.max_frame={10 * trial.setting('env.max_frame', 0)}."
    if not trial.setting("agent.curiosity"):
        advice += " PPO can explore by curiosity, with agent.curiosity.name=RND."
    keys = ("env.wrappers", "env.max_t", "env.max_frame")
    return _cause(trial, evidence, "never_rewarded", "Its return never varied", advice, *keys)


def _explored_too_little(trial: TrialRecord) -> list[Finding]:
    log_std = trial.setting("agent.net.log_std_init") or 0

    def by_epsilon(session: SessionRecord) -> str | None:
        start, end, step = (trial.setting(f"{_EPSILON}.{key}") for key in ("start_val", "end_val", "end_step"))
        if start <= 0.01 and (end or 0) <= 0.01:
            return f"epsilon was never above {max(start, end or 0):g}"
        is_brief = end is not None and end <= 0.05 and (step or math.inf) <= session.frames / 100
        return f"epsilon had fallen to {end:g} by frame {step:,}" if is_brief and is_stuck(trial, session) else None

    def by_entropy(session: SessionRecord) -> str | None:
        entropy = _column(session, "entropy")
        moved = _column(session, "weight_change")
        if not (len(entropy) and len(moved)) or trial.action_space.get("masked") or trial.setting("agent.init_from"):
            return None
        dimensions = _continuous_dimensions(trial)
        floor = -2.0 * dimensions if dimensions else signs.entropy_scale(trial, entropy[0])[1]
        # A policy that has quickly solved its task is rightly certain, but its weights have moved.
        began_certain = moved[-1] < 0.05 * _rate_share(trial, session) or log_std < -3.5
        if entropy[0] >= floor or not (began_certain or is_stuck(trial, session)):
            return None
        return f"entropy was already down to {number(entropy[0])} in the first row, and the policy tried little else"

    cause = partial(_key_cause, trial, "exploration_too_soon", "Exploration ended too soon")
    if _uses_epsilon(trial):
        return cause(by_epsilon, _EPSILON, _usual_schedule(trial))
    if trial.setting(_FIXED_ALPHA) is not None:
        return cause(by_entropy, _FIXED_ALPHA, "null")
    if log_std < -1:
        return cause(by_entropy, "agent.net.log_std_init", "0")
    if trial.setting("agent.net.head_gain", 1) <= 0.1 and trial.has_setting(_ENTROPY_COEF):
        return cause(by_entropy, _ENTROPY_COEF, f"{max(5 * _entropy_coef(trial), 0.02):.1g}")
    return cause(by_entropy, "agent.net.head_gain", "0.01")


def _explored_to_the_end(trial: TrialRecord) -> list[Finding]:
    def by_epsilon(session: SessionRecord) -> str | None:
        epsilon = _final(session, "explore_var")
        if not signs.ran_in_full(session) or epsilon < 0.5:
            return None
        return f"epsilon ended at {epsilon:.2g}, so that share of its actions was random"

    def by_entropy(session: SessionRecord) -> str | None:
        entropy = _column(session, "entropy")
        bonus = _final(session, "entropy_coef")
        alpha = _final_alpha(trial, session)
        if not signs.ran_in_full(session) or not len(entropy) or (bonus < 0.05 and alpha < 1):
            return None
        per_dimension = 0.6 if alpha else 1.42  # 1.42 is the entropy of a standard normal
        undecided = _continuous_dimensions(trial) * per_dimension or 0.95 * signs.entropy_scale(trial, entropy[0])[0]
        if alpha > 20 * _peak(session, "reward_size") > 0:  # the bonus drowns the reward
            undecided *= 0.75
        if not (bonus or trial.setting(_FIXED_ALPHA)) or entropy[-1] < undecided:
            return None
        return f"entropy ended at {number(entropy[-1])}, near random play's, under a weight of {bonus or alpha:g}"

    cause = partial(_key_cause, trial, "exploration_never_ended", "Exploration never ended")
    if _uses_epsilon(trial):
        return cause(by_epsilon, _EPSILON, _usual_schedule(trial))
    if trial.has_setting(_FIXED_ALPHA):
        return cause(by_entropy, _FIXED_ALPHA, "null")
    return cause(by_entropy, _ENTROPY_COEF, f"{min(_entropy_coef(trial) / 10, 0.01):.1g}")


def _column(session: SessionRecord, name: str) -> np.ndarray:
    if name not in session.train:
        return np.empty(0)
    values = even_rows(session.train[["frame", name]])[name].to_numpy(float)
    return values[np.isfinite(values)]


def _peak(session: SessionRecord, name: str) -> float:
    return _column(session, name).max(initial=0)


def _final(session: SessionRecord, name: str) -> float:
    return _column(session, name)[-1:].max(initial=0)


def _rate(trial: TrialRecord) -> float:
    return float(trial.setting(learning_rate_keys(trial)[0]) or 0)


def _rate_share(trial: TrialRecord, session: SessionRecord) -> float:
    """Returns the mean learning rate as a share of the spec's. A rate that decays moves the weights less."""
    rates = _column(session, "lr")
    return min(rates.mean() / _rate(trial), 1.0) if len(rates) and _rate(trial) else 1.0


def _final_alpha(trial: TrialRecord, session: SessionRecord) -> float:
    """Returns the last temperature. A fixed one is in the units of `reward_size`, which its column may not be."""
    fixed = trial.setting(_FIXED_ALPHA)
    if fixed is None or trial.setting("env.normalize_reward") != "auto":
        return _final(session, "alpha")
    anneal_frames = trial.setting("agent.algorithm.alpha_anneal_frames") or math.inf
    return float(fixed * max(1 - session.frames / anneal_frames, 0))


def _needs_large_rate(trial: TrialRecord) -> bool:
    """Tells whether the optimiser's steps are only as large as its gradients."""
    return trial.setting("agent.net.optim_spec.name") in ("SGD", "ASGD", "Adadelta")


def _uses_epsilon(trial: TrialRecord) -> bool:
    chosen = trial.setting("agent.algorithm.action_policy") == "epsilon_greedy" and not trial.setting("agent.net.noisy")
    return chosen and trial.setting(f"{_EPSILON}.start_val") is not None


def _entropy_coef(trial: TrialRecord) -> float:
    return float(trial.setting(f"{_ENTROPY_COEF}.start_val") or 0)


def _continuous_dimensions(trial: TrialRecord) -> int:
    space = trial.action_space
    return math.prod(space.get("env_shape", ())) if space.get("kind") == "continuous" else 0


def _usual_schedule(trial: TrialRecord) -> str:
    return f'{{"name":"linear_decay","start_val":1,"end_val":0.02,"end_step":{trial.setting("env.max_frame", 0) // 5}}}'
