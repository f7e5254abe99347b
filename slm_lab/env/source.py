"""How to make one environment."""

import importlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from slm_lab.env.atari import is_atari, make_atari
from slm_lab.env.describe import describe_actions, describe_observations
from slm_lab.env.keys import EnvKeys, arguments_of, as_declared, own_copy
from slm_lab.env.registry import look_up, needs_extra
from slm_lab.lib.errors import SpecError, match_name, suggest
from slm_lab.lib.process.user_code import describe, load_module, load_object, names_a_file
from slm_lab.lib.spaces import Spaces

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnvSource:
    """Can be sent to another process, even for an id that only this one has registered."""

    keys: EnvKeys
    folder: Path  # where the user's files are
    registered: EnvSpec | None
    cores: float = 1  # that one process may use to step its environments

    @classmethod
    def find(cls, keys: EnvKeys, folder: Path, notices: list[str] | None = None) -> Self:
        if names_a_file(keys.name):
            load_object(keys.name, folder, "env.name")
            return cls(keys, folder, None)
        module, _, name = keys.name.rpartition(":")
        if module:
            load_module(module, folder, "env.name")
        registered, notice = look_up(name)
        if notice and notices is not None:
            notices.append(notice)
        keys = keys.model_copy(update={"name": f"{module}:{registered.id}" if module else registered.id})
        return cls(keys, folder, registered)

    @property
    def atari(self) -> bool:
        return is_atari(self.registered, self.keys)

    def make(self, **more: Any) -> gym.Env[Any, Any]:
        kwargs = own_copy(self.keys.kwargs) | more
        if module := self.registered and self.keys.name.rpartition(":")[0]:
            load_module(module, self.folder, "env.name")
        with _without_deprecations(self.registered):
            if self.registered is None:
                env = self._creator()(**kwargs)
            elif self.atari:
                env = make_atari(self.registered, self.keys, kwargs)
            else:
                env = gym.make(self.registered, **{"disable_env_checker": True} | kwargs)
        if self.keys.image_downsize and not self.atari:
            env = _downsized(env, self.keys.image_downsize)
        for i, wrapper in enumerate(self.keys.wrappers):
            env = _wrapped(env, self._wrapper(wrapper.name, f"env.wrappers.{i}"), wrapper.kwargs, f"env.wrappers.{i}")
        return gym.wrappers.TimeLimit(env, self.keys.max_t) if self.keys.max_t else env

    def probe(self) -> Spaces:
        """Make one environment and reset it, to learn its spaces and to meet its faults before a run starts."""
        try:
            env = self.make()
            try:
                started = env.reset(seed=0)
                if not (isinstance(started, tuple) and len(started) == 2 and isinstance(started[1], dict)):
                    raise SpecError("env.name", "reset() must return (observation, info), as in Gymnasium")
                obs, info = started
                spaces = Spaces(
                    obs=describe_observations(env.observation_space, self.keys, obs),
                    action=describe_actions(env.action_space, masked="action_mask" in info),
                )
                spaces.obs.encode(obs)
                action = spaces.action
                if action.masked and not action.allows_an_action(action.encode_mask(info["action_mask"])):
                    raise SpecError("env.name", 'info["action_mask"] allows no action at the start of an episode')
                if self.keys.life_loss_info and "lives" not in info:
                    raise SpecError("env.life_loss_info", f'{self.keys.name} does not report info["lives"]')
                return spaces
            finally:
                getattr(env, "close", lambda: None)()
        except SpecError:
            raise
        except Exception as error:
            raise SpecError("env", f"{self.keys.name} could not be made: {describe(error)}") from error

    def arguments(self) -> dict[str, set[str]]:
        """What the environment's constructor takes, with the names of their types."""
        try:
            named = arguments_of(self._creator())
        except Exception:  # `probe` meets it again, and explains it
            return {}
        return named | ({"max_episode_steps": {"int"}} if self.registered else {})

    @property
    def time_limit(self) -> int | None:
        own = self.keys.kwargs.get("max_episode_steps", self.registered and self.registered.max_episode_steps)
        return min((limit for limit in (own, self.keys.max_t) if limit and limit > 0), default=None)

    def _creator(self) -> Any:
        if self.registered is None:
            return load_object(self.keys.name, self.folder, "env.name")
        entry = self.registered.entry_point
        return load_env_creator(entry) if isinstance(entry, str) else entry

    def _wrapper(self, name: str, key: str) -> Any:
        if ":" in name or names_a_file(name):
            return load_object(name, self.folder, key)
        names = [name for name in gym.wrappers.__all__ if name[0].isupper()]
        if known := match_name(name, names):
            return getattr(gym.wrappers, known)
        raise SpecError(key, f"gymnasium.wrappers has no '{name}'. {suggest(name, names)}".strip())


@contextmanager
def _without_deprecations(registered: EnvSpec | None) -> Iterator[None]:
    """Gymnasium warns that a newer version exists, and MuJoCo that Gymnasium's model files are old-fashioned.

    MuJoCo would do so for every copy, and leave a log file in the current folder.
    """
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("ignore", DeprecationWarning)
        if registered and str(registered.entry_point).startswith("gymnasium.envs.mujoco"):
            mujoco = importlib.import_module("mujoco")
            stack.callback(mujoco.set_mju_user_warning, mujoco.get_mju_user_warning())
            mujoco.set_mju_user_warning(lambda text: None if "deprecated" in text else logger.warning(text))
        yield


def _wrapped(env: gym.Env[Any, Any], wrapper: Any, kwargs: dict[str, Any], key: str) -> gym.Env[Any, Any]:
    arguments, given = arguments_of(wrapper), {}
    for name, value in own_copy(kwargs).items():
        name = match_name(name, arguments) or name
        is_tuple = isinstance(value, list) and "tuple" in arguments.get(name, ())  # which a file cannot hold
        given[name] = tuple(value) if is_tuple else as_declared(value, arguments.get(name))
    try:
        return wrapper(env, **given)
    except Exception as error:
        raise SpecError(key, f"could not be applied: {describe(error)}") from error


def _downsized(env: gym.Env[Any, Any], size: tuple[int, int]) -> gym.Env[Any, Any]:
    shape = env.observation_space.shape or ()
    if len(shape) not in (2, 3):
        raise SpecError("env.image_downsize", "the observations are not images")
    if not find_spec("cv2"):
        raise needs_extra("image_downsize", "atari")
    grey = gym.wrappers.GrayscaleObservation(env) if shape[2:] == (3,) else env
    return gym.wrappers.ResizeObservation(grey, size[::-1])
