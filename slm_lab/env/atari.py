"""Atari with the standard preprocessing (Mnih et al. 2015; Machado et al. 2018), singly or in ALE's own vector.

Up to 30 no-ops and then FIRE at a reset, 4 frames a step with the last two max-pooled, and small grey images.
Stacking, reward clipping and lost lives are handled as for any environment.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from slm_lab.env.group import Episode, Seen, Slots
from slm_lab.env.keys import EnvKeys

MOST_STEPS = 27_000  # ALE ends an episode after 108,000 frames
_PREPROCESSING = {"frameskip": 4, "noop_max": 30}
_NATIVE_ARGUMENTS = {"game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}


def is_atari(registered: EnvSpec | None, keys: EnvKeys) -> bool:
    return (
        registered is not None
        and str(registered.entry_point).startswith("ale_py")
        and keys.kwargs.get("obs_type") != "ram"
    )


def has_native_form(keys: EnvKeys) -> bool:
    return not (keys.wrappers or keys.max_t or keys.kwargs.keys() - _NATIVE_ARGUMENTS - _PREPROCESSING.keys())


def make_atari(registered: EnvSpec, keys: EnvKeys, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    kwargs = _PREPROCESSING | kwargs
    skip, noop_max = kwargs.pop("frameskip"), kwargs.pop("noop_max")
    kwargs |= {"frameskip": 1, "obs_type": "grayscale", "disable_env_checker": True}
    env = gym.make(registered, **kwargs)
    env = gym.wrappers.AtariPreprocessing(env, noop_max, skip, keys.image_downsize or 84)
    return FireAtReset(env) if env.unwrapped.get_action_meanings()[1] == "FIRE" else env  # type: ignore[attr-defined]


class FireAtReset(gym.Wrapper[Any, Any, Any, Any]):
    """Some games wait for FIRE before they start."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.env.reset(**options)
        obs, *_, info = self.env.step(1)
        return obs, info


class NativeAtariGroup:
    """Steps all the emulators in one call, on ALE's own threads. Their state cannot be saved."""

    def __init__(self, registered: EnvSpec, keys: EnvKeys, slots: Slots) -> None:
        from ale_py.vector_env import AtariVectorEnv

        count, (width, height) = len(slots.reward), keys.image_downsize or (84, 84)
        arguments = {name: value for name, value in registered.kwargs.items() if name in _NATIVE_ARGUMENTS}
        arguments |= _PREPROCESSING | keys.kwargs | {"img_height": height, "img_width": width, "stack_num": 1}
        self.envs = AtariVectorEnv(num_envs=count, reward_clipping=False, autoreset_mode="SameStep", **arguments)
        self.slots, self.loses_lives = slots, keys.life_loss_info
        self.scores, self.lengths, self.lives = np.zeros(count), np.zeros(count, int), np.zeros(count, int)

    def reset(self, seeds: Sequence[int | None]) -> None:
        obs, info = self.envs.reset(seed=np.array(seeds))
        self.slots.frame[:], self.lives[:] = obs.reshape(len(obs), -1), info["lives"]
        self.scores[:] = self.lengths[:] = 0

    def step(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        slots = self.slots
        obs, slots.reward[:], terminated, slots.truncated[:], info = self.envs.step(actions)
        over = terminated | slots.truncated
        slots.frame[:] = slots.next_frame[:] = obs.reshape(len(obs), -1)
        slots.terminated[:] = terminated | (self.loses_lives & ~over & (info["lives"] < self.lives))
        self.scores, self.lengths, self.lives = self.scores + slots.reward, self.lengths + 1, info["lives"].copy()
        finished = [Episode(i, float(self.scores[i]), int(self.lengths[i])) for i in np.flatnonzero(over).tolist()]
        for i, *_ in finished:
            slots.next_frame[i], self.scores[i], self.lengths[i] = info["final_obs"][i].ravel(), 0, 0
        return np.flatnonzero(over | slots.terminated).tolist(), finished

    def look(self) -> Seen:
        return Seen()

    def close(self) -> None:
        self.envs.close()

    def save(self) -> Any:
        return "ALE's vector cannot be saved; set env.native_vector to false for that"

    def restore(self, state: Any) -> str | None:
        return str(state)
