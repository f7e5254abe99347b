"""The contract of a policy."""

from typing import Any, NamedTuple, Protocol

from torch import Generator, Tensor


class Decision(NamedTuple):
    action: Any  # [B, ...]
    log_prob: Tensor  # [B]
    state: Tensor  # [B, H], for the next step


class Policy(Protocol):
    """A learner, a frozen copy of one, a rule, or several agents' policies together.

    A policy takes flat observations [B, D] and gives actions in the agent's units, both as tensors. One that
    `takes_raw` takes a list of the environment's own observations, and gives a list of the environment's own actions.
    """

    takes_raw: bool

    def initial_state(self, count: int) -> Tensor:
        """Returns the state with which episodes start: zeros [count, H]."""

    def act(self, obs: Any, mask: Tensor, state: Tensor, generator: Generator | None) -> Decision:
        """Returns the action, its log-probability and the next state. Greedy without a generator."""
