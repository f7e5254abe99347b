"""Each variant against the baseline, on each environment and over all. They share one error rate."""

from collections.abc import Sequence

import pandas as pd

from slm_lab.lib import estimates
from slm_lab.report.comparison.contrasts import ALL, BETTER, BREAKS, KEEPS, MIXED, NOT_SHOWN, WORSE, Contrast, decide
from slm_lab.report.comparison.groups import scored_alike
from slm_lab.report.logged import logs_mean
from slm_lab.report.study.record import NO_ESTIMATE, StudyRecord
from slm_lab.report.words import and_list, at_most, counted, status_word, with_interval

FAILED = "failed"
BASELINE_FAILED = "baseline failed"
BASELINE_NO_ESTIMATE = "baseline has no estimate"
UNFINISHED = "unfinished"
OTHER_TASK = "another task"
_HEADINGS = {
    BETTER: "Better",
    WORSE: "Worse",
    MIXED: "Better on some environments and worse on others",
    KEEPS: "Keeps the constraints, unlike the baseline",
    BREAKS: "Breaks a constraint",
    NOT_SHOWN: "No significant difference",
    FAILED: "No verdict, since the variant failed",
    BASELINE_FAILED: "No verdict, since the baseline failed",
    NO_ESTIMATE: "No verdict, since the variant has no estimate",
    BASELINE_NO_ESTIMATE: "No verdict, since the baseline has no estimate",
    OTHER_TASK: "No verdict, since the variant was scored on a different task",
    UNFINISHED: "No verdict yet",
}
_MOST_NAMED = 6
_MOST_SCORES = 3


def judge(record: StudyRecord) -> list[Contrast]:
    """Returns each variant's verdict over all environments, if there are several, and then on each."""
    study = record.study
    envs = list(study.envs)
    scopes: list[str | None] = [None, *envs] if len(envs) > 1 else [*envs]
    contrasts = [_contrast(record, variant, env) for variant in list(study.variants)[1:] for env in scopes]
    # A test with no scores counts in the correction, as it will when it has them. One that was added later does not.
    pending = [each for each in contrasts if not each.pairs and not {each.method, each.env} & set(study.added)]
    if record.comparison:
        decide([each for each in contrasts if each.pairs], record.subject.sign, record.comparison.scale, len(pending))
    return contrasts


def too_few_seeds(variants: int, envs: int, seeds: int) -> list[str]:
    """Returns a notice if a planned study has too few seeds for a verdict."""
    tests = (variants - 1) * (envs + (envs > 1))
    least = estimates.fewest_seeds(estimates.LEVEL / tests) if tests else 0
    if seeds >= least:
        return []
    hint = f"for {counted(tests, 'comparison')}, set meta.max_session to {least} or more"
    return [f"With {counted(seeds, 'seed')}, no gap on a single environment can be significant: {hint}."]


def _contrast(record: StudyRecord, variant: str, env: str | None) -> Contrast:
    """Returns the contrast to be decided, or one that says why there is no verdict."""
    baseline = record.study.baseline
    envs = [env] if env else list(record.study.envs)
    cells = [record.cells[method, name] for method in (variant, baseline) for name in envs]
    incomplete = [cell for cell in cells if not cell.group]
    if incomplete or not record.comparison:
        failed = [cell for cell in incomplete if cell.status in ("failed", "missing")]
        refused = [cell for cell in incomplete if cell.refusal]
        cell = (failed or refused or incomplete)[0]
        state = "failed" if cell.status == "failed" else f"is {status_word(cell.status)}"
        verdict = UNFINISHED
        if failed:
            verdict = BASELINE_FAILED if cell.variant == baseline else FAILED
        elif refused:
            verdict = BASELINE_NO_ESTIMATE if cell.variant == baseline else NO_ESTIMATE
            state = "has no estimate"
        return Contrast(variant, baseline, env, verdict=verdict, remark=f"No verdict: {cell.name} {state}.")
    contrast = record.comparison.contrast(variant, baseline, env)
    if not all(scored_alike(*pair) for pair in contrast.pairs):
        remark = "No verdict: it was scored on a different task than the baseline."
        return Contrast(variant, baseline, env, verdict=OTHER_TASK, remark=remark)
    return contrast


def study_outcome(record: StudyRecord, contrasts: Sequence[Contrast]) -> str:
    if not contrasts:
        return f"{record.study.baseline} is the only variant, so there is no verdict."
    envs = list(record.study.envs)
    scope = f"over {len(envs)} environments" if len(envs) > 1 else f"on {envs[0]}"
    sentences = [f"Against {record.study.baseline}, {scope}, with {counted(record.seeds, 'seed')}."]
    sentences += _baseline_words(record)
    overall = {contrast.method: contrast for contrast in contrasts if contrast.env is None or len(envs) == 1}
    for verdict, heading in _HEADINGS.items():
        names = [_with_gap(record, contrast) for contrast in overall.values() if contrast.verdict == verdict]
        if names:
            sentences.append(f"{heading}: {'; '.join(at_most(_MOST_NAMED, names))}.")
    exceptions = [
        f"{contrast.method} is {contrast.verdict} on {contrast.env}"
        for contrast in contrasts
        if contrast.verdict in (BETTER, WORSE) and contrast.verdict != overall[contrast.method].verdict
    ]
    if exceptions:
        sentences.append(f"Note that {and_list(at_most(_MOST_NAMED, exceptions, 'there are more below'))}.")
    return " ".join(sentences)


def _baseline_words(record: StudyRecord) -> list[str]:
    """Returns the baseline's own score on each of a few environments, and how it stands with the constraints."""
    comparison = record.comparison
    baseline = record.study.baseline
    groups = [group for group in comparison.groups if group.method == baseline] if comparison else []
    if not (comparison and groups):
        return []
    sentences = []
    if len(groups) <= _MOST_SCORES:
        scores = [f"{with_interval(group.sample.interval)} on {group.environment}" for group in groups]
        sentences.append(f"The baseline's {comparison.quantity} is {and_list(scores)}.")
    if groups[0].trial.is_estimated:
        sentences.append(logs_mean(groups[0].trial))
    if len(record.study.envs) == 1:
        return sentences + [each.said_of("The baseline") for each in groups[0].constraints]
    broken = [group.environment for group in groups if group.breaks_constraint]
    if broken:
        sentences.append(f"The baseline breaks a constraint on {and_list(broken)}.")
    return sentences


def _with_gap(record: StudyRecord, contrast: Contrast) -> str:
    difference = contrast.difference
    if difference is None or contrast.verdict in (MIXED, NOT_SHOWN):
        return contrast.method
    quantity = "normalised score" if contrast.env is None else record.subject.name
    percentage = "" if contrast.env is None or difference.share is None else f", or {difference.percentage}"
    doubt = ", though it may break the constraint only by chance" if contrast.breach_could_be_luck else ""
    return f"{contrast.method}, {quantity} {difference}{percentage}{doubt}"


def verdict_table(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    measures = ["effect", "effect_low", "effect_high", "effect_share", "p_value", "p_holm"]
    rows = []
    for row in contrasts:
        values: list[float | None] = [None] * len(measures)
        if row.gap and row.difference:
            values = [*row.gap.interval, row.difference.share, row.gap.p_value, row.gap.adjusted]
        rows.append([row.method, row.env or ALL, row.verdict, *values, row.seeds_needed, row.remark])
    return pd.DataFrame(rows, columns=["variant", "env", "verdict", *measures, "seeds_needed", "remark"])
