"""Refusing wrappers that rescale by running statistics, which neither an evaluation nor a saved policy would have."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from slm_lab.lib.errors import SpecError

_USUAL_NAMES = ("obs_rms", "return_rms", "ret_rms")
_INNER_NAMES = ("env", "aec_env", "venv")  # under which wrappers that are not Gymnasium's keep their environment


def refuse_normalizers(env: Any) -> None:
    name = next(_normalizers_in(env, {}), None)
    if name:
        raise SpecError(
            "env",
            f"{name} rescales by running statistics, which evaluation and the saved policy would not have. Remove the "
            "wrapper, and any clipping of its output. env.normalize_obs and env.normalize_reward do the same job, and "
            "are on by default. If the wrapper's statistics never change, set its update_running_mean to False.",
        )


def _normalizers_in(env: Any, seen: dict[int, Any]) -> Iterator[str]:
    """Yields the class names of the layers that normalise, in an environment and in all those that it holds."""
    if id(env) in seen:
        return
    seen[id(env)] = env
    attributes = getattr(env, "__dict__", {})
    inner = [value for name, value in attributes.items() if name in _INNER_NAMES or _is_env(value)]
    inner += [value[0] for value in attributes.values() if type(value) in (list, tuple) and value and _is_env(value[0])]

    # An environment that wraps no other may keep statistics as part of its task.
    names = [name for name, value in attributes.items() if _holds_statistics(value)]
    if any(inner or name in _USUAL_NAMES for name in names) and getattr(env, "update_running_mean", True):
        yield type(env).__name__
    for layer in inner:
        yield from _normalizers_in(layer, seen)
    if isinstance(env, AsyncVectorEnv):  # whose environments are in other processes
        with closing(env.env_fns[0]()) as twin:
            yield from list(_normalizers_in(twin, seen))


def _is_env(value: Any) -> bool:
    return isinstance(value, gym.Env | VectorEnv)


def _holds_statistics(value: Any) -> bool:
    """Returns whether a value is a `RunningMeanStd`, which many libraries have a copy of, or a dict of them."""
    if type(value) is dict:
        value = next(iter(value.values()), None)
    fields = getattr(value, "__dict__", {})
    return "mean" in fields and ("var" in fields or "std" in fields) and hasattr(value, "update")
