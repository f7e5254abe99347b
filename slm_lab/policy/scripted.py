"""A user's rule as a policy. It sees and acts in the environment's own units."""

import reprlib
from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.errors import RunError
from slm_lab.lib.spaces import Spaces
from slm_lab.policy.base import Decision, Seen

Rule = Callable[..., Any]  # a function with its arguments bound, or an instance of a class


class ScriptedPolicy:
    """Its state is a rule for each row, from `make_rule`. A row whose observation is None does not act."""

    takes_raw = True

    def __init__(self, name: str, make_rule: Callable[[], Rule], takes_info: bool, spaces: Spaces) -> None:
        self.name = name
        self.make_rule = make_rule
        self.takes_info = takes_info
        self._action_spaces = [group.action for group in spaces.groups for _ in range(group.agents)]

    def initial_state(self, count: int) -> list[Rule]:
        return [self.make_rule() for _ in range(count)]

    def act(self, obs: list[Seen], mask: Tensor, state: list[Rule], generator: Generator | None) -> Decision:
        actions = [
            None if seen.obs is None else self._action(rule, seen, allowed[: space.mask_size], space)
            for rule, seen, allowed, space in zip(state, obs, mask.numpy(), cycle(self._action_spaces))
        ]
        return Decision(actions, torch.zeros(len(obs)), state)

    def _action(self, rule: Rule, seen: Seen, mask: np.ndarray, space: ActionSpace) -> Any:
        """Returns a member of the environment's space. A continuous action is clipped, as a learner's is."""
        if seen.first and hasattr(rule, "reset"):
            rule.reset()
        answer = rule(seen.obs, info=seen.info) if self.takes_info else rule(seen.obs)
        try:
            action = space.unnest(space.number_for(np.ravel(answer).item()) if space.values else answer)
        except (LookupError, TypeError, ValueError):
            action = np.full(space.size, np.nan)
        if not space.holds(action):
            raise RunError(f"{self.name} returned {reprlib.repr(answer)}, which is not {_wanted(space)}")
        if mask.size and not space.allowed_by(mask, action):
            raise RunError(f"{self.name} returned {reprlib.repr(answer)}, which the action mask forbids")
        if space.has_numbers:
            action = np.clip(action, space.low, space.high)
        if "float" not in space.env_dtype:
            action = np.rint(action)
        return space.nest(action.astype(space.env_dtype).reshape(space.env_shape)[()])


def _wanted(space: ActionSpace) -> str:
    if space.parts:
        return f"a member of the action space, whose parts are {', '.join(part.name for part in space.parts)}"
    if space.values:
        return f"one of the table's values, {', '.join(map(repr, space.values[:20]))}"
    if space.kind == "continuous":
        return f"{space.size} finite number(s)"
    ranges = [f"{low:g} to {low + count - 1:g}" for low, count in zip(space.low, space.choices, strict=True)]
    if space.kind == "discrete":
        return f"a whole number from {ranges[0]}"
    return f"whole numbers from {', '.join(ranges[:9])}"
