"""Whom the learner meets in each game. Its teammates are always played by its own policy."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import torch

from slm_lab.algorithm import CPU
from slm_lab.build.opponents import load_opponent
from slm_lab.env.games.lineup import Seating, Turn
from slm_lab.lib.derive import derive
from slm_lab.lib.seeds import torch_stream
from slm_lab.policy import Policy
from slm_lab.session.games.players import Player, player_of
from slm_lab.spec.model import Spec

OWN = 0  # the number of the player that has the learner's own policy


class SeatedLineup:
    """Seats the learner at random. One of `players`, the last, takes the seats of all its rivals."""

    def __init__(self, spec: Spec, players: list[Player]) -> None:
        assert spec.spaces.game
        self.teams = spec.spaces.game.teams
        self.players = players
        self.seated: dict[int, tuple[int, int]] = {}  # by game: the learner's seat, and the number of its opponent

    def begin(self, game: int, seed: int) -> Seating:
        draw, seat = divmod(derive(seed, "seating"), len(self.teams))
        self.seated.pop(game, None)
        self.seated[game] = seat, self.draw_opponent(draw)
        return Seating(seat)

    def draw_opponent(self, draw: int) -> int:
        """Returns the number of a new game's opponent, given a large random number."""
        return len(self.players) - 1

    def choose(self, turns: Sequence[Turn]) -> list[Any]:
        by_player: dict[int, list[int]] = {}
        for place, turn in enumerate(turns):
            seat, opponent = self.seated[turn.game]
            by_player.setdefault(OWN if self.teams[turn.seat] == self.teams[seat] else opponent, []).append(place)
        actions: list[Any] = [None] * len(turns)
        for number, places in by_player.items():
            chosen = self.players[number].choose([turns[place] for place in places])
            for place, action in zip(places, chosen, strict=True):
                actions[place] = action
        return actions

    def reach(self, frame: int) -> None:
        """Hears how far training has come, after each step."""

    def state_dict(self) -> dict[str, Any]:
        seated = [[game, *seating] for game, seating in self.seated.items()]
        return {"seated": seated, "players": [player.state_dict() for player in self.players]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seated = {game: (seat, opponent) for game, seat, opponent in state["seated"]}
        for player, saved in zip(self.players, state["players"], strict=True):
            player.load_state_dict(saved)


class EvaluationLineup(SeatedLineup):
    """Plays `meta.opponents`. A game's seed decides its seat and its opponent, so the seed alone repeats it."""

    def __init__(
        self, spec: Spec, policy: Policy, games: int, seed: int, sample: bool, device: torch.device = CPU
    ) -> None:
        generator = torch_stream(seed, "teammates", device) if sample else None
        players = [player_of(policy, spec.spaces, games, generator, device=device)]
        players += [named_player(spec, f"meta.opponents.{name}", games, seed) for name in spec.meta.opponents]
        super().__init__(spec, players)
        self.names = list(spec.meta.opponents)

    def begin(self, game: int, seed: int) -> Seating:
        number, seat = divmod(self._matchup(seed), len(self.teams))
        self.seated[game] = seat, 1 + number if self.names else OWN
        return Seating(seat, self.names[number] if self.names else None)

    def seed_for(self, seed: int, episode: int) -> int:
        """Returns the seed of an evaluation's episode. Its episodes go through each opponent's seats in turn."""
        candidates = (derive(seed, episode, attempt) % 2**31 for attempt in count())
        return next(candidate for candidate in candidates if self._matchup(candidate) == episode % self._matchups)

    @property
    def _matchups(self) -> int:
        return len(self.teams) * max(len(self.names), 1)

    def _matchup(self, seed: int) -> int:
        return derive(seed, "seating") % self._matchups


def named_player(spec: Spec, key: str, games: int, seed: int) -> Player:
    policy, spaces, samples = load_opponent(spec, key)
    return player_of(policy, spaces, games, torch_stream(seed, key, CPU) if samples else None)
