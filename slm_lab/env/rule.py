"""A rule of thumb in the agent's place. It sits beside the environment, so it sees and acts in its own units."""

import inspect
import reprlib
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from slm_lab.env import masks
from slm_lab.env.contract import close_env
from slm_lab.env.data import locate
from slm_lab.env.keys import arguments_of, as_declared, own_copy
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.errors import RunError, SpecError
from slm_lab.process.user_code import load_object


class Rule(NamedTuple):
    name: str  # file.py:function
    kwargs: dict[str, Any]

    def load(self, folder: Path, actions: ActionSpace) -> "LoadedRule":
        function = load_object(self.name, folder, "agent.algorithm.policy")
        if not callable(function) or isinstance(function, type):
            raise SpecError("agent.algorithm.policy", f"{self.name} should be a function of the observation")
        types = arguments_of(function)
        kwargs = {
            key: as_declared(value, types.get(key)) for key, value in locate(own_copy(self.kwargs), folder).items()
        }
        try:
            inspect.signature(function).bind(None, **kwargs)
        except TypeError as error:
            raise SpecError("agent.algorithm.kwargs", f"do not fit {self.name}: {error}") from None
        return LoadedRule(self.name, function, kwargs, actions)


class LoadedRule(NamedTuple):
    name: str
    function: Any
    kwargs: dict[str, Any]
    actions: ActionSpace

    def __call__(self, obs: Any, mask: np.ndarray | bool = True) -> Any:
        """Its action as a member of the environment's space. A continuous one is clipped, as a learner's is."""
        given, space = self.function(obs, **self.kwargs), self.actions
        try:
            action = space.unnest(given)
        except (LookupError, TypeError, ValueError):
            action = np.full(space.size, np.nan)
        if not space.holds(action):
            raise RunError(f"{self.name} returned {reprlib.repr(given)}, which is not {_wanted(space)}")
        if space.choices and isinstance(mask, np.ndarray) and not space.allowed_by(mask, action):
            raise RunError(f"{self.name} returned {reprlib.repr(given)}, which the action mask forbids")
        action = np.clip(action, space.low, space.high) if space.has_numbers else action
        whole = action if "float" in space.env_dtype else np.rint(action)
        return space.nest(whole.astype(space.env_dtype).reshape(space.env_shape)[()])


class Ruled(gym.Wrapper[Any, Any, Any, Any]):
    """Takes the rule's action, whatever it is given."""

    __slots__ = ("rule",)  # which a snapshot passes over

    def __init__(self, env: gym.Env[Any, Any], rule: LoadedRule) -> None:
        self.env, self.rule, self.obs = env, rule, None
        self.mask: np.ndarray | bool = True
        self._action_space = self._observation_space = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        started = self.env.reset(seed=seed)
        self._see(started[0], started[1])
        return started

    def step(self, action: Any) -> Any:
        outcome = self.env.step(self.rule(self.obs, self.mask))
        self._see(outcome[0], outcome[-1])
        return outcome

    def close(self) -> None:
        close_env(self.env)

    def _see(self, obs: Any, info: Any) -> None:
        self.obs = obs
        if self.rule.actions.masked:
            self.mask = masks.read_mask(self.rule.actions, self.env, obs, info, final=True)


def _wanted(space: ActionSpace) -> str:
    if space.parts:
        return f"a member of the action space, whose parts are {', '.join(part.name for part in space.parts)}"
    if space.kind == "continuous":
        return f"{space.size} finite number(s)"
    ranges = [f"{low:g} to {low + count - 1:g}" for low, count in zip(space.low, space.choices, strict=True)]
    return (
        f"a whole number from {ranges[0]}"
        if space.kind == "discrete"
        else f"whole numbers from {', '.join(ranges[:9])}"
    )
