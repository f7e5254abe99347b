"""Asking an environment what a step would have earned under another goal, and checking its answers."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import pydash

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
_CHECKED_STEPS = 100
_NAME_INFO_KEYS = "Name what it reads from info in agent.memory.info_keys."


class EnvGoalReward:
    """An instance of the environment that is never stepped. Goals reach it in their declared shapes and dtypes."""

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
        self._takes_batches: bool | None = None

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        with self.switches:
            if self._takes_batches is None:
                self._takes_batches = self._batch_agrees(achieved, desired, info)
            compute = self._at_once if self._takes_batches else self._one_by_one
            rewards = np.asarray(compute(achieved, desired, info), np.float32)
        if not np.isfinite(rewards).all():
            raise RunError(f"compute_reward of {self.keys.name} gave NaN or infinity")
        return scaled_rewards(rewards, self.keys)

    def endings(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray | None:
        """Asks row by row, since the libraries' environments give one answer for a whole batch."""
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

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        infos = np.array(_info_rows(info, len(achieved)))
        return np.reshape(self._reward(self._nest(achieved), self._nest(desired), infos), len(achieved))

    def _one_by_one(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        return np.array([np.asarray(self._reward(*row)).item() for row in self._rows(achieved, desired, info)])

    def _batch_agrees(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> bool:
        """Returns whether a batch gets its rows' rewards. A method for a single goal may take a batch in silence."""
        doubled_info = {name: np.tile(values, 2) for name, values in info.items()}
        question = np.tile(achieved, (2, 1)), np.concatenate([desired, achieved]), doubled_info  # half are successes
        truth = self._one_by_one(*question)
        try:
            return bool(np.ptp(truth.astype(float)) and np.allclose(self._at_once(*question), truth))
        except Exception:
            return False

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
    """Returns whether hindsight can work as it is by default: whether `check_goals` passes without `info`."""
    if spaces.traits.batched or spaces.traits.copies != "many":
        return False
    try:
        with GlobalStreams(0).active():
            check_goals(source, spaces, {})
    except SpecError:
        return False
    return True


def check_goals(source: EnvSource, spaces: Spaces, columns: Mapping[str, InfoColumn]) -> None:
    """Plays a little. Under the goals that were really set, another instance must give the rewards that came."""
    name = source.keys.name
    places = GoalPlaces.of(spaces.obs)
    try:
        with closing(EnvGoalReward(source, spaces)) as goal_reward:
            frames, info, rewards = _play(source, spaces, InfoReader(columns))
            question = frames[:, places.achieved], frames[:, places.desired], info
            computed = goal_reward.rewards(*question)
            method = _method_that_ignores_goals(goal_reward, goal_reward.first_frame[places.desired], *question)
    except SpecError:
        raise
    except Exception as error:
        hint = f" {_NAME_INFO_KEYS}" if isinstance(error, KeyError) else ""
        raise SpecError(_KEY, f"{name} could not score a step for hindsight: {describe(error)}.{hint}") from error
    earned = scaled_rewards(rewards, source.keys)
    wrong = np.flatnonzero(~np.isclose(computed, earned, 1e-3, 1e-4))
    if len(wrong) > 1:  # one may lie on a threshold
        raise SpecError(
            _KEY,
            f"a step of {name} earned {earned[wrong[0]]:g}, and compute_reward gives {computed[wrong[0]]:g} for the "
            "same goals. It must depend on its arguments alone, and no wrapper may change goals or rewards. "
            + _NAME_INFO_KEYS,
        )
    if method:
        cause = "which is another than the episode's under hindsight. Use that argument, and not a goal kept in self"
        raise SpecError(_KEY, f"{method} of {name} takes no notice of its desired_goal, {cause}.")


def _play(source: EnvSource, spaces: Spaces, reader: InfoReader) -> tuple[np.ndarray, Info, np.ndarray]:
    """Returns the frames, info columns and rewards that random steps led to."""
    steps = []
    with closing(VecEnv(source, spaces, 1, True, reader)) as envs:
        start(envs, 1)
        for moment in islice(random_steps(envs, 1), _CHECKED_STEPS):
            steps.append((envs.buffers.next_frame[0].copy(), envs.buffers.info[0].copy(), moment.reward))
    frames, info, rewards = map(np.array, zip(*steps, strict=True))
    return frames, reader.split(info), rewards


def _method_that_ignores_goals(
    goal_reward: EnvGoalReward, kept_goal: np.ndarray, achieved: np.ndarray, desired: np.ndarray, info: Info
) -> str | None:
    """Returns the name of a method that uses `kept_goal`, its instance's own, in place of the goal that it is given."""
    as_successes = goal_reward.rewards(achieved, achieved, info)
    if (achieved != desired).any() and (as_successes == goal_reward.rewards(achieved, desired, info)).all():
        return "compute_reward"
    reached = goal_reward.endings(achieved, achieved, info)
    if reached is None or reached.all() or (kept_goal == achieved).all():
        return None
    stops_at_kept_goal = goal_reward.endings(np.broadcast_to(kept_goal, achieved.shape), achieved, info)
    return "compute_terminated" if np.all(stops_at_kept_goal) else None


def _info_rows(info: Info, count: int) -> list[dict[str, Any]]:
    return [{name: values[i] for name, values in info.items()} for i in range(count)]
