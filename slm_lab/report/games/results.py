"""Wins, draws and losses against each opponent, as a table and in words."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from slm_lab.lib.estimates import share_interval
from slm_lab.lib.games import OUTCOMES, VERSUS, Record, outcome_metric, pooled, records_in
from slm_lab.lib.objective import column_of
from slm_lab.lib.stats import Interval
from slm_lab.report.records import TrialRecord
from slm_lab.report.seeds import WHOLE_CURVE, Seed, sample
from slm_lab.runs.samples import policy_sample


class Results(NamedTuple):
    """How some seeds did against one opponent."""

    opponent: str
    record: Record  # of all the seeds together
    shares: list[Interval]  # of the wins, the draws and the losses
    mean_return: Interval

    def __str__(self) -> str:
        return self.record.against(self.opponent)


def results_of(trial: TrialRecord, seeds: Collection[Seed], stage: str) -> list[Results]:
    """Returns a row for each opponent. A share's interval covers the variation of both games and seeds."""
    rows = []
    for opponent in trial.opponents:
        played = [seed for seed in seeds if VERSUS + opponent in seed.metrics(stage)]
        if not trial.learns:  # a rule that played the same games again counts once
            played = list({seed.score(stage, VERSUS + opponent).episodes: seed for seed in played}.values())
        if not played:
            continue
        record = pooled(seed_records(trial, seed, stage)[opponent] for seed in played)
        shares = []
        for outcome, count in zip(OUTCOMES, record, strict=True):
            by_seeds = sample(trial, played, stage, outcome_metric(outcome, opponent)).interval
            shares.append(_covering(share_interval(count, record.games), by_seeds))
        rows.append(Results(opponent, record, shares, _mean_return(trial, played, stage, VERSUS + opponent)))
    return rows


def seed_records(trial: TrialRecord, seed: Seed, stage: str) -> dict[str, Record]:
    """Returns a seed's record against each opponent. A stage of several evaluations has the games of them all."""
    evaluations = 0
    for session in seed.sessions:
        if stage == WHOLE_CURVE:
            evaluations += len(session.eval)
        elif stage == "late_eval_return":
            evaluations += max(int((session.eval.frame > 0.75 * session.eval.frame.max()).sum()), 1)
        else:
            evaluations += 1
    return records_in(seed.metrics(stage), trial.opponents, evaluations * trial.eval_episodes)


def has_stakes(trial: TrialRecord) -> bool:
    """Tells whether some wins pay more than others, as in poker, so that a count of wins is no measure of play."""
    pays = []  # the return of an evaluation, and its wins less its losses
    for session in trial.sessions:
        for opponent in trial.opponents:
            names = [VERSUS + opponent, outcome_metric("wins", opponent), outcome_metric("losses", opponent)]
            rows = session.eval.reindex(columns=list(map(column_of, names))).dropna().to_numpy(float)
            pays += [(mean_return, wins - losses) for mean_return, wins, losses in rows]
    if not pays:
        return False
    returns, leads = np.transpose(pays)
    return not (np.allclose(returns, leads) or (len(set(leads)) > 2 and _are_in_line(leads, returns)))


def _are_in_line(x: np.ndarray, y: np.ndarray) -> bool:
    return bool(np.allclose(np.polyval(np.polyfit(x, y, 1), x), y))


def _mean_return(trial: TrialRecord, seeds: list[Seed], stage: str, metric: str) -> Interval:
    """Returns the interval over the seeds or, for one seed, over its games."""
    returns = sample(trial, seeds, stage, metric)
    if len(returns.scores) > 1 or not returns.has_values:
        return returns.interval
    return policy_sample([value for value in returns.scores[0].values if not np.isnan(value)], {}, metric).interval


def _covering(share: Interval, other: Interval) -> Interval:
    ends = [end for end in (*share, *other) if end is not None]
    return Interval(share.mean, max(min(ends), 0.0), min(max(ends), 1.0))
