"""An estimate from logs, in words: beside the logs' own mean, or the reason why there is none."""

from collections.abc import Sequence
from statistics import fmean

from slm_lab.lib.estimates import Gap, difference, judge
from slm_lab.lib.objective import RETURN
from slm_lab.lib.stats import Interval
from slm_lab.report.gaps import Difference
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.words import counted, interval_texts, number
from slm_lab.runs.samples import policy_sample
from slm_lab.runs.summary import LogEstimate, LoggedAction

_MOST_ACTIONS = 4


def estimate_of(sessions: Sequence[SessionRecord]) -> LogEstimate | None:
    """Returns what the logs say of the first of these sessions that has been evaluated."""
    return next((session.summary.estimate for session in sessions if session.summary.estimate), None)


def refusal_of(sessions: Sequence[SessionRecord]) -> str | None:
    refusals = (session.summary.estimate.refusal for session in sessions if session.summary.estimate)
    return next(filter(None, refusals), None)


def logs_mean(trial: TrialRecord) -> str:
    estimate = estimate_of(trial.sessions)
    return f"The logs' own mean return is {number(fmean(estimate.logged_returns))}." if estimate else ""


def estimated_returns(sessions: Sequence[SessionRecord]) -> list[float]:
    """Returns each episode's estimate, as the mean of the sessions that have one."""
    played = [session.summary.eval_episodes for session in sessions]
    rows = [episodes.values[RETURN] for episodes in played if episodes and episodes.values[RETURN]]
    return [fmean(value or 0.0 for value in values) for values in zip(*rows, strict=True)]


def gap_to_logs(returns: Sequence[float], estimate: LogEstimate) -> Gap:
    """Returns the estimate less the logs' own mean, episode by episode."""
    samples = [policy_sample(values, {}, RETURN) for values in (returns, estimate.logged_returns)]
    return judge([difference(*samples)])[0]


def against_logs(returns: Sequence[float], estimate: LogEstimate, sign: int) -> list[str]:
    """Returns the sentences that go with an estimate, or with its lack."""
    logged = fmean(estimate.logged_returns)
    episodes = f"{counted(len(estimate.logged_returns), 'episode')} of up to {counted(estimate.horizon, 'step')}"
    sentences = [f"The logs' own mean return is {number(logged)}, in {episodes}."]
    if returns:
        gap = gap_to_logs(returns, estimate)
        verdict = "better" if sign * gap.mean > 0 else "worse"
        opening = f"By this estimate the policy is {verdict}" if gap.is_shown else "The policy cannot be told from them"
        sentences.append(f"{opening}: its return is {Difference(gap.interval, logged).than('the logs')}.")
    sentences += map(_action_words, estimate.actions[:_MOST_ACTIONS])
    if estimate.effective_episodes is not None:
        sentences.append(_doubly_robust_words(estimate, estimate.effective_episodes))
    return sentences + estimate.doubts


def _action_words(action: LoggedAction) -> str:
    if action.is_choice:
        return f"Its {action.name} differs from the logged one at {action.distance:.0%} of the steps."
    distance = f"Its {action.name} is {number(action.distance)} from the logged one"
    return f"{distance} (root mean square), whose own deviation is {number(action.spread)}."


def _doubly_robust_words(estimate: LogEstimate, effective: float) -> str:
    size = f"its effective sample size is {effective:.3g} episodes"
    if estimate.doubly_robust is None:
        return f"There is no doubly robust estimate: {size}."
    mean, *ends = interval_texts(Interval(*estimate.doubly_robust))
    interval = f" (95% interval {' to '.join(ends)})" if ends else ""
    return f"The weighted doubly robust estimate is {mean}{interval}, and {size}."
