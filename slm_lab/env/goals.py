"""Asking an environment what a step would have earned under another goal."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pydash

from slm_lab.env.checks.playing import go_on, start
from slm_lab.env.contract import close_env
from slm_lab.env.envs import Envs
from slm_lab.env.info import InfoReader
from slm_lab.env.keys import scaled_rewards
from slm_lab.env.snapshot import attribute_of
from slm_lab.env.source import EnvSource
from slm_lab.lib.columns import InfoColumn
from slm_lab.lib.errors import RunError, SpecError
from slm_lab.lib.goals import DESIRED, GoalPlaces
from slm_lab.lib.process.user_code import describe
from slm_lab.lib.spaces import Spaces

Info = Mapping[str, np.ndarray]
_KEY, _STEPS = "agent.memory.name", 100


class EnvJudge:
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
                _KEY,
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


def check_goals(source: EnvSource, spaces: Spaces, columns: Mapping[str, InfoColumn]) -> None:
    """Play a little. Under the goals that were really set, another copy must give the rewards that really came."""
    places = GoalPlaces.of(spaces.obs)
    try:
        with closing(EnvJudge(source, spaces)) as judge:
            with closing(Envs(source, spaces, 1, True, reader := InfoReader(columns))) as envs:
                start(envs, 1)
                steps = [
                    (envs.slots.next_frame[0].copy(), envs.slots.info[0].copy(), moment.reward)
                    for _, moment in zip(range(_STEPS), go_on(envs, 1), strict=False)
                ]
            frames, infos, rewards = map(np.array, zip(*steps, strict=True))
            question = frames[:, places.achieved], frames[:, places.desired], reader.split(infos)
            computed, given = judge.rewards(*question), scaled_rewards(rewards, source.keys)
            deaf = _ignores_its_goal(judge, judge.first_frame[places.desired], *question)
    except SpecError:
        raise
    except Exception as error:
        cure = " Name what it reads from info in agent.memory.info_keys." if isinstance(error, KeyError) else ""
        raise SpecError(
            _KEY, f"{source.keys.name} could not score a step for hindsight: {describe(error)}.{cure}"
        ) from error
    if len(wrong := np.flatnonzero(~np.isclose(computed, given, 1e-3, 1e-4))) > 1:  # one may lie on a threshold
        raise SpecError(
            _KEY,
            f"a step of {source.keys.name} earned {given[wrong[0]]:g}, and compute_reward gives {computed[wrong[0]]:g} "
            "for the same goals. It must depend on its arguments alone, and no wrapper may change goals or rewards. "
            "Name what it reads from info in agent.memory.info_keys.",
        )
    if deaf:
        cause = "which is another than the episode's under hindsight. Use that argument, and not a goal kept in self"
        raise SpecError(_KEY, f"{deaf} of {source.keys.name} takes no notice of its desired_goal, {cause}.")


def _ignores_its_goal(
    judge: EnvJudge, own: np.ndarray, achieved: np.ndarray, desired: np.ndarray, info: Info
) -> str | None:
    """The method that does. Where rewards are sparse, random steps agree with it all the same."""
    if (achieved != desired).any() and (
        judge.rewards(achieved, achieved, info) == judge.rewards(achieved, desired, info)
    ).all():
        return "compute_reward"
    at_its_own = np.broadcast_to(own, achieved.shape)
    if (reached := judge.endings(achieved, achieved, info)) is None:
        return None
    stops_at_its_own = judge.endings(at_its_own, achieved, info)
    return (
        "compute_terminated"
        if np.all(stops_at_its_own) and not reached.all() and (at_its_own != achieved).any()
        else None
    )
