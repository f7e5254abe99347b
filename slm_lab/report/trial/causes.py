"""Why a trial does not learn, where its tables can tell. Each cause comes with a value to try."""

import math
from functools import partial

import numpy as np

from slm_lab.lib.games import game_metrics
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.rows import even_rows
from slm_lab.report.trial import signs
from slm_lab.report.trial.performance import is_stuck, performance_of, returns_of
from slm_lab.report.trial.signs import FEWEST_ROWS, Evidence, Finding, Performance, learning_rate_keys
from slm_lab.report.words import counted, number

_LARGE = 100  # the size of an input or a reward
_TINY = 1e-3
_USUAL_RATE = 1e-3  # for an optimiser that sets its own scale
_FEW_STEPS = 1000  # gradient steps, within which few tasks are learned
_FEW_FRAMES = 20_000
_FEWEST_BINS = 10  # of the episodes table, to say that a return never varied
_FEWEST_FRAMES = 2000  # to say that there is no reward
_MOST_FOR_A_GAME = 0.2  # of the usual weights on entropy
_EPSILON = "agent.algorithm.explore_var_spec"
_ENTROPY_COEF = "agent.algorithm.entropy_coef_spec"
_FIXED_ALPHA = "agent.algorithm.fixed_alpha"
# The lab refuses a change to one of these keys while the other is set. The value beside that one unsets it.
_OBSTACLES = {
    "env.normalize_obs": ("agent.init_from", "null"),
    "agent.net.normalize": ("agent.init_from", "null"),
    _FIXED_ALPHA: ("agent.algorithm.alpha_anneal_frames", "0"),
}
_cause = partial(signs.in_sessions, share=0.5)  # a cause that lies in the spec shows in most of its seeds


def find_causes(trial: TrialRecord) -> list[Finding]:
    """Returns the likely causes. A scale or a rate that is far out also upsets exploration, so it hides the rest."""
    rates = _rate_too_high(trial) + _rate_too_low(trial)
    scales = _observations_unscaled(trial) + _rewards_unscaled(trial)
    unrewarded = _never_rewarded(trial)
    if rates or scales:
        # No scaling fixes a task in which a random policy found no reward either.
        return rates + ([] if unrewarded and _random_policy_did_better(trial) else unrewarded) + scales
    exploration = [] if trial.summary.offline else _explored_too_little(trial) + _explored_to_the_end(trial)
    causes = _reward_misleads(trial) + exploration + unrewarded
    return causes or _too_few_steps(trial)


def _key_cause(trial: TrialRecord, kind: str, title: str, evidence: Evidence, key: str, value: str) -> list[Finding]:
    obstacle, unset = _OBSTACLES.get(key, (None, None))
    if obstacle and trial.setting(obstacle):
        return _cause(trial, evidence, kind, title, f"Try {key}={value} with {obstacle}={unset}.", key, obstacle)
    return _cause(trial, evidence, kind, title, f"Try {key}={value}.", key)


def _observations_unscaled(trial: TrialRecord) -> list[Finding]:
    pixels = trial.setting("agent.net.normalize") is False and "Conv" in trial.setting("agent.net.type", "")
    key = "agent.net.normalize" if pixels else "env.normalize_obs"
    value = "true" if pixels else "auto"
    if trial.setting(key) == value:  # then the large inputs are pixels, or the small ones constants
        return []
    evidence = partial(_size_evidence, trial, "obs_size", "the network's largest input has")
    return _key_cause(trial, "obs_unscaled", "The observations are unscaled", evidence, key, value)


def _rewards_unscaled(trial: TrialRecord) -> list[Finding]:
    if trial.setting("env.normalize_reward") == "auto" or trial.algorithm == "BC":  # which reads no rewards
        return []
    size = max((_peak(session, "reward_size") for session in trial.sessions), default=0) or 1
    advice = f"Try env.reward_scale={trial.reward_scale / size:.0e}, or env.normalize_reward=auto."
    advice += " Reports still show raw returns."
    evidence = partial(_size_evidence, trial, "reward_size", "the rewards used in training have")
    keys = ("env.reward_scale", "env.normalize_reward")
    return _cause(trial, evidence, "rewards_unscaled", "The rewards are unscaled", advice, *keys)


def _size_evidence(trial: TrialRecord, column: str, subject: str, session: SessionRecord) -> str | None:
    size = _peak(session, column)
    is_far_out = size > _LARGE or 0 < size < _TINY or (size > _LARGE / 3 and is_stuck(trial, session))
    return f"{subject} a magnitude of {number(size)}, but about 1 works best" if is_far_out else None


def _rate_too_high(trial: TrialRecord) -> list[Finding]:
    rate = _rate(trial)

    def evidence(session: SessionRecord) -> str | None:
        moved = _peak(session, "weight_change")
        kl = _peak(session, "kl")
        if rate >= 20 * _USUAL_RATE and session.summary.diverged:
            return f"with a learning rate of {rate:g}, training produced NaN or infinite values"
        is_wild = (rate >= 20 * _USUAL_RATE and moved > 3) or (rate > 3 * _USUAL_RATE and kl > 0.3)
        is_far_out = rate >= 50 * _USUAL_RATE and moved > 8 * _rate_share(trial, session)
        if not (is_far_out or (is_wild and is_stuck(trial, session))):
            return None
        policy = f", and one iteration changed the policy by a KL of {number(kl)} (0.02 is usual)" if kl > 0.1 else ""
        return (
            f"with a learning rate of {rate:g}, the weights moved by {number(moved)} times their initial size{policy}"
        )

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
        policy = (
            f", and no iteration changed the policy by a KL above {kl.max():.1g}"
            if len(kl) and kl.max() < _TINY
            else ""
        )
        return f"with a learning rate of {rate:g}, {_little_change(session)}{policy}"

    return _rate_cause(trial, evidence, "low", 10 * _USUAL_RATE if _needs_large_rate(trial) else _USUAL_RATE)


def _rate_cause(trial: TrialRecord, evidence: Evidence, direction: str, better: float) -> list[Finding]:
    keys = learning_rate_keys(trial)
    advice = f"Try {keys[0]}={better:.1g}."
    return _cause(trial, evidence, f"lr_too_{direction}", f"The learning rate is too {direction}", advice, *keys)


def _too_few_steps(trial: TrialRecord) -> list[Finding]:
    """Finds a run of few gradient steps. Such a run is taken to be too short, unless it shows that it has settled."""

    def is_brief(session: SessionRecord) -> bool:
        has_few_steps = 0 < _final(session, "opt_step") < _FEW_STEPS and len(_column(session, "weight_change")) > 0
        return has_few_steps and signs.ran_in_full(session) and not trial.setting("agent.init_from")

    def is_rising(session: SessionRecord) -> str | None:
        performance = performance_of(trial, session)
        rise = performance.rise if is_brief(session) else None
        if rise is None or performance.is_at_a_ceiling:
            return None
        gain = rise.last - rise.start
        has_settled = rise.last - rise.second < 0.2 * gain or abs(rise.last - rise.third) < 0.02 * gain
        return None if has_settled else performance.rise_in_words

    def has_not_risen(session: SessionRecord) -> str | None:
        performance = performance_of(trial, session)
        if not (is_brief(session) and performance.is_telling):
            return None
        is_kept = performance.keeps_more_than_random and not performance.shortfall
        if performance.has_risen or performance.is_at_a_ceiling or is_kept:
            return None
        hardly_moved = _final(session, "weight_change") < 0.15
        if trial.summary.offline:
            is_tiny = _final(session, "opt_step") < _FEW_STEPS / 5
            return _little_change(session) if hardly_moved or is_tiny or performance.is_like_random else None
        if not hardly_moved and session.frames > _FEW_FRAMES:  # its steps were few, but large
            return None
        score = f"{performance.name} in {performance.rows_are_of}"
        return f"after only {_steps(session)}, the {score} had not clearly improved"

    def finding(evidence: Evidence, title: str, times: int) -> list[Finding]:
        advice = f"Train for longer: try {signs.longer(trial, times)}."
        return _cause(trial, evidence, "still_improving", title, advice, "env.max_frame")

    still_rising = finding(is_rising, "The agent was still improving", 3)
    return still_rising or finding(has_not_risen, "Training had barely begun", 10)


def _little_change(session: SessionRecord) -> str:
    return f"{_steps(session)} moved the weights by only {100 * _final(session, 'weight_change'):.2g}% of their size"


def _steps(session: SessionRecord) -> str:
    return counted(int(_final(session, "opt_step")), "gradient step")


def _never_rewarded(trial: TrialRecord) -> list[Finding]:
    def evidence(session: SessionRecord) -> str | None:
        returns = _training_returns(trial, session)
        if trial.summary.offline or session.frames < _FEWEST_FRAMES or not returns.is_telling:
            return None
        if trial.opponents and not returns_of(trial, session).is_like_random and _peak(session, "reward_size"):
            return None  # a draw in every game may be the best that there is
        bins = returns.training
        usual = bins.score.median() if len(bins) else 0.0
        # A return that never varies may also be the best that there is.
        floor = returns.random.mean if returns.random else 0.0
        is_unknown = returns.random is None and usual != 0
        if is_unknown or max(usual, returns.last_score) > floor + 1e-6 * abs(floor):
            return None
        if len(bins) < _FEWEST_BINS:
            sizes = _column(session, "reward_size")
            unrewarded = len(sizes) > 1 and not sizes.any() and not bins.score.any()
            return f"no reward was seen in {session.frames:,} frames" if unrewarded else None
        count = int(bins.episodes.sum())
        others = int((~np.isclose(bins.score, usual, rtol=1e-6, atol=0)).sum())
        if others > min(count / 200, len(bins) / 10):  # a bin has the mean of its episodes, so most bins must agree
            return None
        nearly_all = f"all but about {others} of" if others else "all"
        return f"{nearly_all} {count:,} training episodes had a {returns.name} of {returns.written(usual)}"

    advice = (
        "The reward gave no signal to learn from. Check that a reward can be reached. Then reward progress toward it,"
    )
    advice += f" start some episodes near it, or train for longer with {signs.longer(trial, 10)}."
    if _could_be_curious(trial):
        advice += " To explore by curiosity, try agent.curiosity.name=RND."
    return _cause(trial, evidence, "never_rewarded", "The return never varied", advice, "env.max_frame")


def _training_returns(trial: TrialRecord, session: SessionRecord) -> Performance:
    """Returns the scores of training itself, which show whether there was any reward, in a game too."""
    return Performance(trial, session, signs.aim_of_training(trial))


def _random_policy_did_better(trial: TrialRecord) -> bool:
    """Tells whether a random policy had a better return than is usual in training."""
    returns = _training_returns(trial, trial.sessions[0])
    usual = returns.training.score.median()
    return returns.random is not None and returns.random.mean > usual + 1e-6 * abs(usual)


def _could_be_curious(trial: TrialRecord) -> bool:
    is_lagging = trial.setting("agent.algorithm.policy_lag") or trial.setting("agent.algorithm.advantage") == "vtrace"
    return trial.algorithm in ("PPO", "MAPPO") and not is_lagging and not trial.setting("agent.curiosity")


def _reward_misleads(trial: TrialRecord) -> list[Finding]:
    def against_random(aim: Performance, returns: Performance) -> str | None:
        if not (aim.final and aim.random and returns.final and returns.random) or aim.keeps_more_than_random:
            return None
        if not (aim.is_above(aim.random, aim.final) and returns.is_above(returns.final, returns.random)):
            return None
        change = f"went from a random policy's {aim.written(aim.random.mean)} to {aim.written(aim.final.mean)}"
        return f"the {aim.name} {change}{meanwhile(returns, returns.random.mean, returns.final.mean)}"

    def after_a_peak(aim: Performance, returns: Performance) -> str | None:
        stage, (frames, scores) = returns.shape
        fall = aim.fall
        if fall is None or stage != fall.stage or fall.peak - fall.late <= max(4 * fall.noise, 0.1 * abs(fall.peak)):
            return None
        at_the_peak = float(np.interp(fall.frame, frames, scores))
        if scores[-2:].min() - at_the_peak <= 4 * signs.usual_step(scores):
            return None
        return f"{aim.fall_in_words}{meanwhile(returns, at_the_peak, scores[-1])}"

    def meanwhile(returns: Performance, before: float, after: float) -> str:
        if trial.objective.metric == returns.metric:
            return ""
        return f", while the {returns.name} improved from {returns.written(before)} to {returns.written(after)}"

    def evidence(session: SessionRecord) -> str | None:
        aim = performance_of(trial, session)
        returns = returns_of(trial, session)
        return against_random(aim, returns) or after_a_peak(aim, returns)

    is_the_return = trial.objective.is_default and trial.reward_scale > 0
    is_a_result = trial.objective.metric in game_metrics(trial.opponents)  # which the reward does pay for
    if is_the_return or is_a_result or trial.algorithm == "BC":  # which reads no rewards
        return []
    advice = f"Training maximises the reward and never sees the objective, which is {trial.objective}."
    advice += " Change the reward so that it reflects the objective."
    return _cause(trial, evidence, "reward_misleads", "The reward does not match the objective", advice, "env.kwargs")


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
        # Until the first update, the network reads zeros, and so its first row may be undecided.
        early = entropy[: max(len(entropy) // 10, 1) + 1].min() if len(entropy) >= FEWEST_ROWS else entropy[0]
        if early >= floor or not (began_certain or is_stuck(trial, session)):
            return None
        return f"entropy was down to {number(early)} from the start of training, so the policy hardly explored"

    cause = partial(_key_cause, trial, "exploration_too_soon", "Exploration ended too soon")
    if _uses_epsilon(trial):
        return cause(by_epsilon, _EPSILON, _usual_schedule(trial))
    if trial.setting(_FIXED_ALPHA) is not None:
        return cause(by_entropy, _FIXED_ALPHA, "null")
    if log_std < -1:
        return cause(by_entropy, "agent.net.log_std_init", "0")
    if trial.setting("agent.net.head_gain", 1) <= 0.1 and trial.has_setting(_ENTROPY_COEF):
        return cause(by_entropy, _ENTROPY_COEF, f"{max(5 * _entropy_coef(trial), 0.02):.1g}")
    if trial.algorithm == "SimbaV2":  # which has an output layer of its own
        return []
    return cause(by_entropy, "agent.net.head_gain", "0.01")


def _explored_to_the_end(trial: TrialRecord) -> list[Finding]:
    def by_epsilon(session: SessionRecord) -> str | None:
        epsilon = _final(session, "explore_var")
        if not signs.ran_in_full(session) or epsilon < 0.5:
            return None
        return f"epsilon ended at {epsilon:.2g}, so that share of the actions was still random"

    def by_entropy(session: SessionRecord) -> str | None:
        entropy = _column(session, "entropy")
        bonus = _final(session, "entropy_coef")
        alpha = _final_alpha(trial, session)
        if not signs.ran_in_full(session) or not len(entropy) or (bonus < 0.05 and alpha < 1):
            return None
        if trial.game and (max(bonus, alpha) <= _MOST_FOR_A_GAME or not is_stuck(trial, session)):
            return None  # a game's best play may well be random
        per_dimension = 0.6 if alpha else 1.42  # 1.42 is the entropy of a standard normal
        undecided = _continuous_dimensions(trial) * per_dimension or 0.95 * signs.entropy_scale(trial, entropy[0])[0]
        if alpha > 20 * _peak(session, "reward_size") > 0:  # the bonus drowns the reward
            undecided *= 0.75
        if not (bonus or trial.setting(_FIXED_ALPHA)) or entropy[-1] < undecided:
            return None
        return (
            f"entropy ended at {number(entropy[-1])}, near that of a random policy, with an entropy weight of "
            f"{bonus or alpha:g}"
        )

    cause = partial(_key_cause, trial, "exploration_never_ended", "Exploration never ended")
    if _uses_epsilon(trial):
        return cause(by_epsilon, _EPSILON, _usual_schedule(trial))
    if trial.has_setting(_FIXED_ALPHA):
        return cause(by_entropy, _FIXED_ALPHA, "null")
    if trial.has_setting(_ENTROPY_COEF):
        better = 0.05 if trial.game else min(_entropy_coef(trial) / 10, 0.01)
        return cause(by_entropy, _ENTROPY_COEF, f"{better:.1g}")
    return []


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
