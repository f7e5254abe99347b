"""One method against another, on one environment or over several. A comparison and a study are both made of these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from slm_lab.lib import estimates
from slm_lab.lib.estimates import Estimate, Gap
from slm_lab.report.comparison.groups import SeedGroup
from slm_lab.report.gaps import Difference
from slm_lab.report.subject import Constraint
from slm_lab.report.words import and_list

ALL = "All (normalised)"
BETTER = "better"
WORSE = "worse"
MIXED = "mixed"
NOT_SHOWN = "not shown"
BREAKS = "breaks a constraint"
KEEPS = "keeps the constraints"  # where the other does not
Scale = Callable[[str], tuple[float, float]]  # gives the scores that count as 0 and 1 on an environment


@dataclass
class Contrast:
    method: str
    other: str
    env: str | None  # None for several, in normalised scores
    pairs: Sequence[tuple[SeedGroup, SeedGroup]] = ()  # the two methods' groups, on each environment
    verdict: str = NOT_SHOWN
    remark: str = ""
    gap: Gap | None = None
    on_objective: str = NOT_SHOWN  # the verdict, leaving the constraints aside
    seeds_needed: int | None = None
    lacks_episodes: bool = False  # whether it is episodes that are too few, rather than seeds

    @property
    def difference(self) -> Difference | None:
        """Returns the gap, and the other's mean. Over several environments it is a share of their scale."""
        if self.gap is None:
            return None
        return Difference(self.gap.interval, None if self.env is None else self.pairs[0][1].sample.mean)

    @property
    def breaches(self) -> list[tuple[str, Constraint]]:
        """Returns the broken constraints that the verdict rests on, each with the method that breaks it."""
        if self.verdict not in (BREAKS, KEEPS):
            return []
        groups = [other if self.verdict == KEEPS else group for group, other in self.pairs]
        return [(group.method, each) for group in groups for each in group.constraints if not each.is_kept]

    @property
    def breach_could_be_luck(self) -> bool:
        return bool(self.breaches) and all(each.could_be_luck for _, each in self.breaches)

    @property
    def has_too_few_seeds(self) -> bool:
        return self.gap is not None and self.gap.interval.low is None

    def estimate(self, scale: Scale) -> Estimate:
        terms = []
        for group, other in self.pairs:
            zero, one = scale(group.environment) if self.env is None else (0, 1)
            weight = 1 / ((one - zero or 1) * len(self.pairs))
            terms += [(weight, group.sample), (-weight, other.sample)]
        names = {group.trial.scored_env.get("name") for group, _ in self.pairs}
        return replace(estimates.combine(terms), tasks=len(names))


def decide(contrasts: Sequence[Contrast], sign: int, scale: Scale, pending: int = 0) -> None:
    """Gives each contrast its gap, verdict and remark. They share one error rate, with `pending` others."""
    measured = [contrast.estimate(scale) for contrast in contrasts]
    shown: dict[tuple[str, str, str], list[str]] = {}  # the environments, by the two methods and the verdict
    for contrast, gap in zip(contrasts, estimates.judge(measured, pending), strict=True):
        contrast.gap = gap
        if gap.is_shown:
            gain = gap.mean if contrast.env is None else sign * gap.mean
            contrast.on_objective = BETTER if gain > 0 else WORSE
        if contrast.env:
            shown.setdefault((contrast.method, contrast.other, contrast.on_objective), []).append(contrast.env)
    for contrast, estimate in zip(contrasts, measured, strict=True):
        wins, losses = (shown.get((contrast.method, contrast.other, verdict)) for verdict in (BETTER, WORSE))
        remarks = []
        if contrast.env is None and wins and losses:
            remarks.append(f"It wins on {and_list(wins)}, and loses on {and_list(losses)}.")
            contrast.on_objective = MIXED  # which of them weighs more would rest on the other methods' scores
        if contrast.on_objective == NOT_SHOWN:
            remarks.append(_why_not_significant(contrast, estimate))
        contrast.verdict = _with_constraints(contrast)
        if contrast.verdict != contrast.on_objective:
            remarks.insert(0, f"On the objective alone: {contrast.on_objective}.")
        contrast.remark = " ".join([*remarks, *_doubts(contrast)])


def _with_constraints(contrast: Contrast) -> str:
    """Returns the verdict, in which the constraints outrank the objective."""
    if any(group.breaks_constraint for group, _ in contrast.pairs):
        return BREAKS
    return KEEPS if any(other.breaks_constraint for _, other in contrast.pairs) else contrast.on_objective


def _why_not_significant(contrast: Contrast, estimate: Estimate) -> str:
    assert contrast.gap
    level = contrast.gap.level
    if not estimate.mean and not estimate.error:
        return "Both have the same score."
    if contrast.has_too_few_seeds:
        fewest = estimate.weakest
        unit = "seed" if fewest.of_seeds else "episode"
        contrast.lacks_episodes = not fewest.of_seeds
        return f"A test needs at least {estimates.fewest_seeds(level)} {unit}s, and this has {fewest.size}."
    contrast.seeds_needed = estimate.seeds_to_show(level)
    if contrast.seeds_needed:
        return f"About {contrast.seeds_needed} seeds would make a gap of this size significant."
    of_episodes = sum(spread.variance for spread in estimate.spreads if not spread.of_seeds)
    if of_episodes > estimate.error**2 / 2:
        is_estimated = any(group.trial.is_estimated for pair in contrast.pairs for group in pair)
        more = "log or hold out more episodes" if is_estimated else "raise meta.eval_episodes"
        return f"The gap is within the variation between episodes. To narrow the interval, {more}."
    return "The gap is small compared with the variation between seeds."


def _doubts(contrast: Contrast) -> list[str]:
    if not contrast.breach_could_be_luck:
        return []
    method, constraint = contrast.breaches[0]
    return [
        f"The constraint may be broken only by chance: {method} has {constraint.metric} {constraint.with_interval}."
    ]
