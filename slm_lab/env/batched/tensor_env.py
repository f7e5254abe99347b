"""The base class of environments that are written in PyTorch."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space

from slm_lab.env.contract import BrokenContract

if TYPE_CHECKING:
    from torch import Generator, Tensor


class TensorEnv(ABC):
    """Pure functions of a state: a tensor [count, ...], or a named tuple of such, with a row for each environment.

    The lab keeps the state, and does resets, time limits and snapshots. The methods are compiled, which freezes Python
    values, so all that changes must be in the state, and every random number must come from `generator`.

    It may also define `action_mask(state)`, bools [count, choices], `info(state)`, a dict of tensors [count, ...],
    and `render(state)`, a picture of the first row.
    """

    observation_space: Space[Any]  # of one environment
    action_space: Space[Any]
    max_t: int | None = None  # the time limit

    @abstractmethod
    def reset(self, count: int, generator: "Generator") -> Any:
        """Returns the state at the start of `count` episodes."""

    @abstractmethod
    def step(self, state: Any, action: "Tensor", generator: "Generator") -> tuple[Any, "Tensor", "Tensor"]:
        """Returns the next state, the rewards [count], and bools [count] for the episodes that have terminated."""

    def observe(self, state: Any) -> Any:
        """Returns what the agent sees: a tensor [count, ...], or a dict or tuple of them, as its space declares."""
        return state


def is_tensor_class(creator: Any) -> bool:
    return isinstance(creator, type) and issubclass(creator, TensorEnv)


def check_declarations(env: TensorEnv) -> None:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), Space):
            raise BrokenContract(f"a TensorEnv must have an {name}, which describes one instance")
    if not (env.max_t is None or (isinstance(env.max_t, int | np.integer) and env.max_t > 0)):
        raise BrokenContract(f"max_t should be a whole number above 0, or None, not {env.max_t!r}")
