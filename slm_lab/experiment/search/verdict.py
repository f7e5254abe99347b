"""Which of the specs that were retrained on fresh seeds is best, and whether its lead is significant."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

from slm_lab.lib.estimates import Sample, difference, judge
from slm_lab.lib.objective import Objective
from slm_lab.runs.summary import Candidate, Missing, Verdict


def verdict_on(
    samples: Mapping[int | None, Sample],
    shortfalls: Mapping[int | None, float],
    missing: Sequence[Missing],
    goal: Objective,
    doubtful: Collection[int | None] = (),
) -> Verdict:
    """Ranks trials by the scores of their fresh seeds. The unsearched spec is under None, and wins a tie.

    The `doubtful` break a constraint by no more than luck could, so that alone does not beat them.
    """
    ranks = {trial: (goal.rank(sample.mean, shortfalls[trial]), trial is None) for trial, sample in samples.items()}
    ranked = sorted(samples, key=ranks.__getitem__, reverse=True)
    leader = ranked[0]
    pairs = list(combinations(ranked, 2))  # the leader is picked after the fact, so every pair shares the error rate
    differences = [difference(samples[first], samples[second]) for first, second in pairs]
    gaps = dict(zip(pairs, judge(differences), strict=True))
    candidates = []
    for trial in ranked:
        gap = gaps.get((leader, trial))
        is_worse = gap is not None and gap.is_shown and goal.sign * gap.mean > 0
        is_behind = is_worse or (shortfalls[trial] > 0 and trial not in doubtful)
        candidate = Candidate(
            trial=trial,
            scores=samples[trial].means,
            shortfall=shortfalls[trial],
            beaten=is_behind and not shortfalls[leader],
            lead=gap.interval if gap else None,
            **samples[trial].interval._asdict(),
        )
        candidates.append(candidate)
    clear = not missing and len(candidates) > 1 and all(candidate.beaten for candidate in candidates[1:])
    return Verdict(winner=leader, clear=clear, candidates=candidates, missing=list(missing))
