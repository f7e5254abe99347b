"""The steps of evaluation episodes as named columns, and the two episodes that a run's page shows."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from slm_lab.env import Episode, InfoReader, VecEnv
from slm_lab.env.metrics import metric_values
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.columns import Column, InfoColumn
from slm_lab.lib.names import action_columns, obs_columns
from slm_lab.lib.objective import RETURN, column_of
from slm_lab.runs.shown_episodes import ShownEpisode, ShownEpisodes
from slm_lab.session.episodes import Played
from slm_lab.session.evaluators import Wave
from slm_lab.spec.model import Spec

REWARD = "reward"
# The limits on what a run's page shows.
_MOST_OBS = 12
_MOST_ACTIONS = 8
_MOST_METRICS = 8
_MOST_STEPS = 20_000
_MOST_NUMBERS = 4_000_000  # of a wave
_MOST_POINTS = 1000
_CANDIDATES = 10  # the typical episode is one of the first so many, or of their wave


class Step(NamedTuple):
    """One step of every row."""

    obs: np.ndarray  # what was acted on
    actions: Any
    reward: np.ndarray
    info: np.ndarray
    idle: np.ndarray | None  # the agents that are away, where there are several


class AgentColumns(NamedTuple):
    """The names of what one agent sees and does, by their positions in a frame and in an action."""

    agent: str
    obs: dict[int, str]
    actions: dict[int, str]


class Columns:
    """Turns an evaluation's steps into tables of numbers, in the environment's own units.

    With `is_brief` there are only as many columns as a page can show, and of several agents only the first.
    """

    def __init__(self, spec: Spec, is_brief: bool = False) -> None:
        meta = spec.meta
        self.spaces = spec.spaces
        self.agents: list[AgentColumns] = []
        for group in spec.spaces.groups:
            obs = obs_columns(group.obs, meta.obs_names)
            actions = action_columns(group.action, meta.action_names)
            names = group.multi_agent.agents if group.multi_agent else [""]
            self.agents += [AgentColumns(name, obs, actions) for name in names]
        metrics = list(meta.metrics)
        self.left_out = 0
        if is_brief:
            agent, obs, actions = self.agents[0]
            self.left_out = len(obs) + len(actions) + len(metrics)
            obs = dict(islice(obs.items(), _MOST_OBS))
            actions = dict(islice(actions.items(), _MOST_ACTIONS))
            metrics = sorted(metrics, key=lambda name: name not in meta.objective.names)[:_MOST_METRICS]
            self.left_out -= len(obs) + len(actions) + len(metrics)
            self.agents = [AgentColumns(agent, obs, actions)]

        number = Column((), "float64")
        paths = {column_of(name): meta.metrics[name].path or name for name in metrics}
        self.reader = InfoReader({name: InfoColumn(number, math.nan, path) for name, path in paths.items()})
        self.obs_names = list(dict.fromkeys(name for agent in self.agents for name in agent.obs.values()))
        self.action_names = list(dict.fromkeys(name for agent in self.agents for name in agent.actions.values()))
        self.names = [*self.obs_names, *self.action_names, REWARD, *paths]
        self._places = {name: place for place, name in enumerate(self.names)}
        self._action_spaces = [group.action for group in spec.spaces.groups for _ in range(group.agents)]
        self._positions = np.array(sorted({position for agent in self.agents for position in agent.obs}), int)
        self._is_whole_frame = len(self._positions) == spec.spaces.obs.frame_size

    def step(self, envs: VecEnv, played: Played) -> Step:
        """Keeps a step as cheaply as possible, since most are never looked at."""
        buffers = envs.buffers
        obs = played.frames if self._is_whole_frame else played.frames[:, self._positions]
        info = buffers.info.copy() if self.reader.size else buffers.info
        idle = buffers.idle.copy() if self.spaces.multi_agent else None
        return Step(obs, played.actions, buffers.reward.copy(), info, idle)

    def table(self, steps: Sequence[Step], env: int) -> np.ndarray:
        """Returns the numbers [T, agents, columns] of one environment, with NaN where there is none."""
        table = np.full((len(steps), len(self.agents), len(self.names)), np.nan)
        for number, agent in enumerate(self.agents if steps else ()):  # a game may end before the learner moves
            row = env * self.spaces.agents + number
            own = table[:, number]
            obs = np.array([step.obs[row] for step in steps])
            own[:, self._of(agent.obs)] = obs[:, np.searchsorted(self._positions, list(agent.obs))]
            own[:, self._of(agent.actions)] = self._actions(steps, row)[:, list(agent.actions)]
            if self.reader.size:
                own[:, -self.reader.size :] = [step.info[row] for step in steps]
            rewards = np.array([step.reward[row] for step in steps])
            is_away = np.array([step.idle is not None and step.idle[row] for step in steps])
            own[is_away] = np.nan
            own[:, self._places[REWARD]] = np.where(is_away & (rewards == 0), np.nan, rewards)  # it may be paid late
        return table

    def _of(self, columns: dict[int, str]) -> list[int]:
        return [self._places[name] for name in columns.values()]

    def _actions(self, steps: Sequence[Step], row: int) -> np.ndarray:
        space = self._action_spaces[row % self.spaces.agents]
        actions = [step.actions[row] for step in steps]
        if isinstance(steps[0].actions, list):  # a rule's
            absent = np.full(space.size, np.nan)
            return np.array([absent if action is None else space.unnest(action) for action in actions])
        rows = np.array(actions).reshape(len(steps), -1)[:, : space.size]
        if len(self.spaces.groups) > 1:  # they are still in the agent's units
            rows = space.decode(rows.reshape(len(steps), *space.shape))
        return rows.reshape(len(steps), -1)


def figures_of(episode: Episode, spec: Spec) -> dict[str, float]:
    """Returns an episode's return, and its values of what the objective names, as they count toward a mean."""
    values = metric_values([episode.metrics], spec.meta.metrics, spec.meta.objective.names)
    return {RETURN: episode.score} | {name: value for name, [value] in values.items() if value is not None}


def rank_of(episode: Episode, spec: Spec) -> tuple[float, float]:
    """Returns a sort key, in which higher is better. One that breaks a limit is below all that keep the limits."""
    objective = spec.meta.objective
    figures = figures_of(episode, spec)
    missed = [objective.breach(name, figures[name]) for name in objective.subject_to if name in figures]
    return objective.rank(figures.get(objective.metric), sum(missed))


class _Candidate(NamedTuple):
    rank: tuple[float, float]
    number: int
    seed: int
    episode: Episode
    steps: list[Step]  # of its whole wave


class EpisodePicker:
    """Follows one evaluation, and keeps the steps of its worst episode and of some that may be typical."""

    def __init__(self, spec: Spec, columns: Columns) -> None:
        self.spec = spec
        self.columns = columns
        self._steps: list[Step] = []
        self._room = 0
        self._ranks: list[tuple[float, float]] = []
        self._candidates: list[_Candidate] = []
        self._worst: _Candidate | None = None

    def watch(self, envs: VecEnv, played: Played) -> None:
        if played.actions is None:
            self._steps = []
            width = len(self.columns.names) + envs.spaces.action.size
            self._room = min(_MOST_STEPS, ceil_div(_MOST_NUMBERS, envs.rows * width))
        elif len(self._steps) < self._room:
            self._steps.append(self.columns.step(envs, played))

    def end_wave(self, wave: Wave) -> None:
        has_room = len(self._candidates) < _CANDIDATES
        for episode, seed in zip(wave.episodes, wave.episode_seeds, strict=True):
            candidate = _Candidate(rank_of(episode, self.spec), len(self._ranks), seed, episode, self._steps)
            self._ranks.append(candidate.rank)
            if has_room:
                self._candidates.append(candidate)
            if self._worst is None or candidate.rank < self._worst.rank:
                self._worst = candidate

    def picked(self, frame: int, seed: int) -> ShownEpisodes | None:
        """Returns the worst episode, if any was played, and of the others the one whose rank is nearest the middle."""
        if self._worst is None:
            return None
        order = sorted(range(len(self._ranks)), key=self._ranks.__getitem__)
        others = [candidate for candidate in self._candidates if candidate.number != self._worst.number]
        typical = min(
            others, key=lambda candidate: abs(2 * order.index(candidate.number) + 1 - len(order)), default=None
        )
        return ShownEpisodes(
            frame=frame,
            seed=seed,
            count=len(order),
            columns=self.columns.names,
            left_out=self.columns.left_out,
            agent=self.columns.agents[0].agent,
            may_render=self.spec.source.may_render,
            worst=self._shown(self._worst),
            typical=typical and self._shown(typical),
        )

    def _shown(self, candidate: _Candidate) -> ShownEpisode:
        episode = candidate.episode
        table = self.columns.table(candidate.steps[: episode.length], episode.env)[:, 0]
        stride = max(ceil_div(len(table), _MOST_POINTS), 1)
        return ShownEpisode(
            number=candidate.number,
            seed=candidate.seed,
            length=episode.length,
            kept_steps=len(table),
            stride=stride,
            figures=figures_of(episode, self.spec),
            table=table if stride == 1 else _means(table, stride),
        )


def _means(table: np.ndarray, stride: int) -> np.ndarray:
    """Returns the mean of each `stride` rows, over those that have a number."""
    starts = np.arange(0, len(table), stride)
    is_known = np.isfinite(table)
    counts = np.add.reduceat(is_known, starts, dtype=int)
    return np.add.reduceat(np.where(is_known, table, 0), starts) / np.where(counts, counts, math.nan)
