"""The policies that move for the other players of a game. Each seat of each game has its own recurrent state."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch

from slm_lab.algorithm import CPU
from slm_lab.build.opponents import moves_by_rule
from slm_lab.env.games.lineup import Turn, random_move
from slm_lab.kernel import Compiler
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import restore_stream
from slm_lab.lib.spaces import Spaces
from slm_lab.policy import Actor, Policy
from slm_lab.runs.plain import from_bytes, to_bytes
from slm_lab.session.user_state import restore_attributes, save_attributes

Place = tuple[int, int]  # a game and a seat
_FEWEST_ROWS = 8


class Player(Protocol):
    def choose(self, turns: Sequence[Turn]) -> list[Any]:
        """Returns a member of the action space for each turn."""

    def state_dict(self) -> dict[str, Any]:
        """Returns what it remembers, or raises `Opaque`."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class RandomPlayer:
    def __init__(self, spaces: Spaces) -> None:
        self.space = spaces.action

    def choose(self, turns: Sequence[Turn]) -> list[Any]:
        return [random_move(self.space, turn) for turn in turns]

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class RulePlayer:
    """Has an instance of the rule for each seat of each game."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.rules: dict[Place, Any] = {}

    def choose(self, turns: Sequence[Turn]) -> list[Any]:
        return moves_by_rule(self.policy, [self._rule_at((turn.game, turn.seat)) for turn in turns], turns)

    def state_dict(self) -> dict[str, Any]:
        saved = [(place, save_attributes(rule)) for place, rule in self.rules.items()]
        return {"rules": to_bytes(saved)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for (game, seat), saved in from_bytes(state["rules"]):
            restore_attributes(self._rule_at((game, seat)), saved)

    def _rule_at(self, place: Place) -> Any:
        if place not in self.rules:
            [self.rules[place]] = self.policy.initial_state(1)
        return self.rules[place]


class NetPlayer:
    """Acts for a fixed number of rows at a time, so that one compiled step serves however many are to move."""

    def __init__(
        self,
        policy: Policy,
        spaces: Spaces,
        games: int,
        generator: torch.Generator | None,
        compiler: Compiler | None = None,
        device: torch.device = CPU,
    ) -> None:
        self.spaces = spaces
        rows = min(games, max(games // 4, _FEWEST_ROWS))
        self.actor = Actor(policy, spaces, policy.initial_state(rows), generator, compiler, device)
        self.remembers = spaces.obs.stack > 1 or self.actor.state_size > 0
        self.memories: dict[Place, tuple[np.ndarray, np.ndarray]] = {}  # the stacked frames and the policy's state

    def choose(self, turns: Sequence[Turn]) -> list[Any]:
        rows = self.actor.rows
        return [action for start in range(0, len(turns), rows) for action in self._act(turns[start : start + rows])]

    def state_dict(self) -> dict[str, Any]:
        generator = self.actor.generator
        return {"generator": generator and generator.get_state(), "memories": to_bytes(list(self.memories.items()))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.actor.generator:
            restore_stream(self.actor.generator, state["generator"])
        self.memories = {(game, seat): memory for (game, seat), memory in from_bytes(state["memories"])}

    def _act(self, turns: Sequence[Turn]) -> list[Any]:
        held = self.actor.arrays
        frames = np.zeros_like(held.frames)
        first = np.ones_like(held.first)
        masks = np.ones_like(held.mask)
        for row, turn in enumerate(turns):
            frames[row] = self.spaces.obs.encode(turn.obs)
            masks[row] = turn.mask
            if self.remembers and not turn.first:
                first[row] = False
                held.obs[row], held.state[row] = self.memories[turn.game, turn.seat]
        actions = self.actor(frames, first, masks)
        if frames.dtype.kind == "f" and not np.isfinite(frames).all():
            raise RunError("an opponent's observation is NaN or infinite")
        if self.remembers:
            for row, turn in enumerate(turns):
                self.memories[turn.game, turn.seat] = held.obs[row].copy(), held.state[row].copy()
        return [self.spaces.action.nest(action) for action in actions[: len(turns)]]


def player_of(
    policy: Policy | None,
    spaces: Spaces,
    games: int,
    generator: torch.Generator | None,
    compiler: Compiler | None = None,
    device: torch.device = CPU,
) -> Player:
    """Returns the player of a policy, which samples if it has a generator. For None, the player moves at random."""
    if policy is None:
        return RandomPlayer(spaces)
    return RulePlayer(policy) if policy.takes_raw else NetPlayer(policy, spaces, games, generator, compiler, device)
