"""How to make one environment."""

import importlib
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from slm_lab.env.atari import MOST_STEPS, is_atari, make_atari
from slm_lab.env.batched.making import Batched, is_tensor_class, make_batched, refuse_unasked_batch, try_steps, view_of
from slm_lab.env.batched.pool import is_pool, pool_arguments
from slm_lab.env.batched.vector import Vector
from slm_lab.env.contract import BrokenContract, close_env, unpack_reset
from slm_lab.env.data import locate
from slm_lab.env.describe import describe_actions, describe_observations
from slm_lab.env.keys import EnvKeys, arguments_of, as_declared, own_copy
from slm_lab.env.masks import given_mask, mask_name, with_mask
from slm_lab.env.metrics import Metrics
from slm_lab.env.registry import lacks_extra, look_up
from slm_lab.env.robotics import mend_joint_kinds
from slm_lab.env.rule import Rule
from slm_lab.env.team.describe import describe_team, in_parallel, is_team
from slm_lab.lib.alerts import Alert, alerts_to
from slm_lab.lib.errors import SpecError, match_name, suggest
from slm_lab.lib.spaces import Spaces
from slm_lab.process.switches import Switches
from slm_lab.process.user_code import Code, describe, load_module, load_object, names_a_file, switches_for, use

logger = logging.getLogger(__name__)
_STOCK = ("gymnasium.envs.", "ale_py.", "minatar.", "minigrid.", "gymnasium_robotics.", "slm_lab.env.batched.")
_PROBED = 3  # environments of a batch; with one, a missing or extra axis would not show


@dataclass(frozen=True)
class EnvSource:
    """Can be sent to another process, even for an id that only this one has registered."""

    keys: EnvKeys
    folder: Path  # where the user's files are
    code: Code  # before anything that a process must import from it
    registered: EnvSpec | None
    cores: float = 1  # that one process may use to step its environments
    metrics: Metrics = field(default_factory=dict)  # to take from each episode
    rule: Rule | None = None  # that acts in the agent's place

    @classmethod
    def find(cls, keys: EnvKeys, folder: Path, code: Code, notices: list[str] | None = None) -> Self:
        use(code)
        module, _, name = keys.name.rpartition(":")
        if (package := module.partition(".")[0]) in ("mpe2", "pettingzoo") and not find_spec(package):
            raise lacks_extra(keys.name, "pettingzoo")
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
    def of_a_library(self) -> bool:
        entry = self.registered and (self.registered.entry_point or self.registered.vector_entry_point)
        return isinstance(entry, str) and entry.startswith(_STOCK)

    @property
    def stock(self) -> bool:
        """Whether it is one of the libraries' own, unwrapped. Those are known to keep to their spaces."""
        return self.of_a_library and not self.keys.wrappers

    def load(self) -> Switches:
        """Import its code. Returns what that has switched, which should hold wherever the environment runs."""
        use(self.code)
        for reference in (self.keys.name, *(wrapper.name for wrapper in self.keys.wrappers)):
            if module := reference.rpartition(":")[0]:
                load_module(module, self.folder, "env.name")
        return switches_for(self.folder)

    @property
    def one_by_one(self) -> bool:
        """Whether the spec asks for what only an ordinary environment can do, even of a `TensorEnv`."""
        return bool(self.keys.wrappers or self.keys.image_downsize or self.keys.life_loss_info)

    def make(self, **more: Any) -> gym.Env[Any, Any]:
        """One ordinary environment, or a batched one's view as such. Call `load` first."""
        if self.stock and self.keys.name.startswith("tensor/") and more.get("render_mode"):  # its twin can be drawn
            twin = gym.spec(self.keys.name.removeprefix("tensor/"))
            return replace(self, keys=self.keys.model_copy(update={"name": twin.id}), registered=twin).make(**more)
        return self._single(make_batched(self, 1, **more), **more)

    def _single(self, batched: Batched | None, **more: Any) -> gym.Env[Any, Any]:
        env = self._ordinary(self.own_kwargs() | more) if batched is None else view_of(batched, more.get("render_mode"))
        if is_team(env):  # whose time limit its group keeps
            return self.wrapped(in_parallel(env, self.keys), gym.wrappers)
        if not isinstance(batched, Vector):  # which has its wrappers already
            if self.keys.image_downsize and not self.atari:
                env = _downsized(env, self.keys.image_downsize)
            env = self.wrapped(env, gym.wrappers)
        return gym.wrappers.TimeLimit(env, self.keys.max_t) if self.keys.max_t else env

    def _ordinary(self, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        if "gymnasium_robotics" in sys.modules or (
            self.registered and "gymnasium_robotics" in str(self.registered.entry_point)
        ):
            mend_joint_kinds()
        with _without_deprecations(self.registered):
            if self.registered is None:
                env = self.creator()(**kwargs)
            elif self.atari:
                env = make_atari(self.registered, self.keys, kwargs)
            else:
                env = gym.make(self.registered, **{"disable_env_checker": True} | kwargs)
        refuse_unasked_batch(env, self)
        return env

    def own_kwargs(self) -> dict[str, Any]:
        return dict(locate(own_copy(self.keys.kwargs), self.folder))

    def wrapped(self, env: Any, library: ModuleType) -> Any:
        """In the spec's wrappers. A bare name is looked for in `library`."""
        for i, wrapper in enumerate(self.keys.wrappers):
            key, arguments = f"env.wrappers.{i}", locate(own_copy(wrapper.kwargs), self.folder)
            env = _wrapped(env, self._wrapper(wrapper.name, key, library), arguments, key)
        return env

    def probe(self) -> Spaces:
        """Make one environment and reset it, to learn its spaces and to meet its faults before a run starts."""
        alerts: list[Alert] = []
        try:
            with self.load(), alerts_to(alerts.append):
                env = self._single(batched := make_batched(self, _PROBED))
                try:
                    spaces = self._describe(env)
                    if isinstance(batched, Vector) or (batched and not self.one_by_one):
                        spaces = try_steps(batched, self, spaces, _PROBED)
                finally:
                    close_env(env)
        except SpecError:
            raise
        except BrokenContract as error:
            raise SpecError(
                "env.name", f"{self.keys.name}: {str(error).removeprefix(f'{self.keys.name}: ')}"
            ) from error
        except Exception as error:
            where = f" Paths are from {Path.cwd()}, or in env.kwargs from {self.folder}."
            cause = describe(error) + (where if isinstance(error, FileNotFoundError) else "")
            raise SpecError("env", f"{self.keys.name} could not be made: {cause}") from error
        return spaces.with_traits(warnings=dict(alerts))

    def _describe(self, env: gym.Env[Any, Any]) -> Spaces:
        if is_team(env):
            return describe_team(env, self.keys)
        if self.keys.share_nets != "by_spaces":
            raise SpecError("env.share_nets", f"is for several agents, and {self.keys.name} has one")
        try:
            obs, info = unpack_reset(env.reset(seed=0))
        except TypeError as error:
            if "unexpected keyword argument" not in str(error) or "reset()" not in str(error):
                raise
            raise BrokenContract(f"{error}. Define it as reset(self, *, seed=None, options=None).") from None
        seen = describe_observations(env.observation_space, self.keys, obs)
        action = with_mask(describe_actions(env.action_space), env, obs, info)
        if action.masked and not action.allows_an_action(action.encode_mask(given_mask(action, env, obs, info))):
            raise SpecError("env.name", f"{mask_name(action)} allows no action at the start of an episode")
        if self.keys.life_loss_info and "lives" not in info:
            raise SpecError("env.life_loss_info", f'{self.keys.name} does not report info["lives"]')
        return Spaces(obs=seen, action=action)

    def arguments(self) -> dict[str, set[str]]:
        """What the environment's constructor takes, with the names of their types."""
        try:
            named = pool_arguments(self.registered) if is_pool(self.registered) else arguments_of(self.creator())
        except Exception:  # `probe` meets it again, and explains it
            return {}
        return named | ({"max_episode_steps": {"int"}} if self.registered else {})

    @property
    def default_eval_max_t(self) -> int:
        """Without a time limit, an untrained greedy policy may never end an episode."""
        return self.time_limit or min(MOST_STEPS if self.atari else 10_000, max(self.keys.max_frame, 1000))

    @cached_property
    def time_limit(self) -> int | None:
        own = self.keys.kwargs.get("max_episode_steps", self.registered and self.registered.max_episode_steps)
        with suppress(Exception):  # `probe` meets it again, and explains it
            if is_tensor_class(self.creator()):
                own = getattr(make_batched(self, 1), "max_t", None)
        return min((limit for limit in (own, self.keys.max_t) if limit and limit > 0), default=None)

    def creator(self) -> Any:
        if self.registered is None:
            return load_object(self.keys.name, self.folder, "env.name")
        entry = self.registered.entry_point or self.registered.vector_entry_point
        return load_env_creator(entry) if isinstance(entry, str) else entry

    def _wrapper(self, name: str, key: str, library: ModuleType) -> Any:
        if ":" in name or names_a_file(name):
            return load_object(name, self.folder, key)
        names = [name for name in library.__all__ if name[0].isupper()]
        if known := match_name(name, names):
            return getattr(library, known)
        raise SpecError(key, f"{library.__name__} has no '{name}'. {suggest(name, names)}".strip())


def _names_a_class(module: ModuleType, name: str) -> bool:
    return callable(getattr(module, name, None)) and not match_name(name, gym.registry)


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
    for name, value in kwargs.items():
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
        raise lacks_extra("image_downsize", "atari")
    grey = gym.wrappers.GrayscaleObservation(env) if shape[2:] == (3,) else env
    return gym.wrappers.ResizeObservation(grey, size[::-1])
