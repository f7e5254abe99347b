"""Plays a game at random, to find its teams, whether it is zero-sum, and whether it terminates."""

import copy
import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from gymnasium.utils.env_checker import data_equivalence

from slm_lab.env.check.budget import count_steps
from slm_lab.env.contract import BrokenContract, one_number
from slm_lab.env.games.lineup import random_move, turn_of
from slm_lab.env.games.parallel import Game
from slm_lab.env.games.turns import TurnGame
from slm_lab.env.masks import NAMES
from slm_lab.env.multi_agent import takes_turns
from slm_lab.lib.spaces import GameSpaces, Spaces

_FEWEST_GAMES = 5
_MOST_GAMES = 100
_LONG_ENOUGH = 500  # steps of a game that has not ended, to judge it by
_CYCLES = 10
_EVIDENCE = 20  # games with rewards, before some players of a larger game are taken for a team


class RandomGames(NamedTuple):
    """How many steps of random play to use for describing a game."""

    steps: int
    # For a parallel environment that is no game unless it is zero-sum. It is left once a step shows that it is not.
    steps_if_parallel: int | None = None

    def is_tentative(self, env: Any) -> bool:
        """Returns whether the environment counts as a game only if random play shows that it is zero-sum."""
        return self.steps_if_parallel is not None and not takes_turns(env)


class _GameResult(NamedTuple):
    returns: tuple[float, ...]  # by seat
    is_whole: bool
    has_terminated: bool


def describe_game(env: Any, spaces: Spaces, games: RandomGames, max_t: int | None) -> GameSpaces:
    """Plays an environment of several agents at random. Its `spaces` are those of all its agents."""
    players = tuple(map(str, env.possible_agents))
    results: list[_GameResult] = []
    for result in islice(_random_games(env, spaces, games, max_t), _MOST_GAMES):
        results.append(result)
        if len(results) >= _FEWEST_GAMES and len(set(_teams(results, len(players)))) == len(players):
            break
    whole = [result for result in results if result.is_whole]
    judged = whole
    if not whole and (games.steps_if_parallel or games.steps) >= _LONG_ENOUGH:
        judged = results
    is_paid = any(any(result.returns) for result in judged)
    was_left = games.is_tentative(env) and results and not sums_to_zero(results[-1].returns)
    return GameSpaces(
        players=players,
        teams=_settled_teams(results, len(players)),
        takes_turns=takes_turns(env),
        is_zero_sum=is_paid and not was_left and all(sums_to_zero(result.returns) for result in judged),
        is_undecided=len({value for result in whole or results for value in result.returns}) < 2,
        terminates=bool(whole) and all(result.has_terminated for result in whole),
    )


def sums_to_zero(rewards: tuple[float, ...] | list[float]) -> bool:
    return abs(math.fsum(rewards)) <= 1e-6 * math.fsum(map(abs, rewards))


def _teams(results: list[_GameResult], seats: int) -> tuple[int, ...]:
    """Numbers the seats so that those with the same return in every game have the same number."""
    numbers: dict[tuple[float, ...], int] = {}
    records = [tuple(result.returns[seat] for result in results) for seat in range(seats)]
    return tuple(numbers.setdefault(record, len(numbers)) for record in records)


def _settled_teams(results: list[_GameResult], seats: int) -> tuple[int, ...]:
    """Returns the teams, or each seat by itself where too few games had rewards to tell. Draws may pay all alike."""
    teams = _teams(results, seats)
    whole = [result for result in results if result.is_whole]
    if len(whole) > 1 and len({result.returns for result in whole}) == 1:
        return tuple(range(seats))
    paid = sum(any(result.returns) for result in results)
    needed = 1 if len(set(teams)) == 1 else _EVIDENCE
    return teams if paid >= needed else tuple(range(seats))


def _random_games(env: Any, spaces: Spaces, games: RandomGames, max_t: int | None) -> Iterator[_GameResult]:
    seats = {key: seat for seat, key in enumerate(env.possible_agents)}
    game = TurnGame(env) if takes_turns(env) else Game(env, max_t)
    may_leave = games.is_tentative(env)
    steps = (games.steps_if_parallel or 0) if may_leave else games.steps

    def pay(rewards: Any) -> None:
        for key in rewards.keys() & seats.keys():
            returns[seats[key]] += one_number(rewards[key], f"the reward of {key!r}")

    steps_left = steps
    while steps_left > 0:
        game.reset(0 if steps_left == steps else None)
        returns = [0.0] * len(seats)
        pay(game.opening_rewards)
        if not game.present:  # a game with no move must count, or this loop would never end
            steps_left -= 1
        truncated: Any = {}
        while game.present and steps_left > 0:
            rewards, _, truncated = game.step(_random_moves(game, spaces))
            pay(rewards)
            count_steps(1)
            steps_left -= 1
            if may_leave and not sums_to_zero(returns):
                steps_left = 0
        pay(game.unpaid())
        yield _GameResult(tuple(returns), not game.present, not any(truncated.values()))


def refuse_moves_that_show_early(env: Any, spaces: Spaces) -> None:
    """Refuses a turn-based environment that says that it is parallelizable, if a move shows within its own cycle."""
    game = TurnGame(env)
    game.reset(0)
    for _ in range(_CYCLES):
        waiting = {agent: copy.deepcopy(env.observe(agent)) for agent in env.agents}
        while waiting and game.present and game.present[0] in waiting:
            [mover] = game.present
            before, now = (_without_mask(obs) for obs in (waiting.pop(mover), game.observations[mover]))
            if not data_equivalence(before, now, exact=True):
                raise BrokenContract(
                    f'the metadata has "is_parallelizable": True, but the observation of {mover!r} changes with the '
                    "moves before its own. If the agents take turns, remove that entry. If they all choose at once, "
                    "convert the environment with PettingZoo's aec_to_parallel."
                )
            game.step(_random_moves(game, spaces))
            count_steps(1)


def _without_mask(obs: Any) -> Any:
    """Leaves out the action mask, which may be empty until a player's turn comes."""
    return {key: part for key, part in obs.items() if key not in NAMES} if isinstance(obs, dict) else obs


def _random_moves(game: Game, spaces: Spaces) -> dict[Any, Any]:
    assert spaces.multi_agent
    moves = {}
    for number, key in enumerate(game.present):
        [space] = [group.action for group in spaces.multi_agent.groups if str(key) in group.agents]
        moves[key] = random_move(space, turn_of(game, key, space, 0, number, game.episode_seed, first=False))
    return moves
