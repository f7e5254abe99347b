"""What the lab relies on in any environment: its layers of wrappers, and what `reset` and `step` must return."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from slm_lab.lib.errors import RunError
from slm_lab.lib.notices import warn
from slm_lab.lib.spaces import Leaf

_FIVE = "observation, reward, terminated, truncated and info"
SEVERAL_REWARDS = (
    "If the environment has a reward for each objective, combine them in a wrapper, listed in env.wrappers. If it has "
    "a reward for each agent, sum them in a wrapper to train one policy for all agents, or use PettingZoo's parallel "
    "API to train several agents."
)


class BrokenContract(RunError):
    """An environment returned something that breaks its API, so no run could use it."""

    is_named = False

    def named(self, name: str) -> "BrokenContract":
        """Returns the error with the environment's name in front, unless it has that already."""
        if not self.is_named:
            self.args = (f"{name}: {self}",)
            self.is_named = True
        return self


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Puts the environment's name in front of any `BrokenContract`."""
    try:
        yield
    except BrokenContract as error:
        raise error.named(name) from None


def layers_of(env: Any) -> list[Any]:
    """Returns the wrappers from the outermost in, and then the environment."""
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else [env]


def attribute_of(env: Any, name: str) -> Any:
    """Returns an attribute of the outermost layer that has it, or None."""
    values = (getattr(layer, name, None) for layer in layers_of(env))
    return next((value for value in values if value is not None), None)


def close_env(env: Any) -> None:
    """Closes an environment, if it has the method."""
    getattr(env, "close", lambda: None)()


def unpack_reset(started: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(started, tuple) and len(started) == 2 and isinstance(started[1], dict)):
        raise BrokenContract(f"reset() must return (observation, info), as in Gymnasium, not {_brief(started)}")
    return started


def unpack_step(outcome: Any) -> tuple[Any, float, bool, bool, Any]:
    """Returns what `step` gave, checked. An array of one element is taken for a number."""
    if not (isinstance(outcome, tuple | list) and len(outcome) == 5):
        returned = f"{len(outcome)} values" if isinstance(outcome, tuple | list) else _brief(outcome)
        hint = " Split the old Gym's `done` into terminated and truncated." if returned == "4 values" else ""
        raise BrokenContract(f"step() returned {returned}, but must return five: {_FIVE}.{hint}")
    obs, reward, terminated, truncated, info = outcome
    if isinstance(reward, bool | np.bool_) and isinstance(terminated, float | np.floating):
        warn("swapped", f"step() returned {reward} as the reward and {terminated} as terminated. The order is {_FIVE}.")
    if _is_several(reward):
        raise BrokenContract(
            f"step() returned {_brief(reward)} as the reward, which must be one number. {SEVERAL_REWARDS}"
        )
    return obs, one_number(reward, "the reward"), _flag(terminated, "terminated"), _flag(truncated, "truncated"), info


def read_part(leaf: Leaf, obs: Any, call: str) -> np.ndarray:
    """Returns one part of an observation that `call` returned, as numbers in its declared shape."""
    try:
        part = leaf.read(obs)
        if part.dtype.kind not in "biuf":
            if not part.shape and part.item() is None:
                raise TypeError  # `astype` would turn None into NaN
            part = part.astype(float)
    except (LookupError, TypeError, ValueError, RuntimeError):
        wanted = f"numbers of shape {leaf.shape}" + (f" at {leaf.name}" if leaf.path else "")
        text = f"{call}() returned the observation {_brief(obs)}, but the observation space declares {wanted}"
        raise BrokenContract(text) from None
    if part.shape == leaf.shape:
        return part
    if not leaf.takes(part.shape):
        what = leaf.name if leaf.path else "an observation"
        raise BrokenContract(
            f"{call}() returned {what} of shape {part.shape}, but the observation space declares {leaf.shape}"
        )
    return part.reshape(leaf.shape)


def one_number(value: Any, name: str, wanted: str = "one number") -> float:
    """Returns a value from `step` as a float, or raises a `BrokenContract` that calls it `name`."""
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except (TypeError, ValueError, RuntimeError):
        raise BrokenContract(f"step() returned {_brief(value)} as {name}, which must be {wanted}") from None


def _is_several(value: Any) -> bool:
    if isinstance(value, list | tuple | Mapping):
        return len(value) > 1
    return math.prod(getattr(value, "shape", ())) > 1


def _flag(value: Any, name: str) -> bool:
    return value is not None and bool(one_number(value, name, "True or False"))


def _brief(value: Any) -> str:
    shape = getattr(value, "shape", None)
    return f"an array of shape {tuple(shape)}" if shape else reprlib.repr(value)
