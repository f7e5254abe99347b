"""Which of the specs that were retrained on fresh seeds is best, and whether that can be told at all."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, variance

from slm_lab.lib.objective import Objective
from slm_lab.lib.stats import mean_interval, t_critical
from slm_lab.runs.summary import Candidate, Missing, Verdict


def verdict_on(
    scores: dict[int | None, list[float]],
    missing: Sequence[Missing] = (),
    goal: Objective | None = None,
    shortfalls: Mapping[int | None, float] | None = None,
) -> Verdict:
    """`scores` has a score for each fresh seed of each trial, and under None those of the unsearched spec."""
    goal, short = goal or Objective(), {trial: (shortfalls or {}).get(trial, 0.0) for trial in scores}
    ranks = {trial: goal.rank(fmean(scores[trial]), short[trial]) for trial in scores}
    ranked = sorted(scores, key=lambda trial: (ranks[trial], trial is None), reverse=True)  # a tie changes nothing
    signed, kept = {trial: [goal.sign * score for score in scores[trial]] for trial in scores}, not short[ranked[0]]
    # The leader is picked after the fact, so each comparison gets its share of the 5% (Bonferroni).
    confidence = 1 - 0.05 / max(len(ranked) - 1, 1)
    candidates = [
        Candidate(
            trial=trial,
            scores=scores[trial],
            **mean_interval(scores[trial])._asdict(),
            shortfall=short[trial],
            beaten=kept and (short[trial] > 0 or _beats(signed[ranked[0]], signed[trial], confidence)),
        )
        for trial in ranked
    ]
    clear = not missing and len(candidates) > 1 and all(candidate.beaten for candidate in candidates[1:])
    return Verdict(winner=ranked[0], clear=clear, candidates=candidates, missing=list(missing))


def _beats(leader: list[float], other: list[float], confidence: float) -> bool:
    """Welch's t-test."""
    if min(len(leader), len(other)) < 2:
        return False
    lead, errors = fmean(leader) - fmean(other), [variance(scores) / len(scores) for scores in (leader, other)]
    if not any(errors):
        return lead > 0
    shares = [(error / sum(errors)) ** 2 / (len(s) - 1) for error, s in zip(errors, (leader, other), strict=True)]
    return lead > t_critical(max(math.floor(1 / sum(shares) + 1e-9), 1), confidence) * math.sqrt(sum(errors))
