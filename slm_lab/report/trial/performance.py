"""Which scores the findings judge. Those of a game are its evaluations: self-play's training return shows nothing."""

import math
from functools import cached_property

import pandas as pd

from slm_lab.lib.games import RANDOM, Record, pooled, records_in
from slm_lab.lib.objective import RETURN, Objective, column_of
from slm_lab.report.curves import Curve
from slm_lab.report.games.results import has_stakes
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.trial.signs import Performance, aim_of_training, smoothed


class GamePerformance(Performance):
    """A session's scores against the fixed opponents of its evaluations."""

    rows_are_of = "evaluation"

    def __init__(self, trial: TrialRecord, session: SessionRecord, objective: Objective | None = None) -> None:
        super().__init__(trial, session, objective)
        if self.metric == RETURN:
            self.name = "return against its opponents"

    @cached_property
    def training(self) -> pd.DataFrame:
        """The evaluations, as rows of episodes."""
        table = self.session.eval.reindex(columns=["frame", column_of(self.metric)]).dropna()
        scores = self.objective.sign * table[column_of(self.metric)]
        return table[["frame"]].assign(episodes=self.trial.eval_episodes, score=scores)

    @cached_property
    def shape(self) -> tuple[str, Curve]:
        return "evaluation", self.evaluations

    @cached_property
    def spread(self) -> float:
        """The standard deviation of a game's score, in the evaluation where that was widest."""
        if self.metric == RETURN:
            return float(max(self.session.eval.total_reward_std.dropna(), default=0))
        return max(super().spread, self.evaluation_spread)

    @cached_property
    def late_spread(self) -> float:
        return max(super().late_spread, self.spread if self.metric == RETURN else 0)

    @cached_property
    def rewards_skill(self) -> bool:
        """Whether good play is sure to beat random play by much. In poker it wins little, and in matching pennies none.

        That is so in a game of turns that is only won, drawn or lost, and where random play clearly loses.
        """
        if self.trial.game.get("takes_turns") and not has_stakes(self.trial):
            return True
        games = self.random.episodes if self.random else 0
        wins, _, losses = pooled(records_in(self.trial.random, self.trial.opponents, games).values())
        return losses - wins > 4 * math.sqrt(wins + losses)

    @property
    def least_gain(self) -> float:
        """Elsewhere, good play may win less from a weak opponent than poor play does, so it takes the whole spread."""
        return 4 * self._error if self.rewards_skill else self.spread

    @property
    def has_risen(self) -> bool:
        return super().has_risen or (self.rewards_skill and bool(self.random) and not self.is_like_random)

    @property
    def is_like_random(self) -> bool:
        """Whether it does no better than random play against any one opponent. Unbeatable ones dilute the mean."""
        if not (self.random and self.rewards_skill and super().is_like_random):
            return False
        opponents = self.trial.opponents
        baselines = records_in(self.trial.random, opponents, self.random.episodes)
        for name, record in records_in(self.figures, opponents, self.trial.eval_episodes).items():
            # Random play is known to break even with itself.
            baseline = Record(draws=1) if opponents[name] == RANDOM else baselines.get(name)
            if baseline and record.score - baseline.score > 2 * math.hypot(_error_of(record), _error_of(baseline)):
                return False
        return True

    @property
    def is_stuck(self) -> bool:
        if self.is_like_random or not (self.random and self.rewards_skill) or self.ending is None:
            return self.is_like_random
        curves = [GamePerformance(self.trial, other, self.objective).evaluations.y for other in self.trial.sessions]
        best = max((smoothed(curve).max() for curve in curves if len(curve) >= 3), default=self.ending)
        return bool(best - self.ending > max((best - self.random.mean) / 2, self.least_gain))

    @property
    def _error(self) -> float:
        """The standard error of an evaluation. More than 100 games do not lower it, so that no trifle is named."""
        return self.spread / math.sqrt(min(self.trial.eval_episodes, 100))


def _error_of(record: Record) -> float:
    """Returns the standard error of a share of the points."""
    games = sum(record)
    variance = (record.wins + record.draws / 4) / games - record.score**2
    return math.sqrt(max(variance, 0) / games)


def performance_of(trial: TrialRecord, session: SessionRecord, objective: Objective | None = None) -> Performance:
    return (GamePerformance if trial.opponents else Performance)(trial, session, objective)


def returns_of(trial: TrialRecord, session: SessionRecord) -> Performance:
    """Returns the scores on what the algorithm climbs, whatever the objective."""
    return performance_of(trial, session, aim_of_training(trial))


def is_stuck(trial: TrialRecord, session: SessionRecord) -> bool:
    """Tells whether the algorithm has failed at its own job, which is to improve the return."""
    return returns_of(trial, session).is_stuck
