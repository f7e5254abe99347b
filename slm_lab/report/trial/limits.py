"""Constraints that no evaluation kept, and what the training table says of the cause."""

from slm_lab.lib.objective import LARGEST_MULTIPLIER, Bounds, column_of
from slm_lab.report.records import TrialRecord
from slm_lab.report.subject import Constraint
from slm_lab.report.trial.signs import Finding
from slm_lab.report.words import counted

_KEYS = ("meta.objective.subject_to",)


def unkept_limits(trial: TrialRecord) -> list[Finding]:
    findings = []
    for metric, bounds in trial.objective.subject_to.items():
        column = column_of(metric)
        means = [mean for session in trial.sessions if column in session.eval for mean in session.eval[column].dropna()]
        nearest = Constraint(metric, bounds, min(means, key=bounds.missed_by, default=None))
        if means and not nearest.is_kept:
            evaluations = counted(len(means), "evaluation")
            evidence = f"In {evaluations}, {metric} was never {bounds}. The nearest was {nearest.written_value}."
            findings.append(_with_its_cause(trial, metric, bounds, evidence))
    return findings


def _with_its_cause(trial: TrialRecord, metric: str, bounds: Bounds, evidence: str) -> Finding:
    unkept = Finding("constraint_never_kept", "No evaluation kept a constraint", evidence, "", _KEYS)
    tables = [session.train for session in trial.finished if f"multiplier.{metric}" in session.train]
    if not tables:
        fix = "Use logs that keep it" if trial.summary.offline else "Put a penalty for breaking it in the reward"
        cause = "In this run the constraint is only used to choose checkpoints, and is not enforced in training."
        return unkept._replace(advice=f"{cause} {fix}, or loosen it.")
    late = [mean for table in tables for mean in table[f"recent.{metric}"][len(table) // 2 :].dropna()]
    if any(not bounds.missed_by(mean) for mean in late):
        explores = "" if trial.samples else "explores, and "
        cause = f"The constraint was kept in training, but training {explores}may use different data than evaluation."
        return unkept._replace(advice=f"{cause} Train with a tighter limit, or on data like the evaluation's.")
    if all(table[f"multiplier.{metric}"].iloc[-1] > 0.9 * LARGEST_MULTIPLIER for table in tables):
        evidence += " The Lagrange multiplier reached its maximum, so training almost ignores the reward."
        advice = "Loosen the limit, or check that the actions can change the metric."
        return Finding("limit_cannot_be_met", f"The limit on {metric} cannot be met", evidence, advice, _KEYS)
    longer = 3 * trial.setting("env.max_frame", 0)
    advice = (
        "Training had not met the limit either, and it may be out of reach. "
        f"Try env.max_frame={longer}, or loosen the limit."
    )
    return unkept._replace(advice=advice, keys=("env.max_frame", *_KEYS))
