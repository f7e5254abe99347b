"""The measures of a session's progress that findings are based on."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from slm_lab.lib.objective import AGENT_RETURN, RETURN, Objective, column_of
from slm_lab.report.curves import Curve, column_curve
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.words import counted, number
from slm_lab.runs.samples import EVALUATION
from slm_lab.runs.summary import WINDOW

FEWEST_ROWS = 6  # to speak of a trend
_COARSE = 20  # points in a curve that is read for its shape
_EARLY = 20  # rows of training episodes, which show how much the episodes of an untrained policy vary
_ENOUGH_EPISODES = 10  # of a random policy, to measure gains from
_COLLAPSED = 0.05  # of the entropy of a uniform choice, or of a continuous policy's first standard deviation
Evidence = Callable[[SessionRecord], str | None]  # says how a session shows a trouble, if it does


class Finding(NamedTuple):
    """A diagnosis on a report. `kind` identifies it for programs, and the other texts are for the reader."""

    kind: str
    title: str
    evidence: str
    advice: str
    keys: tuple[str, ...]  # the spec keys to try


class Level(NamedTuple):
    """The mean score of some episodes."""

    mean: float
    episodes: float


class Rise(NamedTuple):
    """The score from which a session rose, and those of the last three quarters of its training."""

    start: float
    second: float
    third: float
    last: float
    noise: float  # the standard error of `last - second`


class Fall(NamedTuple):
    """The best level that a session held, and where it went from there."""

    stage: str  # "evaluation" or "training"
    frame: float
    peak: float
    late: float  # the best score of the curve's last tenth, and of the latest evaluation
    noise: float  # the usual step from one point to the next


def in_sessions(
    trial: TrialRecord, evidence: Evidence, kind: str, title: str, advice: str, *keys: str, share: float = 0.0
) -> list[Finding]:
    """Returns the finding, with the first session's evidence, if at least `share` of the sessions show it."""
    texts = {session.index: evidence(session) for session in trial.sessions}
    affected = [index for index, text in texts.items() if text]
    if not affected or len(affected) < share * sum(session.frames > 0 for session in trial.sessions):
        return []
    first, *others = affected
    also = f" The same happened in {counted(len(others), 'other session')}." if others else ""
    return [Finding(kind, title, f"In session {first}, {texts[first]}.{also}", advice, keys)]


class Performance:
    """A session's scores on the trial's objective, or on another. A score is turned so that higher is better.

    Where the metric says nothing of learning, there are no scores, and so no rule has evidence.
    """

    rows_are_of = "training"

    def __init__(self, trial: TrialRecord, session: SessionRecord, objective: Objective | None = None) -> None:
        self.trial = trial
        self.session = session
        self.objective = objective or trial.objective
        self.metric = self.objective.metric
        self.name = trial.subject.name_of(self.metric)
        self.figures = session.figures(EVALUATION)
        is_return = self.metric == RETURN or self.metric.startswith(AGENT_RETURN)
        is_relative = is_return and (are_rivals(trial, session) or (trial.plays_itself and not trial.opponents))
        self.is_telling = not is_relative and not _has_no_simulator(trial, session)

    def written(self, score: float) -> str:
        """Returns a score as the metric's own value."""
        return number(self.objective.sign * score)

    @cached_property
    def final(self) -> Level | None:
        """The latest evaluation."""
        return self._level(self.figures.get(self.metric), self.trial.setting("meta.eval_episodes", 1))

    @cached_property
    def random(self) -> Level | None:
        """The random baseline. A run that did not record its number of episodes had up to 100."""
        counts = (session.summary.random_count for session in self.trial.sessions)
        return self._level(self.trial.random.get(self.metric), next(filter(None, counts), 100))

    @cached_property
    def evaluations(self) -> Curve:
        """The evaluations, less those that outscored the latest only by breaking the constraints more."""
        table = self.session.eval
        if self.objective.subject_to and self.final:
            last_kept, last_score = self.objective.rank_of(self.figures)
            ranks = map(self.objective.rank_of_row, table.to_dict("records"))
            table = table.loc[[kept >= last_kept or score <= last_score for kept, score in ranks]]
        frames, values = column_curve(table if self.is_telling else table[:0], column_of(self.metric))
        return Curve(frames, self.objective.sign * values)

    @cached_property
    def training(self) -> pd.DataFrame:
        """Rows of training episodes: their last `frame`, how many `episodes` they are, and their mean `score`."""
        rows = _training_episodes(self.trial, self.session, self.metric).dropna()
        return rows.assign(score=self.objective.sign * rows.score)[: None if self.is_telling else 0]

    def stretch(self, start: float, end: float) -> Level | None:
        """Returns the level of the training episodes between two shares of the session's frames."""
        shares = self.training.frame / max(self.session.frames, 1)
        rows = self.training[(start < shares) & (shares <= end)]
        return Level(np.average(rows.score, weights=rows.episodes), rows.episodes.sum()) if len(rows) else None

    @cached_property
    def spread(self) -> float:
        """The standard deviation of an early training episode's score, or else of an evaluation episode's."""
        if len(self.training) >= FEWEST_ROWS:
            return _jitter(self.training.head(_EARLY))
        return max(_jitter(self.training), self.evaluation_spread)

    @cached_property
    def late_spread(self) -> float:
        """The standard deviation of a training episode's score, after the first quarter."""
        return _jitter(self.training[self.training.frame > self.session.frames / 4])

    @cached_property
    def evaluation_spread(self) -> float:
        """The standard deviation of the latest evaluation's episodes, as far as it is known."""
        played = self.session.summary.eval_episodes
        values = [value for value in played.values.get(self.metric, ()) if value is not None] if played else []
        if values:
            return float(np.std(values))
        spreads = column_curve(self.session.eval, "total_reward_std").y
        return float(spreads[-1]) if len(spreads) and self.metric == RETURN else self.late_spread

    @cached_property
    def ending(self) -> float | None:
        """The better of the latest evaluation and the last tenth of training."""
        return max((level.mean for level in (self.final, self.stretch(0.9, 1)) if level), default=None)

    @property
    def last_score(self) -> float:
        """The latest evaluation, or without one the end of training. It is NaN if there is neither."""
        level = self.final or self.stretch(0.9, 1)
        return level.mean if level else math.nan

    def start(self, stage: str) -> Level | None:
        """Returns the level that a stage's gains are measured from: that of a random policy, or of early training."""
        early = self.stretch(0, 0.1) or self.stretch(0, 0.25)
        if self.trial.setting("meta.eval_env"):  # where a random policy is measured, and scores may be of another size
            return self.random if stage == "evaluation" else early
        return self.random if self.random and self.random.episodes >= _ENOUGH_EPISODES else early or self.random

    @cached_property
    def shape(self) -> tuple[str, Curve]:
        """The evaluations if they are enough to have a shape, or else the training curve, with that stage's name."""
        if len(self.evaluations.y) >= FEWEST_ROWS or self.objective.subject_to:
            return "evaluation", self.evaluations
        rows = self.training.assign(total=self.training.score * self.training.episodes)
        stretches = rows.groupby(np.ceil(_COARSE * rows.frame / max(self.session.frames, 1)))
        scores = stretches.total.sum() / stretches.episodes.sum()
        return "training", Curve(stretches.frame.max().to_numpy(float), scores.to_numpy(float))

    @property
    def shortfall(self) -> float:
        """By how much the latest evaluation breaks the constraints."""
        return self.objective.shortfall(self.figures)

    @property
    def keeps_more_than_random(self) -> bool:
        """Whether it is much nearer to keeping the constraints than a random policy, and so better at any score."""
        return self.shortfall < self.objective.shortfall(self.trial.random) / 2

    @property
    def is_like_random(self) -> bool:
        """Whether it ended no better than a random policy, even if that was lucky in its few episodes."""
        if self.random is None or self.ending is None or self.keeps_more_than_random:
            return False
        if self.random.episodes < 3 and not self.spread and self.ending != self.random.mean:
            return False  # nothing tells how lucky it may have been
        luck = 1.5 / math.sqrt(self.random.episodes)
        return self.ending <= self.random.mean + min(0.5, 1 - luck) * self.spread

    @property
    def is_stuck(self) -> bool:
        """Whether it ended like a random policy, or under half way from the start to the best level of any session."""
        start = self.start(self.shape[0])
        if self.is_like_random or not (self.random and start) or self.ending is None:
            return self.is_like_random
        curves = (Performance(self.trial, other, self.objective).shape[1].y for other in self.trial.sessions)
        return any(self.ending < (start.mean + smoothed(curve).max()) / 2 for curve in curves if len(curve) >= 3)

    @property
    def is_at_a_ceiling(self) -> bool:
        """Whether all the latest evaluation's episodes had one score, above the start, that training never beat."""
        scores = self.training.score
        if self.final is None or self.final.episodes < 2 or scores.empty or self.evaluation_spread:
            return False
        return bool(scores.max() <= self.final.mean > scores.head(_EARLY).mean())

    @cached_property
    def rise(self) -> Rise | None:
        """How training went after its first quarter, if it ended clearly above the start or the second quarter."""
        second, third, last = (self.stretch(quarter / 4, (quarter + 1) / 4) for quarter in (1, 2, 3))
        start = self.start("training")
        if not (start and second and third and last):
            return None
        luck = max(self.spread, self.late_spread) * math.sqrt(1 / start.episodes + 1 / last.episodes)
        noise = self.late_spread * math.sqrt(1 / second.episodes + 1 / last.episodes)
        if last.mean - start.mean <= 2 * luck and last.mean - second.mean <= 3 * noise:
            return None
        return Rise(min(start.mean, second.mean), second.mean, third.mean, last.mean, noise)

    @property
    def has_risen(self) -> bool:
        return self.rise is not None

    @property
    def least_gain(self) -> float:
        """The gain over the start at which a session has surely learned something."""
        return self.spread

    def is_above(self, level: Level, other: Level) -> bool:
        """Tells whether a level beats another by more than episodes vary, and than luck or rounding explains."""
        luck = 3 * math.sqrt(1 / level.episodes + 1 / other.episodes)
        spread = max(self.spread, self.evaluation_spread)
        return level.mean - other.mean > max(spread, luck * spread, 0.02 * abs(other.mean))

    @cached_property
    def fall(self) -> Fall | None:
        """How it went after its peak, if the curve has a shape and ended below that."""
        stage, (frames, scores) = self.shape
        if len(scores) < FEWEST_ROWS:
            return None
        steady = smoothed(scores)
        late = max(*scores[-max(len(scores) // 10, 2) :], self.last_score)
        if late >= steady.max():
            return None
        return Fall(stage, frames[steady.argmax() + 1], steady.max(), late, usual_step(scores))

    @property
    def fall_in_words(self) -> str | None:
        if self.fall is None:
            return None
        held = f"held {self.written(self.fall.peak)} around {self.trial.unit} {self.fall.frame:,.0f}"
        change = f"{'fell' if self.objective.sign > 0 else 'rose'} to {self.written(self.shape[1].y[-1])}"
        return f"the {self.fall.stage} {self.name} {held}, then {change}"

    @property
    def rise_in_words(self) -> str | None:
        if self.rise is None:
            return None
        second, third, last = map(self.written, (self.rise.second, self.rise.third, self.rise.last))
        return f"the {self.name} in the last three quarters of training was {second}, {third} and {last}"

    def _level(self, value: float | None, episodes: int) -> Level | None:
        return Level(self.objective.sign * value, episodes) if value is not None and self.is_telling else None


def _training_episodes(trial: TrialRecord, session: SessionRecord, metric: str) -> pd.DataFrame:
    """Returns a metric's values in training, in rows that share no episode."""
    if metric == RETURN:
        return session.episodes[["frame", "episodes"]].assign(score=session.episodes.total_reward)
    rows = session.train.reindex(columns=["frame", "epi", column_of(metric)])
    # A row of the training table has the latest episode or, with several environments, the mean of the latest hundred.
    window = 1 if trial.setting("env.num_envs", 1) == 1 else WINDOW
    rows = rows[(rows.epi // window).diff() != 0]
    return rows[["frame"]].assign(episodes=rows.epi.fillna(window).clip(1, window), score=rows[column_of(metric)])


def _jitter(rows: pd.DataFrame) -> float:
    """Returns an episode's standard deviation, from neighbours' differences, which learning hardly moves."""
    if len(rows) < 2:
        return 0.0
    shares = 1 / rows.episodes.to_numpy(float)
    return math.sqrt(np.mean(np.diff(rows.score) ** 2 / (shares[1:] + shares[:-1])))


def are_rivals(trial: TrialRecord, session: SessionRecord) -> bool:
    """Tells whether agents gain what others lose. Then their mean return stands still, and each one's is relative."""
    if trial.subject.agents < 2:
        return False
    names = [name for name in session.figures(EVALUATION) if name.startswith(AGENT_RETURN)]
    played = session.summary.eval_episodes
    samples = pd.DataFrame(played.values if played else {}, columns=names, dtype=float)
    rows = [table.reindex(columns=list(map(column_of, names))) for table in (session.train, session.eval)]
    returns = np.vstack([samples, *rows, [[trial.random.get(name, np.nan) for name in names]]])
    returns = returns[np.isfinite(returns).all(axis=1)]
    if len(returns) and returns.var(axis=0).any():
        return bool(returns.sum(axis=1).var() < returns.var(axis=0).sum() / 4)
    was_rewarded = "reward_size" in session.train and session.train.reward_size.gt(0).any()
    return bool(was_rewarded or returns.any()) and not session.episodes.total_reward.any()


def _has_no_simulator(trial: TrialRecord, session: SessionRecord) -> bool:
    """Tells whether an offline run's environment only declares the spaces: every policy has one return there."""
    if not trial.summary.offline or session.eval.total_reward_std.any():
        return False
    return len({*session.eval.total_reward.dropna(), trial.random_return} - {None}) == 1


def smoothed(scores: np.ndarray) -> np.ndarray:
    """Returns the median of each three neighbours, so that one lucky point is no peak."""
    return np.median([scores[:-2], scores[1:-1], scores[2:]], axis=0)


def usual_step(scores: np.ndarray) -> float:
    return float(np.median(abs(np.diff(scores))))


def ran_in_full(session: SessionRecord) -> bool:
    return session.summary.status == "finished" and not session.summary.stopped_by


def aim_of_training(trial: TrialRecord) -> Objective:
    return Objective(goal="min" if trial.reward_scale < 0 else "max")


def entropy_scale(trial: TrialRecord, first: float) -> tuple[float, float]:
    """Returns the level at which entropy starts, and the level under which it has collapsed."""
    space = trial.action_space
    choices = space.get("choices", ())
    uniform = sum(map(math.log, choices))
    if space.get("kind") in ("continuous", "mixed"):
        dimensions = math.prod(space.get("env_shape", ())) - len(choices)
        return first, first + dimensions * math.log(_COLLAPSED) - (1 - _COLLAPSED) * uniform
    # The first row is a mean over many updates, and may already be low.
    start = first if space.get("masked") or not uniform else uniform
    return start, _COLLAPSED * start


def longer(trial: TrialRecord, times: int) -> str:
    return f"env.max_frame={times * trial.setting('env.max_frame', 0)}"


def learning_rate_keys(trial: TrialRecord) -> list[str]:
    actor = "agent.net.optim_spec.lr"
    critic = "agent.critic_net.optim_spec.lr"
    return [actor, critic] if trial.has_setting(critic) else [actor]
