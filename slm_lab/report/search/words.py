"""The result of a search, in sentences."""

from slm_lab.report.words import at_most, either, name_of
from slm_lab.runs.summary import Candidate, Missing, Summary, Verdict

_MOST_NAMED = 20


def with_interval(candidate: Candidate) -> str:
    if candidate.low is None or candidate.high is None:
        return f"{candidate.mean:.4g} (one seed, so no interval)"
    broken = ", breaks a constraint" if candidate.shortfall else ""
    if candidate.low == candidate.high:
        return f"{candidate.mean:.4g} (the {len(candidate.scores)} seeds tie, so no interval{broken})"
    interval = f"95% interval {candidate.low:.4g} to {candidate.high:.4g}"
    return f"{candidate.mean:.4g} ({interval}, {len(candidate.scores)} seeds{broken})"


def search_outcome(summary: Summary) -> str:
    missing = summary.verdict.missing if summary.verdict else summary.missing()
    aim = "" if summary.goal.is_default else f"Best is {summary.goal}. "
    standing = aim + (_checked_standing(summary, summary.verdict) if summary.verdict else _unchecked_standing(summary))
    if not missing:
        return standing
    names = [_missing_name(rival, summary) for rival in missing]
    sentences = [standing, f"Missing: {'; '.join(at_most(_MOST_NAMED, names))}."]
    if summary.status == "finished":
        chosen = summary.verdict.winner if summary.verdict else summary.best_trial
        sentences.append(f"So best_spec.json, which holds {name_of(chosen)}, may not be the best.")
    if any(rival.lost for rival in missing):
        sentences.append("`slm-lab resume` tries again what was lost.")
    return " ".join(sentences)


def _missing_name(rival: Missing, summary: Summary) -> str:
    if rival.stage == "search":
        return f"{name_of(rival.trial)}, lost to the machine"
    check = next(check for check in summary.checks if check.checks == rival.trial)
    failed = sum(session.status == "failed" for session in check.sessions)
    seeds = f"{failed} of the {len(check.sessions)} fresh seeds" if failed else "the fresh seeds"
    score = None if rival.trial is None else summary.trials[rival.trial].score
    searched = "" if score is None else f" ({score:.4g} in the search)"
    return f"{seeds} of {name_of(rival.trial)}{searched}, {'lost to the machine' if rival.lost else 'which failed'}"


def _unchecked_standing(summary: Summary) -> str:
    if summary.best_trial is None:
        unscored = any(trial.status == "finished" for trial in summary.trials)
        return f"No trial has a score: none gave {summary.goal.metric}." if unscored else "No trial has finished."
    score = summary.trials[summary.best_trial].score
    scored = "" if score is None else f", {score:.4g}"
    return f"Trial {summary.best_trial} has the best score{scored}, but it has not been checked on fresh seeds."


def _checked_standing(summary: Summary, verdict: Verdict) -> str:
    leader, *others = verdict.candidates
    name = name_of(leader.trial)
    if leader.shortfall:
        nearest = f"{name} comes nearest, with {summary.goal.metric} {with_interval(leader)}"
        return f"No winner: nothing that was checked keeps {summary.goal.constraints}; {nearest}."
    if verdict.clear:
        return f"The winner is {name}, with {with_interval(leader)} on fresh seeds. It beats the others."
    tied = either([name_of(other.trial) for other in others if not other.beaten])
    lead = f"{name} leads on fresh seeds with {with_interval(leader)}"
    if verdict.missing and not tied:
        return f"No clear winner: {lead}, but the comparison is not whole."
    return f"No clear winner: {lead}, but cannot be told from {tied or 'any other, since none finished'}."
