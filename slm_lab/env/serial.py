"""Several environments stepped in turn, each reset in the same step that ends its episode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slm_lab.env.attributes import Opaque
from slm_lab.env.group import Episode, Slots
from slm_lab.env.info import InfoReader
from slm_lab.env.snapshot import make_restorable, restore_env, save_env
from slm_lab.env.source import EnvSource
from slm_lab.lib.errors import RunError
from slm_lab.lib.spaces import Spaces


class SerialGroup:
    def __init__(
        self, source: EnvSource, spaces: Spaces, slots: Slots, training: bool, info: InfoReader, first: int = 0
    ) -> None:
        self.spaces, self.slots, self.info = spaces, slots, info
        self.first = first  # the number of its first environment
        self.envs = [make_restorable(source.make()) if training else source.make() for _ in slots.reward]
        self.loses_lives = training and source.keys.life_loss_info
        self.scores, self.lengths, self.lives = [0.0] * len(self.envs), [0] * len(self.envs), [0] * len(self.envs)
        leaf, *others = spaces.obs.leaves
        self._plain = not (others or leaf.path)  # then an observation is copied straight into its row
        self._next_rows = slots.next_frame.reshape(len(self.envs), *leaf.shape) if self._plain else slots.next_frame

    def reset(self, seeds: Sequence[int]) -> None:
        for i, seed in enumerate(seeds):
            self._start(i, seed)

    def step(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        slots, restarted, finished = self.slots, [], []
        for i in range(len(self.envs)) if active is None else active:
            obs, reward, terminated, truncated, info = self.envs[i].step(actions[i])
            self._next_rows[i] = obs if self._plain else self.spaces.obs.encode(obs)
            self.scores[i] += float(reward)
            self.lengths[i] += 1
            over, lost_life = terminated or truncated, False
            if self.loses_lives:
                lost_life, self.lives[i] = info["lives"] < self.lives[i], info["lives"]
            slots.reward[i], slots.terminated[i], slots.truncated[i] = reward, terminated or lost_life, truncated
            if slots.mask.size:
                slots.mask[i] = slots.next_mask[i] = self._mask(i, info, final=over)
            if self.info.size:
                self.info.read(info, slots.info[i])
            if over:
                finished.append(Episode(i, self.scores[i], self.lengths[i]))
                self._start(i, None)
            elif lost_life:
                slots.frame[i] = slots.next_frame[i]
            if over or lost_life:
                restarted.append(i)
        return restarted, finished

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def save(self) -> Any:
        try:
            envs = [save_env(env) for env in self.envs]
        except Opaque as reason:
            return str(reason)
        return {"envs": envs, "counts": [self.scores.copy(), self.lengths.copy(), self.lives.copy()]}

    def restore(self, state: Any) -> str | None:
        if isinstance(state, str):
            return state
        try:
            for env, saved in zip(self.envs, state["envs"], strict=True):
                restore_env(env, saved)
        except Opaque as reason:
            return str(reason)
        self.scores, self.lengths, self.lives = state["counts"]
        return None

    def _start(self, i: int, seed: int | None) -> None:
        obs, info = self.envs[i].reset(seed=seed)
        self.slots.frame[i] = self.spaces.obs.encode(obs)
        self.scores[i], self.lengths[i], self.lives[i] = 0.0, 0, info.get("lives", 0)
        if self.slots.mask.size:
            self.slots.mask[i] = self._mask(i, info, final=False)

    def _mask(self, i: int, info: dict[str, Any], final: bool) -> np.ndarray | bool:
        """Nothing is chosen at a final observation, so a missing or empty mask there allows everything."""
        space = self.spaces.action
        mask = space.encode_mask(info["action_mask"]) if "action_mask" in info else None
        if mask is not None and space.allows_an_action(mask):
            return mask
        if final:
            return True
        fault = "is missing" if mask is None else "allows no action"
        raise RunError(
            f'info["action_mask"] of environment {self.first + i} {fault}, at step {self.lengths[i]} of an episode'
        )
