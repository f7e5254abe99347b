"""Making environments from a spec's `env` block."""

import importlib
import inspect
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from slm_lab.env.atari import MOST_STEPS, is_atari, make_atari
from slm_lab.env.batched.pool import is_pool, pool_arguments
from slm_lab.env.batched.tensor_env import TensorEnv, check_declarations, is_tensor_class
from slm_lab.env.batched.vector import Vector, VectorView, is_vector
from slm_lab.env.contract import BrokenContract, close_env
from slm_lab.env.data import locate
from slm_lab.env.keys import EnvKeys, arguments_of, array_hint, as_declared, copy_arguments, with_arrays
from slm_lab.env.metrics import Metrics
from slm_lab.env.multi_agent import is_multi_agent, prepare_multi_agent
from slm_lab.env.registry import look_up, patch_robotics, require
from slm_lab.lib.errors import InputError, SpecError, match_name, suggest
from slm_lab.lib.notices import notify
from slm_lab.lib.tasks import LOGS
from slm_lab.process.failures import describe
from slm_lab.process.switches import Switches
from slm_lab.process.user_code import Code, load_module, load_object, names_a_file, switches_for, use

Batched = Vector | TensorEnv
_LIBRARIES = ("gymnasium.envs.", "ale_py.", "minatar.", "minigrid.", "gymnasium_robotics.", "slm_lab.env.batched.")
NO_SIMULATOR = (
    "this run has logs and no simulator, so it cannot run episodes. Name an environment with --set env.name=..."
)
_NUM_ENVS_IS_OURS = "the lab passes this argument itself. Set env.num_envs instead."


@dataclass(frozen=True)
class EnvSource:
    """Everything needed to make an environment. It can be sent to a process that has not registered the id."""

    keys: EnvKeys
    folder: Path  # where the user's files are
    code: Code  # before anything that a process must import from it
    registered: EnvSpec | None
    threads: int = 1  # that a simulator may use to step its environments
    metrics: Metrics = field(default_factory=dict)  # to take from each episode

    @classmethod
    def find(cls, keys: EnvKeys, folder: Path, code: Code, notices: list[str] | None = None) -> Self:
        """Resolves `env.name` to a registry entry or a class. A notice about a retired id is added to `notices`."""
        use(code)
        if keys.name == LOGS:
            return cls(keys, folder, code, None)
        module, _, name = keys.name.rpartition(":")
        package = module.partition(".")[0]
        if package in ("mpe2", "pettingzoo"):
            require(package, "pettingzoo", keys.name)
        if package == "shimmy" and name.startswith("OpenSpiel"):
            require(package, "openspiel", keys.name)
            require("pyspiel", "openspiel", keys.name)
        if names_a_file(keys.name) or (module and _names_a_class(load_module(module, folder, "env.name"), name)):
            load_object(keys.name, folder, "env.name")
            return cls(keys, folder, code, None)
        registered, notice = look_up(name)
        if notice and notices is not None:
            notices.append(notice)
        keys = keys.model_copy(update={"name": f"{module}:{registered.id}" if module else registered.id})
        return cls(keys, folder, code, registered)

    @property
    def atari(self) -> bool:
        return is_atari(self.registered, self.keys)

    @property
    def from_library(self) -> bool:
        entry = self.registered and (self.registered.entry_point or self.registered.vector_entry_point)
        return isinstance(entry, str) and entry.startswith(_LIBRARIES)

    @property
    def stock(self) -> bool:
        """Whether it is a library's environment with no wrappers. Those are known to keep to their spaces."""
        return self.from_library and not self.keys.wrappers

    @property
    def one_by_one(self) -> bool:
        """Whether the spec asks for what only an ordinary environment can do, even of a `TensorEnv`."""
        return bool(self.keys.wrappers or self.keys.image_downsize or self.keys.life_loss_info)

    @cached_property
    def may_render(self) -> bool:
        """Whether it may draw pictures, as far as that can be told without making one."""
        with suppress(Exception):
            creator = self.creator()
            if is_tensor_class(creator):
                return self.stock or hasattr(creator, "render")
            modes = getattr(creator, "metadata", {}).get("render_modes", ())
            takes_any = not isinstance(creator, type) and bool(inspect.getfullargspec(creator).varkw)
            return "rgb_array" in modes or "render_mode" in self.arguments() or takes_any
        return False

    @property
    def default_eval_max_t(self) -> int:
        """The time limit of an evaluation. Without one, an untrained greedy policy may never end an episode."""
        longest = MOST_STEPS if self.atari else 10_000
        return self.time_limit or min(longest, max(self.keys.max_frame, 1000))

    @cached_property
    def time_limit(self) -> int | None:
        registered_limit = self.registered.max_episode_steps if self.registered else None
        declared = self.keys.kwargs.get("max_episode_steps", registered_limit)
        with suppress(Exception):  # the probe meets it again, and explains it
            if is_tensor_class(self.creator()):
                declared = getattr(self.make_batched(1), "max_t", None)
        return min((limit for limit in (declared, self.keys.max_t) if limit and limit > 0), default=None)

    def threads_for(self, count: int) -> int:
        """Returns how many threads a simulator may use to step `count` environments."""
        return min(self.threads, count)

    def creator(self) -> Any:
        """Returns the class or function that makes the environment."""
        if self.keys.name == LOGS:
            raise InputError(NO_SIMULATOR)
        if self.registered is None:
            return load_object(self.keys.name, self.folder, "env.name")
        entry = self.registered.entry_point or self.registered.vector_entry_point
        return load_env_creator(entry) if isinstance(entry, str) else entry

    def arguments(self) -> dict[str, set[str]]:
        """Returns the arguments that the environment's constructor takes, with the names of their types."""
        try:
            arguments = pool_arguments(self.registered) if is_pool(self.registered) else arguments_of(self.creator())
        except Exception:  # the probe meets it again, and explains it
            return {}
        return arguments | ({"max_episode_steps": {"int"}} if self.registered else {})

    def load(self) -> Switches:
        """Imports the user's code, and returns the process-wide settings that the import changed."""
        use(self.code)
        for reference in (self.keys.name, *(wrapper.name for wrapper in self.keys.wrappers)):
            module = reference.rpartition(":")[0]
            if module:
                load_module(module, self.folder, "env.name")
        return switches_for(self.folder)

    def make(self, **extra: Any) -> gym.Env[Any, Any]:
        """Returns one ordinary environment, or a view of a batched one as such. Call `load` first."""
        if self.stock and self.keys.name.startswith("tensor/") and extra.get("render_mode"):  # its twin can be drawn
            twin = gym.spec(self.keys.name.removeprefix("tensor/"))
            twin_keys = self.keys.model_copy(update={"name": twin.id})
            return replace(self, keys=twin_keys, registered=twin).make(**extra)
        return self.make_single(self.make_batched(1, **extra), **extra)

    def make_single(self, batched: Batched | None, **extra: Any) -> gym.Env[Any, Any]:
        """Returns a view of the first environment of `batched`, or else a new ordinary one, in its wrappers."""
        env = self._make_ordinary(extra) if batched is None else _view_of(batched, extra.get("render_mode"))
        if is_multi_agent(env):  # whose time limit the adapter keeps
            return self._wrap(prepare_multi_agent(env, self.keys), gym.wrappers)
        if not isinstance(batched, Vector):  # which has its wrappers already
            if self.keys.image_downsize and not self.atari:
                env = _downsize(env, self.keys.image_downsize)
            env = self._wrap(env, gym.wrappers)
        return gym.wrappers.TimeLimit(env, self.keys.max_t) if self.keys.max_t else env

    def make_batched(self, count: int, **extra: Any) -> Batched | None:
        """Returns a batch of `count` environments, or None if the environment is an ordinary one.

        Whatever takes `num_envs` is called with it, and the result shows which it is.
        """
        registered = self.registered
        is_vector_id = registered is not None and registered.entry_point is None
        if self.from_library and not (is_vector_id or self.keys.name.startswith("tensor/")):
            return None
        creator = self.creator()
        kwargs = (registered.kwargs if registered else {}) | self._env_arguments() | extra
        if is_vector_id and "num_envs" in kwargs:
            raise SpecError("env.kwargs.num_envs", _NUM_ENVS_IS_OURS)
        if is_vector_id or ("num_envs" in arguments_of(creator) and "num_envs" not in kwargs):
            kwargs["num_envs"] = count
        elif not is_tensor_class(creator):
            return None
        if is_tensor_class(creator):
            kwargs.pop("render_mode", None)
        limit = kwargs.pop("max_episode_steps", registered.max_episode_steps) if registered else None
        if is_vector_id and limit:
            kwargs["max_episode_steps"] = limit
        if is_pool(registered):
            kwargs.setdefault("num_threads", self.threads_for(count))

        env = creator(**kwargs)
        if isinstance(env, TensorEnv):
            env.max_t = limit or env.max_t
            check_declarations(env)
            return env
        if not is_vector(env):
            close_env(env)
            return None
        try:
            if self.keys.image_downsize:
                raise SpecError(
                    "env.image_downsize",
                    "does not apply to a vector environment. Resize the images inside the environment.",
                )
            env = self._wrap(env, gym.wrappers.vector)
            return Vector(env, count, self.keys)
        except BaseException:
            close_env(env)
            raise

    def _env_arguments(self) -> dict[str, Any]:
        kwargs = self._located(self.keys.kwargs)
        return with_arrays(kwargs, self.arguments()) if kwargs else kwargs

    def _located(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        return locate(copy_arguments(kwargs), self.folder)

    def _make_ordinary(self, extra: dict[str, Any]) -> gym.Env[Any, Any]:
        kwargs = self._env_arguments() | extra
        entry_point = str(self.registered and self.registered.entry_point)
        if "gymnasium_robotics" in sys.modules or "gymnasium_robotics" in entry_point:
            patch_robotics()
        with _without_deprecations(entry_point):
            if self.registered is None:
                env = self.creator()(**kwargs)
            elif self.atari:
                env = make_atari(self.registered, self.keys, kwargs)
            else:
                env = gym.make(self.registered, **{"disable_env_checker": True} | kwargs)
        if isinstance(env, TensorEnv) or is_vector(env):
            close_env(env)
            if "num_envs" in self.keys.kwargs:
                raise SpecError("env.kwargs.num_envs", _NUM_ENVS_IS_OURS)
            raise SpecError(
                "env.name",
                f"{self.keys.name} made a batched environment, {type(env).__name__}. Add an argument named num_envs "
                "to the class or function that makes it, so that the lab can pass the number of instances.",
            )
        return env

    def _wrap(self, env: Any, library: ModuleType) -> Any:
        """Applies the spec's wrappers. A bare name is looked for in `library`."""
        for i, keys in enumerate(self.keys.wrappers):
            path = f"env.wrappers.{i}"
            wrapper = self._find_wrapper(keys.name, path, library)
            kwargs = _wrapper_arguments(wrapper, self._located(keys.kwargs))
            try:
                env = wrapper(env, **kwargs)
            except Exception as error:
                raise SpecError(path, f"could not be applied: {describe(error)}{array_hint(kwargs)}") from error
        return env

    def _find_wrapper(self, name: str, path: str, library: ModuleType) -> Any:
        if ":" in name or names_a_file(name):
            return load_object(name, self.folder, path)
        names = [name for name in library.__all__ if name[0].isupper()]
        known = match_name(name, names)
        if known is None:
            raise SpecError(path, f"{library.__name__} has no '{name}'. {suggest(name, names)}".strip())
        return getattr(library, known)


def _names_a_class(module: ModuleType, name: str) -> bool:
    return callable(getattr(module, name, None)) and not match_name(name, gym.registry)


def _view_of(batched: Batched, render_mode: str | None) -> gym.Env[Any, Any]:
    if isinstance(batched.action_space, gym.spaces.Dict | gym.spaces.Tuple):
        raise BrokenContract(
            "a batched environment takes one array of actions, not a Dict or a Tuple. Use a single Box or "
            "MultiDiscrete action space, or use an ordinary environment with env.num_envs."
        )
    if isinstance(batched, Vector):
        return VectorView(batched)
    from slm_lab.env.batched.tensor_state import TensorView  # which loads torch

    return TensorView(batched, render_mode)


@contextmanager
def _without_deprecations(entry_point: str) -> Iterator[None]:
    """Silences Gymnasium's warning that a newer version exists, and MuJoCo's that the model files are old-fashioned.

    MuJoCo would warn for every instance, and leave a log file in the current folder.
    """
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("ignore", DeprecationWarning)
        if entry_point.startswith("gymnasium.envs.mujoco"):
            mujoco = importlib.import_module("mujoco")
            stack.callback(mujoco.set_mju_user_warning, mujoco.get_mju_user_warning())
            mujoco.set_mju_user_warning(lambda text: None if "deprecated" in text else notify(text))
        yield


def _wrapper_arguments(wrapper: Any, written: dict[str, Any]) -> dict[str, Any]:
    declared = arguments_of(wrapper)
    named = {match_name(name, declared) or name: value for name, value in written.items()}
    kwargs = {}
    for name, value in with_arrays(named, declared).items():
        is_tuple = isinstance(value, list) and "tuple" in declared.get(name, ())  # which a file cannot hold
        kwargs[name] = tuple(value) if is_tuple else as_declared(value, declared.get(name))
    return kwargs


def _downsize(env: gym.Env[Any, Any], size: tuple[int, int]) -> gym.Env[Any, Any]:
    shape = env.observation_space.shape or ()
    if len(shape) not in (2, 3):
        raise SpecError("env.image_downsize", "the observations are not images")
    require("cv2", "atari", "image_downsize")
    grey = gym.wrappers.GrayscaleObservation(env) if shape[2:] == (3,) else env
    return gym.wrappers.ResizeObservation(grey, size[::-1])
