"""Each variant against the baseline, on each environment and over all. They share one error rate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import pandas as pd

from slm_lab.lib import stats
from slm_lab.report.comparison.groups import Group, PermutationTest, scored_alike
from slm_lab.report.comparison.statistics import ALL, LEVEL
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.words import at_most, counted, either, status_word

BETTER = "better"
WORSE = "worse"
NOT_SHOWN = "not shown"
FAILED = "failed"
UNFINISHED = "unfinished"
OTHER_TASK = "another task"
BREAKS = "breaks a constraint"
KEEPS = "keeps the constraints"  # where the baseline does not
_HEADINGS = {
    BETTER: "Better",
    WORSE: "Worse",
    KEEPS: "Keeps the constraints, as the baseline does not",
    BREAKS: "Breaks a constraint",
    NOT_SHOWN: "No difference shown",
    FAILED: "No verdict, for a failed cell",
    OTHER_TASK: "No verdict, for scores on another task",
    UNFINISHED: "No verdict yet",
}
_MOST_SEEDS = 1000
_MOST_NAMED = 6


@dataclass
class Contrast:
    """One variant against the baseline."""

    variant: str
    env: str | None  # None for all of them
    verdict: str = NOT_SHOWN
    remark: str = ""
    pairs: Sequence[tuple[Group, Group]] = ()  # its group and the baseline's, on each environment
    effect: stats.Interval | None = None  # its mean less the baseline's; over all, in normalised scores
    test: PermutationTest = field(default_factory=PermutationTest)
    seeds_needed: int | None = None


def judge(record: StudyRecord) -> list[Contrast]:
    """Returns each variant's verdict over all environments, if there are several, and then on each."""
    envs = list(record.study.envs)
    scopes: list[str | None] = [None, *envs] if len(envs) > 1 else [*envs]
    contrasts = [_measure(record, variant, env) for variant in list(record.study.variants)[1:] for env in scopes]
    run_tests([contrast.test for contrast in contrasts])
    undecided = sum(contrast.test.adjusted > LEVEL for contrast in contrasts)
    for contrast in contrasts:
        if contrast.effect:
            _decide(contrast, level=LEVEL / max(undecided, 1))
            _qualify(contrast)
    return contrasts


def run_tests(tests: Sequence[PermutationTest]) -> None:
    """Fills in the p-values. A test with no scores counts in the correction, as it will when it has them."""
    shuffles = int(np.clip(100 * len(tests), 20_000, 100_000))  # so that the least p-value is under the strictest level
    for test in tests:
        if test.seeds > 1:
            test.p_value = stats.improvement_p_value(test.x, test.y, shuffles=shuffles)
    for test, adjusted in zip(tests, stats.holm([test.p_value for test in tests]), strict=True):
        test.adjusted = adjusted


def too_few_seeds(variants: int, envs: int, seeds: int) -> list[str]:
    """Returns a notice if a planned study has too few seeds for a verdict."""
    tests = (variants - 1) * (envs + (envs > 1))
    least = stats.fewest_seeds(LEVEL / tests) if tests else 0
    if seeds >= least:
        return []
    hint = f"for {counted(tests, 'test')}, set meta.max_session to {least} or more"
    return [f"With {counted(seeds, 'seed')}, no verdict on one environment can stand by itself: {hint}."]


def _measure(record: StudyRecord, variant: str, env: str | None) -> Contrast:
    envs = [env] if env else list(record.study.envs)
    cells = [record.cells[method, name] for name in envs for method in (variant, record.study.baseline)]
    incomplete = [cell for cell in cells if not cell.group]
    if incomplete or not record.comparison:
        failed = [cell for cell in incomplete if cell.status in ("failed", "missing")]
        cell = (failed or incomplete)[0]
        state = "failed" if cell.status == "failed" else f"is {status_word(cell.status)}"
        return Contrast(variant, env, FAILED if failed else UNFINISHED, f"No verdict: {cell.name} {state}.")
    pairs = [pair for pair in record.pairs if pair[0].method == variant and pair[0].environment in envs]
    if not all(scored_alike(*pair) for pair in pairs):
        return Contrast(variant, env, OTHER_TASK, "No verdict: it was scored on another task than the baseline.")
    gaps = []
    for group, baseline in pairs:
        x = np.array(group.scores)
        y = np.array(baseline.scores)
        gap = x - y if len(x) == len(y) else np.array([x.mean() - y.mean()])
        low, high = record.comparison.scale(group.environment) if env is None else (0, 1)
        gaps.append(gap / (high - low or 1))
    is_paired = len(set(map(len, gaps))) == 1
    effect = stats.mean_interval(np.mean(gaps, axis=0) if is_paired else [fmean(map(fmean, gaps))])
    return Contrast(variant, env, pairs=pairs, effect=effect, test=PermutationTest.between(pairs, record.run.goal.sign))


def _decide(contrast: Contrast, level: float) -> None:
    """Sets the verdict on the objective. `level` is what the next test must pass under Holm's correction."""
    test = contrast.test
    chance = fmean(map(stats.probability_of_improvement, *test.tasks))
    if test.adjusted <= LEVEL:
        contrast.verdict = BETTER if chance > 0.5 else WORSE
    elif all(map(np.array_equal, test.x, test.y)):
        contrast.remark = "Every seed scores as the baseline's does."
    else:
        if not test.could_pass(level):
            least = stats.fewest_seeds(level, len(test.x))
            contrast.remark = f"Nothing could pass with {counted(test.seeds, 'seed')}; {least} is the least. "
        believed = 0.5 + (chance - 0.5) * test.seeds / (test.seeds + 1)  # what few seeds show is partly luck
        needed = max(stats.seeds_to_show(believed, level, len(test.x)), test.seeds + 1)
        contrast.seeds_needed = int(float(f"{needed:.2g}")) if needed <= _MOST_SEEDS else None
        count = f"About {contrast.seeds_needed:,}" if contrast.seeds_needed else f"Over {_MOST_SEEDS:,}"
        contrast.remark += f"{count} seeds would show a difference of this size."


def _qualify(contrast: Contrast) -> None:
    """Lets the constraints outrank the objective."""
    breaks = any(group.breaks_constraint for group, _ in contrast.pairs)
    if breaks or any(baseline.breaks_constraint for _, baseline in contrast.pairs):
        contrast.remark = f"On the objective alone: {contrast.verdict}. {contrast.remark}".strip()
        contrast.verdict = BREAKS if breaks else KEEPS


def overall_contrasts(record: StudyRecord, contrasts: Sequence[Contrast]) -> dict[str, Contrast]:
    """Returns each variant's contrast over all environments, or on the only one."""
    return {contrast.variant: contrast for contrast in contrasts if contrast.env is None or len(record.study.envs) == 1}


def study_outcome(record: StudyRecord, contrasts: Sequence[Contrast]) -> str:
    if not contrasts:
        return f"{record.study.baseline} is the only variant, so there is no verdict."
    envs = list(record.study.envs)
    scope = f"over {len(envs)} environments" if len(envs) > 1 else f"on {envs[0]}"
    sentences = [f"Against {record.study.baseline}, {scope}, with {counted(record.seeds, 'seed')}."]
    overall = overall_contrasts(record, contrasts)
    for verdict, heading in _HEADINGS.items():
        names = [variant for variant, contrast in overall.items() if contrast.verdict == verdict]
        if names:
            sentences.append(f"{heading}: {either(at_most(_MOST_NAMED, names), 'and')}.")
    exceptions = [
        f"{contrast.variant} is {contrast.verdict} on {contrast.env}"
        for contrast in contrasts
        if contrast.verdict in (BETTER, WORSE) and contrast.verdict != overall[contrast.variant].verdict
    ]
    if exceptions:
        sentences.append(f"But {either(at_most(_MOST_NAMED, exceptions, 'there are more below'), 'and')}.")
    return " ".join(sentences)


def verdict_table(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    measures = ["effect", "effect_low", "effect_high", "p_value", "p_holm"]
    rows = []
    for row in contrasts:
        values = [*row.effect, row.test.p_value, row.test.adjusted] if row.effect else [None] * len(measures)
        rows.append([row.variant, row.env or ALL, row.verdict, *values, row.seeds_needed, row.remark])
    return pd.DataFrame(rows, columns=["variant", "env", "verdict", *measures, "seeds_needed", "remark"])
