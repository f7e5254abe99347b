"""Calls an environment's `compute_reward` for hindsight replay, and checks that it can be relied on."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import numpy as np
import pydash

from slm_lab.env.check.budget import count_steps
from slm_lab.env.check.playing import random_steps, start
from slm_lab.env.contract import attribute_of, close_env
from slm_lab.env.info import InfoReader
from slm_lab.env.keys import scaled_rewards
from slm_lab.env.make import EnvSource
from slm_lab.env.vec_env import VecEnv
from slm_lab.lib.columns import InfoColumn
from slm_lab.lib.errors import RunError, SpecError
from slm_lab.lib.goals import DESIRED, GoalPlaces, Info
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.lib.spaces import Spaces
from slm_lab.process.failures import describe

_KEY = "agent.memory.name"
CHECKED_STEPS = 100
_AUDITS = 50  # batches that are also scored row by row at first; after those, one in as many is
_NUDGES = 64  # of a step's goals by their rounding error, to see whether that explains another reward
_NAME_INFO_KEYS = "List the keys of info that compute_reward reads in agent.memory.info_keys."
_OR_REPLAY = "To train without hindsight, set agent.memory.name to Replay."


class EnvGoalReward:
    """Computes rewards for relabelled goals, with a separate instance of the environment."""

    def __init__(self, source: EnvSource, spaces: Spaces) -> None:
        self.keys = source.keys
        self.switches = source.load()
        with self.switches:
            self.env = source.make()
            self.first_frame = spaces.obs.encode(self.env.reset(seed=0)[0])
        self._reward = attribute_of(self.env, "compute_reward")
        self._terminated = attribute_of(self.env, "compute_terminated")
        if self._reward is None:
            self.close()
            raise SpecError(
                _KEY,
                f"{self.keys.name} has no compute_reward(achieved_goal, desired_goal, info), which hindsight needs "
                "to score a step under another goal. Define it on the environment, or use Replay.",
            )
        self._leaves = [leaf for leaf in spaces.obs.leaves if leaf.path[0] == DESIRED]
        self._dtypes = [leaf.within(self.env.observation_space).dtype for leaf in self._leaves]
        self._takes_batches = True  # until one gets other rewards than its rows do
        self._batches = 0  # that it has scored, but for audited ones in which all rewards were the same
        self._largest = 0.0  # size of a reward

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        """Returns the scaled rewards of a batch, from one call if the method supports batches.

        A method written for one goal may accept a batch and return wrong values, so some batches are also computed row
        by row.
        """
        at_once = self._at_once(achieved, desired, info) if self._takes_batches else None
        if at_once is not None and self._batches >= _AUDITS and self._batches % _AUDITS:
            self._batches += 1
            return at_once
        rewards = self.one_by_one(achieved, desired, info)
        self._batches += bool(np.ptp(rewards))
        self._takes_batches = at_once is not None and np.allclose(at_once, rewards, 1e-5, 0)
        return at_once if at_once is not None and self._takes_batches else rewards

    def one_by_one(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        """Returns the rewards of rows that are asked for singly, as the environment's own `step` does."""
        with self.switches:
            return self._scaled([np.asarray(self._reward(*row)).item() for row in self._rows(achieved, desired, info)])

    def difference(self, achieved: np.ndarray, desired: np.ndarray, info: Info, earned: np.ndarray) -> str | None:
        """Returns a message if `compute_reward` disagrees with the reward that a real step `earned`."""
        computed = self.one_by_one(achieved, desired, info)
        self._largest = max(self._largest, float(abs(computed).max()))
        slack = 1e-3 * abs(earned) + 1e-4 * min(self._largest, 1)
        for row in np.flatnonzero(abs(computed - earned) > slack):
            rows = np.full(_NUDGES, row)
            near_info = {name: values[rows] for name, values in info.items()}
            near_achieved, near_desired = _nudged(np.stack([achieved[rows], desired[rows]]))
            near = self.one_by_one(near_achieved, near_desired, near_info)
            if not near.min() - slack[row] <= earned[row] <= near.max() + slack[row]:
                return (
                    f"a step of {self.keys.name} earned {earned[row]:g}, but compute_reward gives {computed[row]:g} "
                    "for the same goals, so hindsight would train on a different task. compute_reward must compute "
                    "the whole reward from its arguments alone, and no wrapper may change goals or rewards. "
                    f"{_NAME_INFO_KEYS} {_OR_REPLAY}"
                )
        return None

    def pretend_success(self) -> None:
        """Takes one step, in which `compute_reward` is told that the goal has been reached."""
        reward = self._reward
        with self.switches, suppress(Exception):  # the action may be forbidden, or the method no attribute to set
            owner = reward.__self__
            owner.compute_reward = lambda achieved_goal, desired_goal, info: reward(achieved_goal, achieved_goal, info)
            self.env.action_space.seed(0)
            count_steps(1)
            self.env.step(self.env.action_space.sample())

    def endings(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray | None:
        """Returns whether each step terminates under its goal, or None without a `compute_terminated`.

        The method is called row by row, since the libraries' environments return one value for a whole batch.
        """
        if self._terminated is None:
            return None
        try:
            with self.switches:
                return np.array([bool(self._terminated(*row)) for row in self._rows(achieved, desired, info)], bool)
        except NotImplementedError:  # GoalEnv's own
            self._terminated = None
            return None

    def close(self) -> None:
        with self.switches:
            close_env(self.env)

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray | None:
        """Returns the rewards that one call gives, or None if the method cannot take a batch."""
        infos = np.array(_info_rows(info, len(achieved)))
        try:
            with self.switches:
                rewards = self._reward(self._nest(achieved), self._nest(desired), infos)
            return self._scaled(np.reshape(rewards, len(achieved)))
        except Exception:
            return None

    def _scaled(self, rewards: Any) -> np.ndarray:
        rewards = np.array(rewards, np.float32)
        if not np.isfinite(rewards).all():
            raise RunError(f"compute_reward of {self.keys.name} gave NaN or infinity")
        return scaled_rewards(rewards, self.keys)

    def _rows(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> Iterator[tuple[Any, Any, Any]]:
        is_nested = len(self._leaves[0].path) > 1
        goals = [map(self._nest, rows) if is_nested else self._nest(rows) for rows in (achieved, desired)]
        return zip(*goals, _info_rows(info, len(achieved)), strict=True)

    def _nest(self, flat: np.ndarray) -> Any:
        """Returns flat goals [..., G] in the form that the observation space declares."""
        obs: dict[str, Any] = {}
        for leaf, dtype in zip(self._leaves, self._dtypes, strict=True):
            part = flat[..., : leaf.size].reshape((*flat.shape[:-1], *leaf.shape))
            pydash.set_(obs, list(leaf.path), part.astype(dtype))
            flat = flat[..., leaf.size :]
        return obs[DESIRED]


def has_goal_reward(source: EnvSource, spaces: Spaces) -> bool:
    """Returns whether hindsight works with its default keys, that is, whether `check_goals` passes without `info`."""
    if spaces.traits.batched or spaces.traits.copies != "many":
        return False
    try:
        with GlobalStreams(0).active():
            check_goals(source, spaces, {})
    except SpecError:
        return False
    return True


def check_goals(source: EnvSource, spaces: Spaces, columns: Mapping[str, InfoColumn]) -> None:
    """Takes random steps, and raises a `SpecError` unless `compute_reward` reproduces their rewards."""
    name = source.keys.name
    places = GoalPlaces.of(spaces.obs)
    try:
        with closing(EnvGoalReward(source, spaces)) as goal_reward:
            frames, info, rewards = _play(source, spaces, InfoReader(columns))
            question = frames[:, places.achieved], frames[:, places.desired], info
            difference = goal_reward.difference(*question, scaled_rewards(rewards, source.keys))
            method = _method_that_ignores_goals(goal_reward, goal_reward.first_frame[places.desired], *question)
            has_memory = _remembers_success(goal_reward, frames[:, places.achieved], info)
    except SpecError:
        raise
    except Exception as error:
        hint = f" {_NAME_INFO_KEYS}" if isinstance(error, KeyError) else ""
        raise SpecError(_KEY, f"{name} could not score a step for hindsight: {describe(error)}.{hint}") from error
    if difference:
        raise SpecError(_KEY, difference)
    if method:
        raise SpecError(
            _KEY,
            f"{method} of {name} ignores its desired_goal argument. Hindsight passes other goals than the episode's, "
            "so use that argument, not a goal that is stored in self.",
        )
    if has_memory:
        raise SpecError(
            _KEY,
            f"compute_reward of {name} gives different rewards once a goal has been reached, but hindsight needs the "
            "reward to depend on the arguments alone. Give the same reward every time the goal is reached. "
            f"{_OR_REPLAY}",
        )


def _play(source: EnvSource, spaces: Spaces, reader: InfoReader) -> tuple[np.ndarray, Info, np.ndarray]:
    """Returns the frames, info columns and rewards that random steps led to."""
    steps = []
    with closing(VecEnv(source, spaces, 1, True, reader)) as envs:
        start(envs, 1)
        for signature in islice(random_steps(envs, 1), CHECKED_STEPS):
            steps.append((envs.buffers.next_frame[0].copy(), envs.buffers.info[0].copy(), signature.reward))
    frames, info, rewards = map(np.array, zip(*steps, strict=True))
    return frames, reader.split(info), rewards


def _method_that_ignores_goals(
    goal_reward: EnvGoalReward, kept_goal: np.ndarray, achieved: np.ndarray, desired: np.ndarray, info: Info
) -> str | None:
    """Returns the name of a method that uses `kept_goal`, its instance's own, in place of the goal that it is given."""
    as_successes = goal_reward.one_by_one(achieved, achieved, info)
    if (achieved != desired).any() and (as_successes == goal_reward.one_by_one(achieved, desired, info)).all():
        return "compute_reward"
    reached = goal_reward.endings(achieved, achieved, info)
    if reached is None or reached.all() or (kept_goal == achieved).all():
        return None
    stops_at_kept_goal = goal_reward.endings(np.broadcast_to(kept_goal, achieved.shape), achieved, info)
    return "compute_terminated" if np.all(stops_at_kept_goal) else None


def _remembers_success(goal_reward: EnvGoalReward, achieved: np.ndarray, info: Info) -> bool:
    """Returns whether a success changes what later ones earn. Random play seldom shows that."""
    before = goal_reward.one_by_one(achieved, achieved, info)
    goal_reward.pretend_success()
    return not np.array_equal(goal_reward.one_by_one(achieved, achieved, info), before)


def _nudged(goals: np.ndarray) -> np.ndarray:
    """Returns goals that are each moved at random by a few times their rounding error. Whole numbers have none."""
    signs = np.random.default_rng(0).choice([-1, 1], goals.shape)
    return np.where(goals % 1 == 0, goals, goals + 4 * signs * np.spacing(goals))


def _info_rows(info: Info, count: int) -> list[dict[str, Any]]:
    return [{name: values[i] for name, values in info.items()} for i in range(count)]
