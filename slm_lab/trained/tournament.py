"""Playing runs of one game against each other. Every seed is a player, with the weights that its run was scored on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from statistics import fmean
from typing import NamedTuple

import pydash

from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.derive import derive
from slm_lab.lib.errors import InputError
from slm_lab.lib.games import RANDOM, VERSUS, pooled, records_in
from slm_lab.lib.notices import notify
from slm_lab.report.comparison.groups import SeedGroup
from slm_lab.report.games.opponents import identities
from slm_lab.report.games.results import has_stakes, seed_records
from slm_lab.report.games.tournament import Match, Player, Tournament
from slm_lab.report.records import TrialRecord
from slm_lab.report.seeds import Seed
from slm_lab.report.words import counted
from slm_lab.session.evaluators import EnvEvaluator
from slm_lab.trained.play import evaluate_loaded
from slm_lab.trained.saved import Saved

MOST_PLAYERS = 30
_GAMES = 100  # of each pair, unless that would take more than `_MOST_MOVES`
_MOST_MOVES = 500_000


class _Entrant(NamedTuple):
    player: Player
    trial: TrialRecord  # which holds its seed
    seed: Seed
    stage: str

    @property
    def saved(self) -> Saved:
        is_tested = self.trial.tested
        session = self.seed.sessions[0].index
        return Saved(self.trial.folder, self.trial.index, session, is_tested, on="test" if is_tested else "eval")

    @property
    def as_opponent(self) -> str:
        folder = self.trial.folder
        weights = folder.weights(self.trial.index, self.seed.sessions[0].index, best=self.trial.tested)
        return str(weights if self.trial.learns else folder.path)


def play_tournament(groups: Sequence[SeedGroup], games: int | None = None) -> Tournament | None:
    """Plays `games` between each two seeds of these groups, which are of one game.

    One seed alone plays nothing, and is rated by its results against the fixed opponents.
    """
    if len(groups) > MOST_PLAYERS:
        raise InputError(f"there are {len(groups)} methods, and a tournament takes at most {MOST_PLAYERS}")
    entrants, left_out = _entrants(groups)
    if not entrants:
        return None
    common = _common_opponents(entrants)
    matches = {}
    notes = []
    if len(entrants) > 1:
        pairs = len(entrants) * (len(entrants) - 1) // 2
        seats = len(entrants[0].trial.game["players"])
        # With three seats, one against two of the other is not the same game as two against one. So each hosts half.
        hosted = ceil_div(games or _affordable_games(entrants, pairs), 2 * seats) * seats
        in_all = hosted * (2 * pairs + (0 if common else len(entrants)))
        notify(f"Playing {in_all:,} games of {groups[0].game}, {2 * hosted:,} for each pair. Change that with --games.")
        matches = _play_pairs(entrants, hosted, with_random=not common)
        notes.append(f"Each pair played {2 * hosted:,} games, split evenly among the seats.")
    for opponent in map(Player, common):
        matches |= {(entrant.player, opponent): _as_scored(entrant, opponent.name) for entrant in entrants}

    checkpoint = "best" if entrants[0].trial.tested else "final"
    notes.append(f"Each seed plays with the checkpoint that it was scored on: the {checkpoint} one.")
    if common:
        notes.append("The results against the fixed opponents come from that evaluation.")
    if left_out:
        later = counted(left_out, "later seed")
        notes.append(f"A tournament takes at most {MOST_PLAYERS} players, which leaves out {later}.")
    return Tournament(groups[0].game, matches, " ".join(notes), any(has_stakes(group.trial) for group in groups))


def _entrants(groups: Sequence[SeedGroup]) -> tuple[list[_Entrant], int]:
    """Returns the first seeds of each method, and how many there was no room for. A rule is one player."""
    repeated = pydash.duplicates([group.method for group in groups])
    seeds = [list(group.seeds.values())[: None if group.trial.learns else 1] for group in groups]
    most = max(n for n in range(1, MOST_PLAYERS + 1) if sum(len(each[:n]) for each in seeds) <= MOST_PLAYERS)
    entrants = []
    for group, members in zip(groups, seeds, strict=True):
        method = group.method
        if method in repeated:  # they were scored against other opponents
            method += f" (scored{group.environment.removeprefix(group.game)})"
        for number, seed in enumerate(members[:most]):
            session = seed.sessions[0]
            trial = next(trial for trial in group.trials if session in trial.sessions)
            name = f"{method} #{number}" if trial.learns else method
            player = Player(name, method, trial.learns, trial.samples)
            entrants.append(_Entrant(player, trial, seed, group.stage))
    return entrants, sum(map(len, seeds)) - len(entrants)


def _affordable_games(entrants: list[_Entrant], pairs: int) -> int:
    """Returns the games of each pair, judging their length by the latest evaluations."""
    lengths = [length for entrant in entrants for length in entrant.seed.sessions[0].eval.t.dropna().tail(1)]
    moves = max(fmean(lengths or [1]), 1) * len(entrants[0].trial.game["players"])
    return int(pydash.clamp(_MOST_MOVES // (pairs * moves), 1, _GAMES))


def _common_opponents(entrants: list[_Entrant]) -> list[str]:
    first, *others = (identities(entrant.trial) for entrant in entrants)
    return [name for name in first if all(other.get(name) == first[name] for other in others)]


def _as_scored(entrant: _Entrant, opponent: str) -> Match:
    record = seed_records(entrant.trial, entrant.seed, entrant.stage)[opponent]
    return Match(record, entrant.seed.metrics(entrant.stage)[VERSUS + opponent])


def _play_pairs(entrants: list[_Entrant], hosted: int, with_random: bool) -> dict[tuple[Player, Player], Match]:
    """Returns each pair's match in both orders. A player's return is from the games that it hosted."""
    opponents = {entrant.player: entrant.as_opponent for entrant in entrants}
    if with_random:  # since the ratings need a fixed opponent
        opponents[Player(RANDOM)] = RANDOM
    at_home: dict[tuple[Player, Player], Match] = {}
    for number, entrant in enumerate(entrants):
        guests = {player: opponent for player, opponent in opponents.items() if player is not entrant.player}
        matches = _host(entrant, list(guests.values()), hosted, derive(number, "tournament"))
        at_home |= {(entrant.player, guest): match for guest, match in zip(guests, matches, strict=True)}

    game = entrants[0].trial.game
    matches_by_pair = dict(at_home)
    for player, other in permutations([entrant.player for entrant in entrants], 2):
        home = at_home[player, other]
        away = at_home[other, player]
        mean_return = home.mean_return
        if game["is_zero_sum"] and len(game["players"]) == 2:  # then the other's return gives this one's too
            mean_return = (home.mean_return - away.mean_return) / 2
        matches_by_pair[player, other] = Match(pooled([home.record, away.record.reversed]), mean_return)
    return matches_by_pair


def _host(entrant: _Entrant, opponents: list[str], games: int, seed: int) -> list[Match]:
    """Evaluates one player, with the others as its `meta.opponents`."""
    loaded = entrant.saved.load_to_play()
    named = {f"player {number}": opponent for number, opponent in enumerate(opponents)}
    meta = loaded.spec.meta.model_copy(update={"opponents": named})
    spec = replace(loaded.spec, meta=meta, named_anew=frozenset(opponents))
    result = evaluate_loaded(loaded, EnvEvaluator(spec, games * len(named)), seed)
    records = records_in(result["metrics"], named, result["episodes"])
    return [Match(records[name], result["metrics"][VERSUS + name]) for name in named]
