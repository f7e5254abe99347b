"""Several environments stepped in turn. In training, each is reset in the same step that ends its episode."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from slm_lab.env import masks
from slm_lab.env.contract import BrokenContract, close_env, naming, read_part, unpack_reset, unpack_step
from slm_lab.env.info import InfoReader
from slm_lab.env.layers import layers_of
from slm_lab.env.make import EnvSource
from slm_lab.env.rule import Ruled
from slm_lab.env.seeding import Unseeded
from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.env.snapshot.envs import make_restorable, restore_env, save_env
from slm_lab.env.stepping.group import Episode, Seen, StepBuffers, parts_of
from slm_lab.env.stepping.tally import Tally
from slm_lab.env.stepping.watch import PartWatch, SpacesWatch, look_over
from slm_lab.lib.errors import RunError
from slm_lab.lib.spaces import Spaces


class SerialGroup:
    def __init__(
        self, source: EnvSource, spaces: Spaces, slots: StepBuffers, training: bool, info: InfoReader, first: int = 0
    ) -> None:
        self.name, self.spaces, self.buffers, self.training, self.info = source.keys.name, spaces, slots, training, info
        self.first = first  # the number of its first environment
        self.envs: list[Any] = []
        try:
            for _ in slots.reward:
                self.envs.append(make_restorable(source.make(), spaces.traits.hooks) if training else source.make())
        except BaseException:
            self.close()
            raise
        if source.rule:
            self.envs = [Ruled(env, source.rule.load(source.folder, spaces.action)) for env in self.envs]
        self.tally = Tally(source.metrics, len(self.envs))
        self.loses_lives = training and source.keys.life_loss_info
        self.scores, self.lengths, self.lives = [0.0] * len(self.envs), [0] * len(self.envs), [0] * len(self.envs)
        self._parts = parts_of(slots.frame, spaces)
        self._next_parts = parts_of(slots.next_frame, spaces)
        self._direct = source.stock and not spaces.obs.leaves[0].path  # an observation goes straight into its row
        self._nests = bool(spaces.action.parts)
        own = [] if source.stock else self.envs
        self._unseeded, self._spaces_watches = (
            [Unseeded(env) for env in own],
            [SpacesWatch(env, spaces.action) for env in own],
        )
        self.watches = PartWatch.of_each(spaces, own[0].observation_space) if own else []
        self.late_mask: str | None = None  # the key of a mask that `step` gave and `reset` did not
        self._may_get_mask = bool(own and spaces.action.choices) and not spaces.action.masked

    def reset(self, seeds: Sequence[int | None]) -> None:
        with naming(self.name):
            for i, seed in enumerate(seeds):
                self._start(i, seed)

    def step(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        try:
            return self._step(actions, range(len(self.envs)) if active is None else active)
        except BrokenContract as error:
            raise BrokenContract(f"{self.name}: {error}") from None

    def look(self) -> Seen:
        unseen = frozenset(self.tally.unseen)
        return Seen(*look_over(self.watches), self.late_mask, unseen, tuple(self.tally.keys_seen))

    def unfinished(self) -> list[dict[str, float]]:
        return [self.tally.of(i) for i in range(len(self.envs))]

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        found = [next((layer for layer in layers_of(env) if hasattr(layer, method)), None) for env in self.envs]
        if found[0] is None:
            raise RunError(f"{self.name} has no method {method}")
        return [getattr(layer, method)(*copy.deepcopy(arguments)) for layer in found]

    def close(self) -> None:
        for env in self.envs:
            close_env(env)

    def save(self) -> Any:
        try:
            envs = [save_env(env, self.spaces.traits.hooks) for env in self.envs]
        except Opaque as reason:
            return str(reason)
        return {"envs": envs, "counts": [self.scores, self.lengths, self.lives], "metrics": self.tally.running}

    def restore(self, state: Any) -> str | None:
        if isinstance(state, str):
            return state
        try:
            for env, saved in zip(self.envs, state["envs"], strict=True):
                restore_env(env, saved, self.spaces.traits.hooks)
        except Opaque as reason:
            return str(reason)
        self.scores, self.lengths, self.lives = (list(counts) for counts in state["counts"])
        self.tally.running = state.get("metrics", self.tally.running)
        return None

    def _step(self, actions: np.ndarray, active: Sequence[int]) -> tuple[list[int], list[Episode]]:
        slots, restarted, finished = self.buffers, [], []
        given = list(map(self.spaces.action.nest, actions)) if self._nests else actions
        for i in active:
            outcome = self.envs[i].step(given[i])
            try:
                obs, reward, terminated, truncated, info = outcome
                reward, over = float(reward), terminated or truncated
                plain = over is False or over is np.False_
            except (TypeError, ValueError, RuntimeError):
                plain = False
            if not plain:
                obs, reward, terminated, truncated, info = unpack_step(outcome)
                over = terminated or truncated
            if self._direct:
                self._next_parts[0][i] = obs
            else:
                self._write(self._next_parts, i, obs, "step", acted_on=not over)
            self.scores[i] += reward
            self.lengths[i] += 1
            lost_life = False
            if self.loses_lives:
                lost_life, self.lives[i] = info["lives"] < self.lives[i], info["lives"]
            slots.reward[i], slots.terminated[i], slots.truncated[i] = reward, terminated or lost_life, truncated
            if slots.mask.size:
                slots.mask[i] = slots.next_mask[i] = self._mask(i, obs, info, final=over)
            elif self._may_get_mask and info:
                self.late_mask = masks.notice_late_mask(info)
                self._may_get_mask = not self.late_mask
            if self.info.size:
                self.info.read(info, slots.info[i])
            if self.tally.metrics:
                self.tally.add(i, info)
            if over:
                metrics = self.tally.of(i, info) if info or self.tally.metrics else {}
                finished.append(Episode(i, self.scores[i], self.lengths[i], metrics))
                if self._spaces_watches:
                    self._spaces_watches[i].look()
                if self.training:
                    self._start(i, None)
                    restarted.append(i)
            elif lost_life:
                slots.frame[i] = slots.next_frame[i]
                restarted.append(i)
        return restarted, finished

    def _start(self, i: int, seed: int | None) -> None:
        if self._unseeded and seed is not None:
            self._unseeded[i].seed(seed)
        obs, info = unpack_reset(self.envs[i].reset(seed=seed))
        self._write(self._parts, i, obs, "reset", acted_on=True)
        self.scores[i], self.lengths[i], self.lives[i] = 0.0, 0, info.get("lives", 0)
        self.tally.running[i] = {}
        if self.buffers.mask.size:
            self.buffers.mask[i] = self._mask(i, obs, info, final=False)
        if self._spaces_watches:
            self._spaces_watches[i].look()

    def _write(self, views: list[np.ndarray], i: int, obs: Any, call: str, acted_on: bool) -> None:
        for number, leaf in enumerate(self.spaces.obs.leaves):
            views[number][i] = part = read_part(leaf, obs, call)
            if acted_on and self.watches:
                self.watches[number].see(part)

    def _mask(self, i: int, obs: Any, info: Any, final: bool) -> np.ndarray | bool:
        try:
            return masks.read_mask(self.spaces.action, self.envs[i], obs, info, final)
        except masks.UnusableMask as fault:
            name, place = masks.mask_name(self.spaces.action), f"at step {self.lengths[i]} of an episode"
            raise RunError(f"{name} of environment {self.first + i} {fault}, {place}") from None
