"""The result of a search, in sentences."""

from slm_lab.lib.stats import Interval
from slm_lab.report.gaps import Difference
from slm_lab.report.outcome import STAGES
from slm_lab.report.subject import Subject
from slm_lab.report.words import and_list, at_most, counted, interval_texts, number, or_list, trial_name, with_article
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
    """Returns the leader's mean minus another candidate's. A stored search may have no interval for it."""
    return Difference(Interval(*other.lead or (leader.mean - other.mean, None, None)), other.mean)


def search_outcome(summary: Summary) -> str:
    missing = summary.verdict.missing if summary.verdict else summary.missing()
    standing = _checked_standing(summary, summary.verdict) if summary.verdict else _unchecked_standing(summary)
    if not missing:
        return standing
    names = [_missing_name(rival, summary) for rival in missing]
    sentences = [standing, f"Missing results: {'; '.join(at_most(_MOST_NAMED, names))}."]
    if summary.status == "finished":
        chosen = summary.verdict.winner if summary.verdict else summary.best_trial
        sentences.append(f"So best_spec.json, which holds {trial_name(chosen)}, may not be the best.")
    if any(rival.lost for rival in missing):
        sentences.append("`slm-lab resume` runs the lost sessions again.")
    return " ".join(sentences)


def _missing_name(rival: Missing, summary: Summary) -> str:
    if rival.stage == "search":
        return f"{trial_name(rival.trial)}, lost to a machine failure"
    check = next(check for check in summary.checks if check.checks == rival.trial)
    failed = sum(session.status == "failed" for session in check.sessions)
    seeds = f"{failed} of the {len(check.sessions)} fresh seeds" if failed else "the fresh seeds"
    score = None if rival.trial is None else summary.trials[rival.trial].score
    searched = "" if score is None else f" ({score:.4g} in the search)"
    return (
        f"{seeds} of {trial_name(rival.trial)}{searched}, "
        f"{'lost to a machine failure' if rival.lost else 'which failed'}"
    )


def _unchecked_standing(summary: Summary) -> str:
    if summary.best_trial is None:
        unscored = any(trial.status == "finished" for trial in summary.trials)
        estimates = [session.estimate for trial in summary.trials for session in trial.sessions]
        refusals = [estimate.refusal for estimate in estimates if estimate and estimate.refusal]
        if refusals:
            return f"No trial's return can be estimated from the logs. For the first trial: {refusals[0]}."
        return f"No trial has a score: none reported {summary.goal.metric}." if unscored else "No trial has finished."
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
    name = trial_name(leader.trial)
    score = f"{with_article(_quantity(summary))} of {candidate_words(leader)}"
    if leader.shortfall:
        nearest = f"{name} comes nearest, with {score}"
        return f"No winner: in evaluation, nothing that was checked keeps {summary.goal.constraints}; {nearest}."
    tied = or_list([trial_name(other.trial) for other in others if not other.beaten])
    if verdict.clear:
        standing = f"The winner is {name}, with {score} on fresh seeds. It is significantly better than the others."
    elif verdict.missing and not tied:
        standing = f"No clear winner: {name} leads on fresh seeds with {score}, but some results are missing."
    else:
        doubt = f"is not significantly better than {tied}" if tied else "no other candidate finished"
        standing = f"No clear winner: {name} leads on fresh seeds with {score}, but {doubt}."
    # The next best and the unsearched spec are the two that a reader asks about.
    named = [other for place, other in enumerate(others) if place == 0 or other.trial is None]
    gaps = [lead_of(leader, other).than(trial_name(other.trial)) for other in named]
    breaking = [trial_name(other.trial) for other in named if other.shortfall]
    lead = f" Its {metric_name(summary)} is {and_list(gaps)}." if gaps else ""
    broken = f" A constraint is broken by {and_list(breaking)}." if breaking else ""
    return standing + lead + broken


def _quantity(summary: Summary) -> str:
    stage = STAGES[summary.objective or EVALUATION][0]
    return f"{stage.removesuffix(' evaluation') if summary.is_estimated else stage} {metric_name(summary)}"


def metric_name(summary: Summary) -> str:
    return Subject(summary.goal, is_estimated=summary.is_estimated).name
