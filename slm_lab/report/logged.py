"""An estimate from logs, in words: beside the logs' own mean, or the reason why there is none."""

from collections.abc import Sequence
from statistics import fmean

from slm_lab.lib.estimates import Gap, Sample, difference, judge
from slm_lab.lib.objective import RETURN
from slm_lab.lib.stats import Interval
from slm_lab.report.gaps import Difference
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.words import counted, number, with_named_interval
from slm_lab.runs.samples import policy_sample
from slm_lab.runs.summary import LogEstimate, LoggedAction

_MOST_ACTIONS = 4
_SOME_UNUSUAL = 0.03  # where the logs' own steps have 0.01


def estimate_of(sessions: Sequence[SessionRecord]) -> LogEstimate | None:
    """Returns what the logs say of the first of these sessions that has been evaluated."""
    return next((session.summary.estimate for session in sessions if session.summary.estimate), None)


def refusal_of(sessions: Sequence[SessionRecord]) -> str | None:
    refusals = (session.summary.estimate.refusal for session in sessions if session.summary.estimate)
    return next(filter(None, refusals), None)


def logs_mean(trial: TrialRecord) -> str:
    estimate = estimate_of(trial.sessions)
    return f"The mean return in the logs is {number(fmean(estimate.logged_returns))}." if estimate else ""


def gap_to_logs(estimated: Sample, estimate: LogEstimate) -> Gap:
    """Returns the estimate minus the logs' mean return, episode by episode."""
    return judge([difference(estimated, policy_sample(estimate.logged_returns, {}, RETURN))])[0]


def against_logs(estimated: Sample | None, estimate: LogEstimate, sign: int, whose: str = "The policy's") -> list[str]:
    """Returns the sentences that go with an estimate, or with its lack. The actions are `whose`."""
    logged = fmean(estimate.logged_returns)
    episodes = f"{counted(len(estimate.logged_returns), 'episode')} of up to {counted(estimate.horizon, 'step')}"
    sentences = [f"The mean return in the logs is {number(logged)}, in {episodes}."]
    if estimated:
        gap = gap_to_logs(estimated, estimate)
        verdict = "better" if sign * gap.mean > 0 else "worse"
        opening = (
            f"By this estimate the policy is {verdict}"
            if gap.is_shown
            else "The policy is not significantly different from the logs"
        )
        sentences.append(f"{opening}: its return is {Difference(gap.interval, logged).than('the logs')}.")
        if gap.interval.low is None:
            sentences.append("A test over seeds needs three seeds. `slm-lab eval` tests the best checkpoint alone.")
    sentences += [_action_words(action, whose) for action in estimate.actions[:_MOST_ACTIONS]]
    if estimated and (estimate.unusual or 0) >= _SOME_UNUSUAL:
        sentences.append(f"About {estimate.unusual:.0%} of the policy's steps are rare or absent in the logs.")
    if estimate.effective_episodes is not None:
        sentences.append(_doubly_robust_words(estimate, estimate.effective_episodes))
    return sentences + estimate.doubts


def _action_words(action: LoggedAction, whose: str) -> str:
    if action.is_choice:
        return f"{whose} {action.name} differs from the logged action at {action.distance:.0%} of the steps."
    distance = f"{whose} {action.name} is {number(action.distance)} away from the logged action"
    return f"{distance} (root mean square). The logged action has a standard deviation of {number(action.spread)}."


def _doubly_robust_words(estimate: LogEstimate, effective: float) -> str:
    size = f"its effective sample size is {effective:.3g} episodes"
    if estimate.doubly_robust is None:
        return f"There is no doubly robust estimate: {size}."
    value = with_named_interval(Interval(*estimate.doubly_robust))
    return f"The weighted doubly robust estimate is {value}, and {size}."
