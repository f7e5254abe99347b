"""The scores of a trial's sessions, as the samples that intervals and verdicts are made from."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import pydash

from slm_lab.lib.estimates import Sample, Score, bounds_of
from slm_lab.lib.objective import SUCCESS
from slm_lab.runs.summary import Episodes, SessionSummary

EVALUATION = "eval_return"  # a stage is named by its field in a session's summary
TEST = "test_return"
_RULES = ("Scripted", "Random")


def learns(spec: Mapping[str, Any]) -> bool:
    return pydash.get(spec, "agent.algorithm.name") not in _RULES


def may_be_a_share(spec: Mapping[str, Any], metric: str) -> bool:
    """Tells whether a metric has the units of one step, so that values from 0 to 1 mark it as a share."""
    return metric == SUCCESS or pydash.get(spec, ["meta", "metrics", metric, "reduce"], "sum") != "sum"


def score_of(session: SessionSummary, stage: str, metric: str, mean: float) -> Score:
    """Returns a session's score, with the episodes behind it as far as they are known."""
    played = session.test_episodes if stage == TEST else session.eval_episodes
    if played is None:
        return Score(session.seed, mean, session.seed)
    is_their_mean = stage in (EVALUATION, TEST) and session.figures(stage).get(metric) == mean
    values = filled(played.values.get(metric, [])) if is_their_mean else []
    return Score(session.seed, mean, played.seed, values)


def sample_of(
    scores: Sequence[Score], sessions: Sequence[SessionSummary], spec: Mapping[str, Any], metric: str
) -> Sample:
    """Returns the sample of these scores. A rule that played the same episodes again counts once."""
    if not learns(spec):
        scores = list({score.episodes: score for score in sorted(scores, key=lambda s: len(s.values))}.values())
    played = [episodes for session in sessions for episodes in (session.eval_episodes, session.test_episodes)]
    seen = [value for episodes in played for value in _known(episodes, metric)]
    bounds = bounds_of([*seen, *(score.mean for score in scores if not score.values)], may_be_a_share(spec, metric))
    return Sample(scores, learns(spec), bounds)


def policy_sample(values: Sequence[float | None], spec: Mapping[str, Any], metric: str) -> Sample:
    """Returns the sample of one policy, whose interval is over its episodes alone."""
    known = [value for value in values if value is not None]
    score = Score(0, fmean(known), 0, filled(values))
    return Sample([score], learns=False, bounds=bounds_of(known, may_be_a_share(spec, metric)))


def as_one_seed(scores: Sequence[Score]) -> Score:
    """Returns the one score of sessions that trained one model."""
    return Score(scores[0].seed, fmean(score.mean for score in scores), scores[0].seed)


def filled(values: Sequence[float | None]) -> list[float]:
    """Returns a number for every episode, such that their mean and its standard error are those of the known ones."""
    known = [value for value in values if value is not None]
    if len(known) in (0, len(values)):
        return known
    mean = fmean(known)
    return [mean if value is None else mean + (value - mean) * len(values) / len(known) for value in values]


def _known(episodes: Episodes | None, metric: str) -> list[float]:
    return [value for value in episodes.values.get(metric, ()) if value is not None] if episodes else []
