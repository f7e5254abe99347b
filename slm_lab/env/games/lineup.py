"""The players in a game's seats. The agent has one seat, and a `Lineup` chooses the moves of all the others."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from slm_lab.env.contract import BrokenContract
from slm_lab.env.games.parallel import Game
from slm_lab.env.masks import random_action, read_mask
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.derive import derive
from slm_lab.lib.spaces import Spaces


class Seating(NamedTuple):
    seat: int  # the learner's
    opponent: str | None = None  # the name to report the result under


class Turn(NamedTuple):
    """A move that is asked of someone other than the learner."""

    game: int
    seat: int
    obs: Any  # as the environment gave it
    info: Any
    mask: np.ndarray
    first: bool  # whether it is this seat's first move
    moment: tuple[int, int]  # the game's seed, and how many steps it has had


def turn_of(game: Game, key: Any, space: ActionSpace, number: int, seat: int, seed: int, first: bool) -> Turn:
    """Returns the turn of the agent `key`, in the game that has this `number` and began with this `seed`."""
    if key not in game.observations:
        raise BrokenContract(f"the environment gave no observation for {key!r}, which must act next")
    obs = game.observations[key]
    info = game.infos.get(key) or {}
    mask = read_mask(space, None, obs, info, False, repr(key), game.length) if space.masked else True
    if not isinstance(mask, np.ndarray):
        mask = np.ones(space.mask_size, bool)
    return Turn(number, seat, obs, info, mask, first, (seed, game.length))


class Lineup(Protocol):
    def begin(self, game: int, seed: int) -> Seating:
        """Seats the players of a new episode, which they all play to its end."""

    def choose(self, turns: Sequence[Turn]) -> list[Any]:
        """Returns a member of the action space for each turn."""


class RandomLineup:
    """Plays at random in every other seat, as the checks of an environment do."""

    def __init__(self, spaces: Spaces) -> None:
        assert spaces.game
        self.seats = len(spaces.game.players)
        self.space = spaces.action

    def begin(self, game: int, seed: int) -> Seating:
        return Seating(derive(seed, "seat") % self.seats)

    def choose(self, turns: Sequence[Turn]) -> list[Any]:
        return [random_move(self.space, turn) for turn in turns]


def random_move(space: ActionSpace, turn: Turn) -> Any:
    """Returns an allowed action. The draw depends on the game's seed, and not on what else is being played."""
    generator = np.random.default_rng([*turn.moment, turn.seat, 1])
    action = random_action(space, turn.mask, generator)
    return space.nest(space.decode(action.reshape(1, *space.shape))[0])
