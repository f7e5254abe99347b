"""A trial's sessions as independent seeds, and their means with intervals."""

from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

from slm_lab.lib.estimates import Sample, Score, collapsed
from slm_lab.lib.objective import RETURN, column_of, mean_metrics
from slm_lab.lib.stats import Interval
from slm_lab.report.curves import Curve, evaluation_curve, mean_curve, training_curve
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.words import number
from slm_lab.runs.samples import as_one_seed, sample_of, score_of

WHOLE_CURVE = "all evaluations"  # a stage that no summary holds: the area under the learning curve


class Seed(NamedTuple):
    """One independent result: a session, or all the sessions that trained one model."""

    sessions: list[SessionRecord]

    @property
    def frames(self) -> int:
        return sum(session.frames for session in self.sessions)

    def metrics(self, stage: str) -> dict[str, float]:
        return mean_metrics(_metrics(session, stage) for session in self.sessions)

    def score(self, stage: str, metric: str) -> Score:
        scores = []
        for session in self.sessions:
            mean = _metrics(session, stage).get(metric)
            if mean is not None:
                scores.append(score_of(session.summary, stage, metric, mean))
        return scores[0] if len(self.sessions) == 1 else as_one_seed(scores)

    def curve(self, evaluated: bool, metric: str) -> Curve:
        curve_of = evaluation_curve if evaluated else training_curve
        x, y = mean_curve(curve_of(session, points=100, metric=metric) for session in self.sessions)
        return Curve(x * len(self.sessions), y)


def as_seeds(trial: TrialRecord, sessions: list[SessionRecord]) -> dict[int, Seed]:
    if trial.one_model and sessions:
        return {sessions[0].summary.seed: Seed(sessions)}
    return {session.summary.seed: Seed([session]) for session in sessions}


def sample(trial: TrialRecord, seeds: Collection[Seed], stage: str, metric: str) -> Sample:
    """Returns a metric's sample, of those seeds that have the metric."""
    scores = [seed.score(stage, metric) for seed in seeds if metric in seed.metrics(stage)]
    return sample_of(scores, [session.summary for seed in seeds for session in seed.sessions], trial.spec, metric)


def intervals(trial: TrialRecord, seeds: Collection[Seed], stage: str) -> dict[str, Interval]:
    """Returns each metric's mean and interval. The objective and its constraints come first."""
    measured = dict.fromkeys(name for seed in seeds for name in seed.metrics(stage))
    names = [name for name in dict.fromkeys([*trial.objective.names, *measured]) if name in measured]
    return {name: sample(trial, seeds, stage, name).interval for name in names}


def collapse_words(scores: Sample, sign: int, random: float | None) -> str:
    """Returns a sentence on the seeds that ended far worse than the others, if there are any."""
    poor = collapsed(scores.means, sign, random) if scores.learns else []
    if not poor:
        return ""
    rest = fmean(mean for mean in scores.means if mean not in poor)
    count = f"{len(poor)} of {len(scores.means)} seeds"
    means = f"to {number(fmean(poor))}, while the other seeds average {number(rest)}"
    return f"{count} collapsed, {means}. The mean includes all seeds."


def _metrics(session: SessionRecord, stage: str) -> dict[str, float]:
    if stage != WHOLE_CURVE:
        return session.figures(stage)
    return {name: float(session.eval[column_of(name)].mean()) for name in (RETURN, *session.summary.eval_metrics)}
