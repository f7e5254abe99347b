"""Making a batched environment, and what stands between it and the lab: a group, or a view of one environment."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from slm_lab.env.batched.pool import is_pool
from slm_lab.env.batched.tensor_env import TensorEnv
from slm_lab.env.batched.vector import Vector, VectorView, is_vector
from slm_lab.env.batched.vector_group import VectorGroup
from slm_lab.env.contract import BrokenContract, close_env
from slm_lab.env.info import NO_INFO, InfoReader
from slm_lab.env.keys import arguments_of
from slm_lab.env.stepping.group import Group, StepBuffers
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import Spaces
from slm_lab.process.machine import available_cpus

if TYPE_CHECKING:
    from slm_lab.env.source import EnvSource

Batched = Vector | TensorEnv


def is_tensor_class(creator: Any) -> bool:
    return isinstance(creator, type) and issubclass(creator, TensorEnv)


def make_batched(source: "EnvSource", count: int, **more: Any) -> Batched | None:
    """None if it is an ordinary environment. Whatever takes `num_envs` is called with it, and the result tells."""
    registered, keys = source.registered, source.keys
    only_a_vector = registered is not None and registered.entry_point is None
    if source.of_a_library and not (only_a_vector or keys.name.startswith("tensor/")):
        return None
    creator, kwargs = source.creator(), (registered.kwargs if registered else {}) | source.own_kwargs() | more
    takes_count = only_a_vector or ("num_envs" in arguments_of(creator) and "num_envs" not in kwargs)
    if is_tensor_class(creator):
        kwargs.pop("render_mode", None)
    elif not takes_count:
        return None
    if "num_envs" in kwargs and only_a_vector:
        raise SpecError("env.kwargs.num_envs", "the lab passes this itself. Set env.num_envs instead.")
    limit = kwargs.pop("max_episode_steps", registered.max_episode_steps) if registered else None
    if is_pool(registered):
        kwargs = {"num_threads": max(int(min(source.cores, count, available_cpus())), 1)} | kwargs
    made = creator(
        **kwargs | ({"num_envs": count} if takes_count else {}),
        **({"max_episode_steps": limit} if only_a_vector and limit else {}),
    )
    if isinstance(made, TensorEnv):
        made.max_t = limit or made.max_t
        return _checked(made)
    if not is_vector(made):
        close_env(made)
        return None
    try:
        if keys.image_downsize:
            raise SpecError("env.image_downsize", "does not apply to a vector. Have it make smaller images itself.")
        made = source.wrapped(made, gym.wrappers.vector)
        return Vector(made, count, keys)
    except BaseException:
        close_env(made)
        raise


def refuse_unasked_batch(env: Any, source: "EnvSource") -> None:
    """For what was made as an ordinary environment."""
    if isinstance(env, TensorEnv) or is_vector(env):
        close_env(env)
        if "num_envs" in source.keys.kwargs:
            raise SpecError("env.kwargs.num_envs", "the lab passes this itself. Set env.num_envs instead.")
        hint = "Give what makes it an argument named num_envs, which the lab passes."
        raise SpecError("env.name", f"{source.keys.name} made a batched environment, {type(env).__name__}. {hint}")


def view_of(batched: Batched, render_mode: str | None = None) -> gym.Env[Any, Any]:
    if isinstance(batched.action_space, gym.spaces.Dict | gym.spaces.Tuple):
        hint = "Give it one Box or MultiDiscrete, or use an ordinary environment with env.num_envs."
        raise BrokenContract(f"a batched environment takes one array of actions, not a Dict or a Tuple. {hint}")
    if isinstance(batched, Vector):
        return VectorView(batched)
    from slm_lab.env.batched.copies import Copies, TensorView

    return TensorView(Copies(batched, 1), render_mode)


def group_of(
    batched: Batched,
    source: "EnvSource",
    spaces: Spaces,
    slots: StepBuffers,
    training: bool,
    info: InfoReader,
    compiler: Callable[[Any], Any] | None = None,
) -> Group:
    if isinstance(batched, Vector):
        return VectorGroup(batched, spaces, slots, training, info, source.metrics)
    from slm_lab.env.batched.copies import Copies
    from slm_lab.env.batched.tensor_group import TensorGroup

    return TensorGroup(source.keys, Copies(batched, len(slots.reward)), spaces, slots, info, source.metrics, compiler)


def try_steps(batched: Batched, source: "EnvSource", spaces: Spaces, count: int) -> Spaces:
    """Step it as a run will, so that wrong shapes are met before one starts. Returns the spaces, told what it is."""
    group: Any = group_of(batched, source, spaces, StepBuffers.blank(spaces, count), False, NO_INFO)
    group.reset([0] * count)
    space = spaces.action
    parts = np.split(group.buffers.mask, np.cumsum(space.choices)[:-1], 1) if space.masked else []
    actions = np.stack([part.argmax(1) for part in parts], 1) if parts else np.zeros((count, space.size))
    group.step(space.decode(actions.reshape(count, *space.shape)))
    if isinstance(batched, Vector):
        return spaces.with_traits(batched="vector", idles=batched.mode == "next_step")
    from slm_lab.env.batched.purity import check_purity

    check_purity(group.copies, group.action)
    return spaces.with_traits(batched="tensor")


def _checked(env: TensorEnv) -> TensorEnv:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise BrokenContract(f"it should have an {name}, which describes one environment")
    if not (env.max_t is None or (isinstance(env.max_t, int | np.integer) and env.max_t > 0)):
        raise BrokenContract(f"its max_t should be a whole number above 0, or None, not {env.max_t!r}")
    return env
