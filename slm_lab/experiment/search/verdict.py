"""Which of the specs that were retrained on fresh seeds is best, and whether that can be told at all."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, variance

from slm_lab.lib.objective import Objective
from slm_lab.lib.stats import mean_interval, t_critical
from slm_lab.runs.summary import Candidate, Missing, Verdict


def verdict_on(
    scores: dict[int | None, list[float]],
    shortfalls: Mapping[int | None, float],
    missing: Sequence[Missing],
    goal: Objective,
) -> Verdict:
    """Ranks trials by the scores of their fresh seeds. The unsearched spec is under None, and wins a tie."""
    ranks = {trial: (goal.rank(fmean(scores[trial]), shortfalls[trial]), trial is None) for trial in scores}
    ranked = sorted(scores, key=ranks.__getitem__, reverse=True)
    leader = ranked[0]
    signed = {trial: [goal.sign * score for score in scores[trial]] for trial in scores}
    # The leader is picked after the fact, so each comparison gets its share of the 5% (Bonferroni).
    confidence = 1 - 0.05 / max(len(ranked) - 1, 1)
    candidates = []
    for trial in ranked:
        is_behind = shortfalls[trial] > 0 or _beats(signed[leader], signed[trial], confidence)
        beaten = is_behind and not shortfalls[leader]
        interval = mean_interval(scores[trial])._asdict()
        candidate = Candidate(trial=trial, scores=scores[trial], shortfall=shortfalls[trial], beaten=beaten, **interval)
        candidates.append(candidate)
    clear = not missing and len(candidates) > 1 and all(candidate.beaten for candidate in candidates[1:])
    return Verdict(winner=leader, clear=clear, candidates=candidates, missing=list(missing))


def _beats(leader: list[float], other: list[float], confidence: float) -> bool:
    """Returns whether the leader's mean is higher beyond chance, by Welch's t-test."""
    if min(len(leader), len(other)) < 2:
        return False
    lead = fmean(leader) - fmean(other)
    errors = [variance(scores) / len(scores) for scores in (leader, other)]  # squared standard errors
    total = sum(errors)
    if not total:
        return lead > 0
    degrees = 1 / ((errors[0] / total) ** 2 / (len(leader) - 1) + (errors[1] / total) ** 2 / (len(other) - 1))
    return lead > t_critical(max(math.floor(degrees + 1e-9), 1), confidence) * math.sqrt(total)
