"""The scores of a trial's sessions, as the samples that intervals and verdicts are made from."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import pydash

from slm_lab.lib.estimates import Sample, Score, bounds_of
from slm_lab.lib.games import OUTCOMES, outcome_metric
from slm_lab.lib.objective import SUCCESS
from slm_lab.runs.summary import Episodes, SessionSummary

EVALUATION = "eval_return"  # a stage is named by its field in a session's summary
TEST = "test_return"
_RULES = ("Scripted", "Random")


def learns(spec: Mapping[str, Any]) -> bool:
    """Returns whether a spec trains an agent, and does not run a rule-based or random policy."""
    return pydash.get(spec, "agent.algorithm.name") not in _RULES


def plays_itself(spec: Mapping[str, Any]) -> bool:
    """Returns whether a spec trains by self-play, in which the training return does not show progress."""
    has_rivals = pydash.get(spec, "meta.opponents") or pydash.get(spec, "agent.self_play")
    return bool(has_rivals) and not pydash.get(spec, "agent.opponent")


def may_be_a_share(spec: Mapping[str, Any], metric: str) -> bool:
    """Returns whether a metric is not a sum over steps, so that values from 0 to 1 can be read as a fraction."""
    if _is_an_outcome(spec, metric):
        return True
    return metric == SUCCESS or pydash.get(spec, ["meta", "metrics", metric, "reduce"], "sum") != "sum"


def score_of(session: SessionSummary, stage: str, metric: str, mean: float) -> Score:
    """Returns a session's score, with the episodes behind it as far as they are known."""
    played = session.test_episodes if stage == TEST else session.eval_episodes
    if played is None:
        return Score(session.seed, mean, session.seed)
    known = _known(played, metric)
    is_their_mean = bool(known) and "train" not in stage and math.isclose(fmean(known), mean, rel_tol=1e-12)
    return Score(session.seed, mean, played.seed, _numbers(played.values[metric]) if is_their_mean else [])


def sample_of(
    scores: Sequence[Score], sessions: Sequence[SessionSummary], spec: Mapping[str, Any], metric: str
) -> Sample:
    """Returns the sample of these scores. A rule that played the same episodes again counts once."""
    if not learns(spec):
        shortest_first = sorted(scores, key=lambda score: len(score.values))
        longest = {score.episodes: score for score in shortest_first}
        scores = list(longest.values())
    seen = [value for score in scores for value in score.values if not math.isnan(value)]
    if not all(score.values for score in scores):  # the episodes of other stages then show its range
        played = [episodes for session in sessions for episodes in (session.eval_episodes, session.test_episodes)]
        seen = [value for episodes in played for value in _known(episodes, metric)] + [score.mean for score in scores]
    return Sample(scores, learns(spec), bounds_of(seen, may_be_a_share(spec, metric)), _is_success(spec, metric))


def policy_sample(values: Sequence[float | None], spec: Mapping[str, Any], metric: str) -> Sample:
    """Returns the sample of one policy, whose interval is over its episodes alone."""
    known = [value for value in values if value is not None]
    score = Score(0, fmean(known), 0, _numbers(values))
    return Sample([score], False, bounds_of(known, may_be_a_share(spec, metric)), _is_success(spec, metric))


def as_one_seed(scores: Sequence[Score]) -> Score:
    """Returns the mean of the scores of sessions that trained one shared model, as the score of one seed."""
    first = scores[0]
    mean = fmean(score.mean for score in scores)
    if any(score.episodes != first.episodes or len(score.values) != len(first.values) for score in scores):
        return Score(first.seed, mean, first.seed)
    by_episode = zip(*(score.values for score in scores), strict=True)
    return Score(first.seed, mean, first.episodes, list(map(fmean, by_episode)))


def _is_an_outcome(spec: Mapping[str, Any], metric: str) -> bool:
    opponents = pydash.get(spec, "meta.opponents") or ()
    return any(metric == outcome_metric(outcome, opponent) for opponent in opponents for outcome in OUTCOMES)


def _is_success(spec: Mapping[str, Any], metric: str) -> bool:
    return metric == SUCCESS or _is_an_outcome(spec, metric)


def _numbers(values: Sequence[float | None]) -> list[float]:
    return [math.nan if value is None else value for value in values]


def _known(episodes: Episodes | None, metric: str) -> list[float]:
    return [value for value in episodes.values.get(metric, ()) if value is not None] if episodes else []
