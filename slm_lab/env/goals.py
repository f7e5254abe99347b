"""Asking an environment what a step would have earned under another goal."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pydash

from slm_lab.env.contract import close_env
from slm_lab.env.keys import scaled_rewards
from slm_lab.env.layers import attribute_of
from slm_lab.env.source import EnvSource
from slm_lab.lib.errors import RunError, SpecError
from slm_lab.lib.goals import DESIRED
from slm_lab.lib.spaces import Spaces

Info = Mapping[str, np.ndarray]
KEY = "agent.memory.name"


class EnvGoalReward:
    """A copy of the environment that is never stepped. Goals reach it in their declared shapes and dtypes."""

    def __init__(self, source: EnvSource, spaces: Spaces) -> None:
        self.keys, self.switches = source.keys, source.load()
        with self.switches:
            self.env = source.make()
            self.first_frame = spaces.obs.encode(self.env.reset(seed=0)[0])
        self._reward, self._ending = (attribute_of(self.env, f"compute_{name}") for name in ("reward", "terminated"))
        if self._reward is None:
            self.close()
            raise SpecError(
                KEY,
                f"{self.keys.name} has no compute_reward(achieved_goal, desired_goal, info), which hindsight needs "
                "to score a step under another goal. Define it on the environment, or use Replay.",
            )
        self.parts = [
            (leaf.path[1:], leaf.shape, pydash.get(self.env.observation_space, list(leaf.path)).dtype)
            for leaf in spaces.obs.leaves
            if leaf.path[0] == DESIRED
        ]
        self._takes_batches: bool | None = None

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        with self.switches:
            if self._takes_batches is None:
                self._takes_batches = self._batch_agrees(achieved, desired, info)
            ask = self._at_once if self._takes_batches else self._one_by_one
            rewards = np.asarray(ask(achieved, desired, info), np.float32)
        if not np.isfinite(rewards).all():
            raise RunError(f"compute_reward of {self.keys.name} gave NaN or infinity")
        return scaled_rewards(rewards, self.keys)

    def endings(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray | None:
        """Row by row, since the libraries' own give one answer for a whole batch."""
        if self._ending is None:
            return None
        try:
            with self.switches:
                return np.array([bool(self._ending(*row)) for row in self._rows(achieved, desired, info)], bool)
        except NotImplementedError:  # GoalEnv's own
            self._ending = None
            return None

    def close(self) -> None:
        with self.switches:
            close_env(self.env)

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        infos = np.array(list(_infos(info, len(achieved))))
        return np.reshape(self._reward(self._goals(achieved), self._goals(desired), infos), len(achieved))

    def _one_by_one(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        return np.array([np.asarray(self._reward(*row)).item() for row in self._rows(achieved, desired, info)])

    def _batch_agrees(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> bool:
        """One that was written for a single goal may take a batch in silence. Half these rows are successes."""
        doubled = {name: np.tile(values, 2) for name, values in info.items()}
        question = np.tile(achieved, (2, 1)), np.concatenate([desired, achieved]), doubled
        truth = self._one_by_one(*question)
        try:
            return bool(np.ptp(truth.astype(float)) and np.allclose(self._at_once(*question), truth))
        except Exception:
            return False

    def _rows(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> Iterator[tuple[Any, Any, Any]]:
        goals = (map(self._goals, rows) if self.parts[0][0] else self._goals(rows) for rows in (achieved, desired))
        return zip(*goals, _infos(info, len(achieved)), strict=True)

    def _goals(self, flat: np.ndarray) -> Any:
        nested: dict[str, Any] = {}
        for path, shape, dtype in self.parts:
            size = int(np.prod(shape))
            part, flat = flat[..., :size].reshape((*flat.shape[:-1], *shape)).astype(dtype), flat[..., size:]
            pydash.set_(nested, ["goal", *path], part)
        return nested["goal"]


def _infos(info: Info, count: int) -> Iterator[dict[str, Any]]:
    return ({name: values[i] for name, values in info.items()} for i in range(count))
