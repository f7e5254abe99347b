"""Atari with the standard preprocessing (Mnih et al. 2015; Machado et al. 2018), singly or in ALE's own vector.

Up to 30 no-ops and then FIRE at a reset, 4 frames a step with the last two max-pooled, and small grey images.
Stacking, reward clipping and lost lives are handled as for any environment.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from slm_lab.env.keys import EnvKeys
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import as_flag

MOST_STEPS = 27_000  # ALE ends an episode after 108,000 frames
PREPROCESSING = {"frameskip": 4, "noop_max": 30}
_RANGES = {"frameskip": (1, 1_000), "noop_max": (0, 10_000)}
_CONTINUOUS = np.array([[0, 0, 0], [0, 0, 1], [1, np.pi / 2, 0]], np.float32)  # NOOP, FIRE and UP: radius, angle, fire


def is_atari(registered: EnvSpec | None, keys: EnvKeys) -> bool:
    return str(registered and registered.entry_point).startswith("ale_py") and keys.kwargs.get("obs_type") != "ram"


def atari_notices(keys: EnvKeys) -> list[str]:
    if keys.kwargs.get("obs_type", "grayscale") == "grayscale" or "grayscale_obs" in keys.kwargs:
        return []
    hint = 'For colour, add "grayscale_obs": false.'
    return [f"env.kwargs.obs_type: the standard preprocessing makes images grey. {hint}"]


def make_atari(registered: EnvSpec, keys: EnvKeys, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    kwargs = PREPROCESSING | kwargs
    _check(kwargs)
    skip = kwargs.pop("frameskip")
    noop_max = kwargs.pop("noop_max")
    grey = as_flag(kwargs.pop("grayscale_obs", True))
    kwargs |= {"frameskip": 1, "obs_type": "grayscale" if grey else "rgb", "disable_env_checker": True}
    env = gym.make(registered, **kwargs)
    meanings = env.unwrapped.get_action_meanings()  # type: ignore[attr-defined]
    if meanings[0] != "NOOP" or kwargs.get("continuous"):
        env = WaitAtReset(env, noop_max)
        noop_max = 0
    env = gym.wrappers.AtariPreprocessing(env, noop_max, skip, keys.image_downsize or 84, grayscale_obs=bool(grey))
    if meanings[1] != "FIRE":
        return env
    return FireAtEachLife(env) if keys.life_loss_info else FireAtReset(env)


def _check(kwargs: dict[str, Any]) -> None:
    for name, (least, most) in _RANGES.items():
        value = kwargs[name]
        if not (isinstance(value, int) and least <= value <= most):
            raise SpecError(f"env.kwargs.{name}", f"should be a whole number from {least} to {most:,}, not {value}")
    if as_flag(kwargs.get("grayscale_obs", True)) is None:
        raise SpecError("env.kwargs.grayscale_obs", "should be true or false")
    if kwargs.get("sound_obs"):
        raise SpecError("env.kwargs.sound_obs", "the standard preprocessing keeps only the image. Remove this key.")


class WaitAtReset(gym.Wrapper[Any, Any, Any, Any]):
    """Gives no-ops to the emulator itself, where the agent's action 0 is not one."""

    def __init__(self, env: gym.Env[Any, Any], most: int) -> None:
        super().__init__(env)
        self.most = most

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        from ale_py import Action

        obs, info = self.env.reset(**options)  # the preprocessing reads the screen afresh
        ale = self.get_wrapper_attr("ale")
        noops = self.np_random.integers(1, self.most + 1) if self.most else 0
        for _ in range(noops):
            ale.act(Action.NOOP)
        return obs, info | {"episode_frame_number": ale.getEpisodeFrameNumber(), "frame_number": ale.getFrameNumber()}


class FireAtReset(gym.Wrapper[Any, Any, Any, Any]):
    """Presses FIRE, which some games wait for before they start."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.env.reset(**options)
        obs, *_, info = self._press(1)
        return obs, info

    def _press(self, action: int) -> Any:
        return self.env.step(_CONTINUOUS[action] if isinstance(self.action_space, gym.spaces.Box) else action)


class FireAtEachLife(FireAtReset):
    """Presses it after a lost life too. As in RL Zoo, that step goes on with the actions 0, 1 (FIRE) and 2."""

    def step(self, action: Any) -> Any:
        lives = self.env.unwrapped.ale.lives()  # type: ignore[attr-defined]
        obs, reward, terminated, truncated, info = self.env.step(action)
        if not 0 < info["lives"] < lives:
            return obs, reward, terminated, truncated, info
        for press in range(3):
            if terminated or truncated:
                break
            obs, more, terminated, truncated, info = self._press(press)
            reward += more
        return obs, reward, terminated, truncated, info
