"""ALE's own threaded vector of games."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from slm_lab.env.atari import PREPROCESSING
from slm_lab.env.keys import EnvKeys
from slm_lab.env.stepping.group import Episode, Seen, StepBuffers
from slm_lab.lib.errors import SpecError
from slm_lab.process.machine import available_cpus

NATIVE_ARGUMENTS = {"game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}


def has_native_form(keys: EnvKeys) -> bool:
    return not (keys.wrappers or keys.max_t or keys.kwargs.keys() - NATIVE_ARGUMENTS - PREPROCESSING.keys())


class NativeAtariGroup:
    """Steps all the emulators in one call, with one of ALE's own threads for each core. Their state cannot be saved."""

    def __init__(self, registered: EnvSpec, keys: EnvKeys, slots: StepBuffers, cores: float) -> None:
        from ale_py.vector_env import AtariVectorEnv

        count, (width, height) = len(slots.reward), keys.image_downsize or (84, 84)
        arguments = {name: value for name, value in registered.kwargs.items() if name in NATIVE_ARGUMENTS}
        arguments |= PREPROCESSING | keys.kwargs | {"img_height": height, "img_width": width, "stack_num": 1}
        arguments["num_threads"] = max(int(min(cores, count, available_cpus())), 1)
        self.envs = AtariVectorEnv(num_envs=count, reward_clipping=False, autoreset_mode="SameStep", **arguments)
        self.buffers, self.loses_lives = slots, keys.life_loss_info
        self.scores, self.lengths, self.lives = np.zeros(count), np.zeros(count, int), np.zeros(count, int)

    def reset(self, seeds: Sequence[int | None]) -> None:
        obs, info = self.envs.reset(seed=np.array(seeds))
        self.buffers.frame[:], self.lives[:] = obs.reshape(len(obs), -1), info["lives"]
        self.scores[:] = self.lengths[:] = 0

    def step(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        slots = self.buffers
        obs, slots.reward[:], terminated, slots.truncated[:], info = self.envs.step(actions)
        over = terminated | slots.truncated
        slots.frame[:] = slots.next_frame[:] = obs.reshape(len(obs), -1)
        slots.terminated[:] = terminated | (self.loses_lives & ~over & (info["lives"] < self.lives))
        self.scores, self.lengths, self.lives = self.scores + slots.reward, self.lengths + 1, info["lives"].copy()
        finished = [Episode(i, float(self.scores[i]), int(self.lengths[i])) for i in np.flatnonzero(over).tolist()]
        for i, *_ in finished:
            slots.next_frame[i], self.scores[i], self.lengths[i] = info["final_obs"][i].ravel(), 0, 0
        return np.flatnonzero(over | slots.terminated).tolist(), finished

    def unfinished(self) -> list[dict[str, float]]:
        return [{} for _ in self.scores]

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        raise SpecError("env.native_vector", f"set it to false to call {method} of each game")

    def look(self) -> Seen:
        return Seen()

    def close(self) -> None:
        self.envs.close()

    def save(self) -> Any:
        return "ALE's vector cannot be saved; set env.native_vector to false for that"

    def restore(self, state: Any) -> str | None:
        return str(state)
