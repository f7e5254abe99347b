"""Gymnasium's ordinary environments, stepped in turn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slm_lab.env.adapters.base import Actions, Adapter, Stepped
from slm_lab.env.contract import unpack_reset, unpack_step
from slm_lab.env.recorder import StepRecorder
from slm_lab.env.seeding import UnseededGenerators
from slm_lab.env.snapshot.envs import make_restorable, restore_env, save_env
from slm_lab.env.watch import SpacesWatch


class SerialAdapter(Adapter):
    """Steps ordinary environments in turn. In training, one whose episode ends is reset before the next is stepped."""

    def __init__(self, recorder: StepRecorder) -> None:
        super().__init__(recorder)
        self.make_instances()
        self._training = recorder.options.training
        if self._training:
            self.instances[:] = [make_restorable(env, self.spaces.traits.hooks) for env in self.instances]
        self._all = range(self.count)
        self._nests_actions = bool(self.spaces.action.parts)

        # The libraries' own environments are known to seed their generators, and to keep to their spaces.
        self._is_watched = not self.source.stock
        if self._is_watched:
            self._unseeded = [UnseededGenerators(env) for env in self.instances]
            self._spaces_watch = SpacesWatch(self.instances, self.spaces.action)
            recorder.watch(self.instances[0].observation_space)

    def reset(self, seeds: Sequence[int | None]) -> None:
        for i, seed in enumerate(seeds):
            self._start(i, seed)

    def step(self, actions: Actions, active: Sequence[int] | None) -> Stepped:
        if self._nests_actions and not isinstance(actions, list):
            actions = [self.spaces.action.nest(action) for action in actions]
        restarted = []
        finished = []
        for i in self._all if active is None else active:
            env = self.instances[i]
            outcome = env.step(actions[i])
            try:
                obs, reward, terminated, truncated, info = outcome
                reward = float(reward)
                over = terminated or truncated
                is_usual = over is False or over is np.False_
            except (TypeError, ValueError, RuntimeError):
                is_usual = False
            if not is_usual:
                obs, reward, terminated, truncated, info = unpack_step(outcome)
                over = terminated or truncated

            lost_life = self.recorder.add(i, env, obs, reward, terminated, truncated, info)
            if over:
                finished.append(self.recorder.stats.episode(i, info))
                if self._is_watched:
                    self._spaces_watch.look(i)
                if self._training:
                    self._start(i, None)
                    restarted.append(i)
            elif lost_life:
                restarted.append(i)
        return restarted, finished

    def save_envs(self) -> Any:
        pairs = zip(self.instances, self.recorder.raw_obs, strict=True)
        return [save_env(env, self.spaces.traits.hooks, obs) for env, obs in pairs]

    def restore_envs(self, state: Any) -> None:
        for i, (env, saved) in enumerate(zip(self.instances, state, strict=True)):
            self.recorder.raw_obs[i] = restore_env(env, saved, self.spaces.traits.hooks)

    def _start(self, i: int, seed: int | None) -> None:
        env = self.instances[i]
        if self._is_watched and seed is not None:
            self._unseeded[i].seed(seed)
        obs, info = unpack_reset(env.reset(seed=seed))
        self.recorder.start(i, env, obs, info)
        if self._is_watched:
            self._spaces_watch.look(i)
