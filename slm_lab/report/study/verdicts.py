"""Each variant against the baseline, on each environment and over all. They share one error rate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import pandas as pd

from slm_lab.lib import stats
from slm_lab.report.comparison.groups import could_pass, evidence
from slm_lab.report.comparison.statistics import ALL, LEVEL
from slm_lab.report.study.record import CellRecord, StudyRecord
from slm_lab.report.words import counted, either, status_word

BETTER, WORSE, NOT_SHOWN, FAILED, UNFINISHED = "better", "worse", "not shown", "failed", "unfinished"
BREAKS, KEEPS = "breaks a constraint", "keeps the constraints"  # the last, where the baseline does not
_MOST_SEEDS = 1000
_MOST_NAMED = 6


@dataclass
class Test:
    """Scores as `stats.improvement_p_value` takes them, with the higher the better."""

    ours: Sequence[np.ndarray] = ()
    theirs: Sequence[np.ndarray] = ()
    p_value: float = 1.0
    adjusted: float = 1.0

    @property
    def seeds(self) -> int:
        return min((len(scores) for scores in (*self.ours, *self.theirs)), default=0)

    @property
    def tasks(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        ours, theirs = (
            [task for one in side for task in one.reshape(len(one), -1).T] for side in (self.ours, self.theirs)
        )
        return ours, theirs

    @property
    def chance(self) -> float:
        return fmean(map(stats.probability_of_improvement, *self.tasks))


def run_tests(tests: Sequence[Test]) -> None:
    """A test with no scores counts among the others, as it will when it has them."""
    shuffles = int(np.clip(100 * len(tests), 20_000, 100_000))  # so that the least p-value is under the strictest level
    for test in tests:
        if test.seeds > 1:
            test.p_value = stats.improvement_p_value(test.ours, test.theirs, shuffles=shuffles)
    for test, adjusted in zip(tests, stats.holm([test.p_value for test in tests]), strict=True):
        test.adjusted = adjusted


@dataclass
class Verdict:
    variant: str
    env: str | None  # None for all of them
    verdict: str = NOT_SHOWN
    effect: stats.Interval | None = None  # its mean less the baseline's; over all, in normalised scores
    seeds_needed: int | None = None
    remark: str = ""
    test: Test = field(default_factory=Test)


def judge(record: StudyRecord) -> list[Verdict]:
    """For each variant, the verdict over all environments if there are several, and then on each."""
    envs, (baseline, *variants) = list(record.study.envs), record.study.variants
    places: list[str | None] = [None, *envs] if len(envs) > 1 else [*envs]
    comparison = record.comparison
    scales = {env: comparison.scale(env) for env in comparison.environments} if comparison else {}
    pairs = [
        (
            Verdict(variant, place),
            [(record.cells[variant, env], record.cells[baseline, env]) for env in ([place] if place else envs)],
        )
        for variant in variants
        for place in places
    ]
    verdicts = [_measure(verdict, cells, record.objective.sign, scales) for verdict, cells in pairs]
    run_tests([verdict.test for verdict in verdicts])
    level = LEVEL / max(sum(verdict.test.adjusted > LEVEL for verdict in verdicts), 1)  # that the next must pass
    for verdict, cells in pairs:
        if verdict.effect:
            _decide(verdict, level)
            _hold_to_constraints(
                verdict, *(any(one.group and one.group.shortfall for one in side) for side in zip(*cells, strict=True))
            )
            if any((cell.variant, cell.env) in record.scored_otherwise for cell, _ in cells):
                verdict.remark = f"It is scored on another form of the environment. {verdict.remark}".strip()
    return verdicts


def too_few_seeds(variants: int, envs: int, seeds: int) -> list[str]:
    """A notice for a study that has not begun."""
    tests = (variants - 1) * (envs + (envs > 1))
    if not tests or seeds >= (least := stats.fewest_seeds(LEVEL / tests)):
        return []
    hint = f"for {counted(tests, 'test')}, set meta.max_session to {least} or more"
    return [f"With {counted(seeds, 'seed')}, no verdict on one environment can stand by itself: {hint}."]


def _measure(
    verdict: Verdict, pairs: list[tuple[CellRecord, CellRecord]], sign: int, scales: dict[str, tuple[float, float]]
) -> Verdict:
    if lacking := [cell for pair in pairs for cell in pair if not cell.group]:
        failed = [cell for cell in lacking if cell.status in ("failed", "missing")]
        first = (failed or lacking)[0]
        state = "failed" if first.status == "failed" else f"is {status_word(first.status)}"
        verdict.verdict, verdict.remark = (
            FAILED if failed else UNFINISHED,
            f"No verdict: {first.variant} on {first.env} {state}.",
        )
        return verdict
    groups = [(ours.group, theirs.group) for ours, theirs in pairs if ours.group and theirs.group]
    differences = []
    for pair in groups:
        ours, theirs = (np.array(group.scores) for group in pair)
        low, high = scales[pair[0].environment] if verdict.env is None else (0, 1)
        gaps = ours - theirs if len(ours) == len(theirs) else np.array([ours.mean() - theirs.mean()])
        differences.append(gaps / (high - low or 1))
    paired = len(set(map(len, differences))) == 1
    verdict.effect = stats.mean_interval(np.mean(differences, axis=0) if paired else [fmean(map(fmean, differences))])
    verdict.test.ours, verdict.test.theirs = evidence(groups, sign)
    return verdict


def _decide(verdict: Verdict, level: float) -> None:
    test = verdict.test
    if test.adjusted <= LEVEL:
        verdict.verdict = BETTER if test.chance > 0.5 else WORSE
    elif all(map(np.array_equal, test.ours, test.theirs)):
        verdict.remark = "Every seed scores as the baseline's does."
    else:
        believed = 0.5 + (test.chance - 0.5) * test.seeds / (test.seeds + 1)  # what few seeds show is partly luck
        needed = max(stats.seeds_to_show(believed, level, len(test.ours)), test.seeds + 1)
        verdict.seeds_needed = int(float(f"{needed:.2g}")) if needed <= _MOST_SEEDS else None
        hopeful, least = could_pass(test.ours, test.theirs, level), stats.fewest_seeds(level, len(test.ours))
        hopeless = "" if hopeful else f"Nothing could pass with {counted(test.seeds, 'seed')}; {least} is the least. "
        many = f"About {verdict.seeds_needed:,}" if verdict.seeds_needed else f"Over {_MOST_SEEDS:,}"
        verdict.remark = f"{hopeless}{many} seeds would show a difference of this size."


def _hold_to_constraints(verdict: Verdict, breaks: bool, baseline_breaks: bool) -> None:
    """These outrank the objective."""
    if breaks or baseline_breaks:
        verdict.remark = f"On the objective alone: {verdict.verdict}. {verdict.remark}".strip()
        verdict.verdict = BREAKS if breaks else KEEPS


def study_outcome(record: StudyRecord, verdicts: Sequence[Verdict]) -> str:
    envs = list(record.study.envs)
    if not verdicts:
        return f"{record.study.baseline} is the only variant, so there is no verdict."
    phrases = {
        BETTER: "better",
        WORSE: "worse",
        KEEPS: "keeps the constraints, as the baseline does not",
        BREAKS: BREAKS,
        NOT_SHOWN: "no difference shown",
        FAILED: "no verdict, for a failed cell",
        UNFINISHED: "no verdict yet",
    }
    parts = []
    for kind, phrase in phrases.items():
        if names := [one.variant for one in verdicts if one.verdict == kind and (one.env is None or len(envs) == 1)]:
            more = [f"{len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED else []
            parts.append(f"{phrase.capitalize()}: {either(names[:_MOST_NAMED] + more, 'and')}.")
    overall = {one.variant: one.verdict for one in verdicts if one.env is None}
    apart = [
        one
        for one in verdicts
        if one.verdict in (BETTER, WORSE) and overall.get(one.variant, one.verdict) != one.verdict
    ]
    if apart:
        facts = [f"{one.variant} is {one.verdict} on {one.env}" for one in apart[:_MOST_NAMED]]
        parts.append(f"But {either(facts + ['there are more below'] * (len(apart) > _MOST_NAMED), 'and')}.")
    if unlike := sorted({variant for variant, _ in record.scored_otherwise})[:_MOST_NAMED]:
        parts.append(f"The scores of {either(unlike, 'and')} may not compare with the baseline's.")
    where = f"over {len(envs)} environments" if len(envs) > 1 else f"on {envs[0]}"
    return f"Against {record.study.baseline}, {where}, with {counted(record.seeds, 'seed')}. {' '.join(parts)}"


def verdict_table(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    columns = [
        "variant",
        "env",
        "verdict",
        "effect",
        "effect_low",
        "effect_high",
        "p_value",
        "p_holm",
        "seeds_needed",
        "remark",
    ]
    rows = [
        [one.variant, one.env or ALL, one.verdict]
        + ([*one.effect, one.test.p_value, one.test.adjusted] if one.effect else [None] * 5)
        + [one.seeds_needed, one.remark]
        for one in verdicts
    ]
    return pd.DataFrame(rows, columns=columns)
