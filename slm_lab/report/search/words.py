"""The result of a search, in sentences."""

from slm_lab.lib.runs.summary import Candidate, Summary
from slm_lab.report.words import either


def name_of(trial: int | None) -> str:
    return "the unsearched spec" if trial is None else f"trial {trial}"


def with_interval(candidate: Candidate) -> str:
    if candidate.low is None or candidate.high is None:
        return f"{candidate.mean:.4g} (one seed, so no interval)"
    interval = f"95% interval {candidate.low:.4g} to {candidate.high:.4g}"
    return f"{candidate.mean:.4g} ({interval}, {len(candidate.scores)} seeds)"


def search_outcome(summary: Summary) -> str:
    verdict = summary.verdict
    if verdict is None:
        if summary.best_trial is None:
            return "No trial has finished."
        score = summary.trials[summary.best_trial].score
        scored = "" if score is None else f", {score:.4g}"
        return f"Trial {summary.best_trial} has the best score{scored}, but it has not been checked on fresh seeds."
    leader, *others = verdict.candidates
    if verdict.clear:
        return (
            f"The winner is {name_of(leader.trial)}, with {with_interval(leader)} on fresh seeds. It beats the others."
        )
    tied = either([name_of(other.trial) for other in others if not other.beaten]) or "any other, since none finished"
    lead = f"{name_of(leader.trial)} leads on fresh seeds with {with_interval(leader)}"
    return f"No clear winner: {lead}, but cannot be told from {tied}."
