"""The contract of a policy."""

from typing import Any, NamedTuple, Protocol

from torch import Generator, Tensor


class Decision(NamedTuple):
    action: Any  # [B, ...]
    log_prob: Tensor  # [B]
    state: Any  # [B, H], for the next step


class Seen(NamedTuple):
    """The latest raw observation and `info` of one row's environment."""

    obs: Any
    info: Any
    first: bool  # whether its episode has just started


class Policy(Protocol):
    """A learner, a frozen copy of one, a rule, or several agents' policies together.

    A policy takes flat observations [B, D] and gives actions in the agent's units, both as tensors. One that
    `takes_raw` takes a list of `Seen`, gives a list of the environment's own actions, and has a list as its state.
    """

    takes_raw: bool
    takes_info: bool

    def initial_state(self, count: int) -> Any:
        """Returns the state with which episodes start: zeros [count, H]."""

    def act(self, obs: Any, mask: Tensor, state: Any, generator: Generator | None) -> Decision:
        """Returns the action, its log-probability and the next state. Greedy without a generator."""
