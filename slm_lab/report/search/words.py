"""The result of a search, in sentences."""

from slm_lab.lib.stats import Interval
from slm_lab.report.gaps import Difference
from slm_lab.report.outcome import STAGES
from slm_lab.report.subject import Subject
from slm_lab.report.words import at_most, counted, either, interval_texts, name_of, number, with_article
from slm_lab.runs.samples import EVALUATION
from slm_lab.runs.summary import Candidate, Missing, Summary, Verdict

_MOST_NAMED = 20


def candidate_words(candidate: Candidate) -> str:
    mean, *ends = interval_texts(candidate.interval)
    broken = ", breaks a constraint" if candidate.shortfall else ""
    if ends:
        return f"{mean} (95% interval {' to '.join(ends)}, {counted(len(candidate.scores), 'seed')}{broken})"
    if candidate.low is None:
        return f"{mean} (one seed, so no interval{broken})"
    return f"{mean} (the {len(candidate.scores)} seeds tie, so no interval{broken})"


def lead_of(leader: Candidate, other: Candidate) -> Difference:
    """Returns the leader's mean less another candidate's. A stored search may have no interval for it."""
    return Difference(Interval(*other.lead or (leader.mean - other.mean, None, None)), other.mean)


def search_outcome(summary: Summary) -> str:
    missing = summary.verdict.missing if summary.verdict else summary.missing()
    standing = _checked_standing(summary, summary.verdict) if summary.verdict else _unchecked_standing(summary)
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
        estimates = [session.estimate for trial in summary.trials for session in trial.sessions]
        refusals = [estimate.refusal for estimate in estimates if estimate and estimate.refusal]
        if refusals:
            return f"The logs support no estimate for any trial. Of the first: {refusals[0]}."
        return f"No trial has a score: none gave {summary.goal.metric}." if unscored else "No trial has finished."
    best = summary.trials[summary.best_trial]
    scored = "" if best.score is None else f", {number(best.score)}"
    if best.shortfall:
        nearest = f"Trial {best.index} comes nearest, with its {_quantity(summary)}{scored}"
        return f"No trial keeps {summary.goal.constraints}. {nearest}."
    keeping = " of those that keep the constraints" if summary.goal.subject_to else ""
    unchecked = "but it has not been checked on fresh seeds"
    return f"Trial {best.index} has the best {_quantity(summary)}{keeping}{scored}, {unchecked}."


def _checked_standing(summary: Summary, verdict: Verdict) -> str:
    leader, *others = verdict.candidates
    name = name_of(leader.trial)
    score = f"{with_article(_quantity(summary))} of {candidate_words(leader)}"
    if leader.shortfall:
        nearest = f"{name} comes nearest, with {score}"
        return f"No winner: in evaluation, nothing that was checked keeps {summary.goal.constraints}; {nearest}."
    tied = either([name_of(other.trial) for other in others if not other.beaten])
    if verdict.clear:
        standing = f"The winner is {name}, with {score} on fresh seeds. It beats the others."
    elif verdict.missing and not tied:
        standing = f"No clear winner: {name} leads on fresh seeds with {score}, but the comparison is not whole."
    else:
        rivals = tied or "any other, since none finished"
        standing = f"No clear winner: {name} leads on fresh seeds with {score}, but cannot be told from {rivals}."
    # The next best and the unsearched spec are the two that a reader asks about.
    named = [other for place, other in enumerate(others) if place == 0 or other.trial is None]
    gaps = [lead_of(leader, other).than(name_of(other.trial)) for other in named]
    breaking = [name_of(other.trial) for other in named if other.shortfall]
    lead = f" Its {metric_name(summary)} is {either(gaps, 'and')}." if gaps else ""
    return standing + lead + (f" A constraint is broken by {either(breaking, 'and')}." if breaking else "")


def _quantity(summary: Summary) -> str:
    stage = STAGES[summary.objective or EVALUATION][0]
    return f"{stage.removesuffix(' evaluation') if summary.is_estimated else stage} {metric_name(summary)}"


def metric_name(summary: Summary) -> str:
    return Subject(summary.goal, is_estimated=summary.is_estimated).name
