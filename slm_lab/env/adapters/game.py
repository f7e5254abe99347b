"""A game, as one player's environment. A step is the learner's move, and all the others' until its next turn.

So the learner's transition closes at its own next turn or at its end, with everything that it has gained meanwhile.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from slm_lab.env.adapters.base import Actions, Adapter, Stepped
from slm_lab.env.contract import BrokenContract, one_number
from slm_lab.env.games.lineup import RandomLineup, Turn, turn_of
from slm_lab.env.games.parallel import ByAgent, Game, unknown_agent
from slm_lab.env.games.turns import TurnGame
from slm_lab.env.metrics import read_metric
from slm_lab.env.recorder import StepRecorder
from slm_lab.env.snapshot.attributes import Restorer, Saver
from slm_lab.env.stats import Episode
from slm_lab.lib.games import result_against

_MOST_WAITED = 100_000  # moves of the others in a row
_MOST_MISSED = 1000  # games in a row in which the learner has no move


@dataclass
class _Match:
    """One episode of one game."""

    seed: int
    seat: int  # the learner's
    opponent: str | None
    returns: list[float]  # by seat
    has_moved: list[bool]
    chosen: dict[Any, Any] = field(default_factory=dict)  # the actions for the game's next step, by agent
    reward: float = 0.0  # the learner's, since its last move
    terminated: bool = False
    truncated: bool = False

    @property
    def has_ended(self) -> bool:
        """Whether the learner's part is over."""
        return self.terminated or self.truncated


class GameAdapter(Adapter):
    """Steps games from one player's seat. The other players' moves are requested in one batch for all games."""

    def __init__(self, recorder: StepRecorder) -> None:
        super().__init__(recorder)
        assert self.spaces.game
        self.rules = self.spaces.game
        self.lineup = recorder.options.lineup or RandomLineup(self.spaces)
        self.make_instances()
        max_t = self.source.keys.max_t
        self.games = [TurnGame(env) if self.rules.takes_turns else Game(env, max_t) for env in self.instances]
        self.matches: dict[int, _Match] = {}
        self._seats = {name: seat for seat, name in enumerate(self.rules.players)}
        self._seen: dict[int, tuple[Any, Any]] = {}  # the learner's latest observation and info
        self._missed: list[Episode] = []  # that ended before the learner's first move, and are not yet reported

    def reset(self, seeds: Sequence[int | None]) -> None:
        self._missed = []
        self._start(dict(enumerate(seeds)))

    def step(self, actions: Actions, active: Sequence[int] | None) -> Stepped:
        playing = [i for i in (range(self.count) if active is None else active) if self.games[i].present]
        move_metrics = {}  # the metrics that the learner's own moves put in its info
        for i in playing:
            match = self.matches[i]
            [key] = [key for key in self.games[i].present if key not in match.chosen]
            match.chosen[key] = actions[i] if isinstance(actions, list) else self.spaces.action.nest(actions[i])
            match.reward = 0.0
            before = self._metrics_of(i, key)
            self._advance(i)
            move_metrics[i] = {
                name: value for name, value in self._metrics_of(i, key).items() if value != before.get(name)
            }
        self._play_others(playing)
        for i in playing:
            self._refuse_lost_metrics(i, move_metrics[i])

        ended = [i for i in playing if self._record(i)]
        finished = [self._episode(i) for i in ended]
        if not self.recorder.options.training:
            ended = []
        self._start(dict.fromkeys(ended))
        finished += self._missed
        self._missed = []
        return ended, finished

    def unfinished(self) -> list[Episode]:
        return [self._episode(i) for i in range(self.count)]

    def save_envs(self) -> Any:
        matches = [vars(self.matches[i]) for i in range(self.count)]
        others = matches, list(map(tuple, self._missed))
        return {"games": [game.save() for game in self.games], "matches": Saver([]).save(others)}

    def restore_envs(self, state: Any) -> None:
        matches, missed = Restorer(None).restore(state["matches"], None)
        self._missed = [Episode(*episode) for episode in missed]
        for i, (game, saved) in enumerate(zip(self.games, state["games"], strict=True)):
            game.restore(saved)
            self.matches[i] = _Match(**matches[i])
            self._note_what_is_seen(i)
            self.recorder.raw_obs[i] = self._seen[i][0]

    def _start(self, seeds: dict[int, int | None]) -> None:
        """Starts these games, and plays each up to the learner's first move. Training goes on until there is one."""
        for _ in range(_MOST_MISSED):
            for i, seed in seeds.items():
                self._begin_match(i, seed)
            self._play_others(list(seeds))
            missed = [i for i in seeds if not self.games[i].present]
            for i in seeds.keys() - missed:
                self.recorder.start(i, None, *self._seen[i])
            for i in missed:
                self.recorder.stats.start(i)
                self._missed.append(self._episode(i))
            if not (missed and self.recorder.options.training):
                return
            seeds = dict.fromkeys(missed)
        raise BrokenContract(f"{_MOST_MISSED:,} games in a row ended before the agent had a move")

    def _begin_match(self, i: int, seed: int | None) -> None:
        game = self.games[i]
        game.reset(seed)
        seats = len(self._seats)
        seat, opponent = self.lineup.begin(i, game.episode_seed)
        self.matches[i] = _Match(game.episode_seed, seat, opponent, [0.0] * seats, [False] * seats)
        self.recorder.acts[i] = False
        self.buffers.mask[i] = True
        self._add_rewards(i, game.opening_rewards)
        self._note_what_is_seen(i)

    def _play_others(self, games: list[int]) -> None:
        """Plays these games until each is over, or waits for the learner alone."""
        for _ in range(_MOST_WAITED):
            asked = [(i, key) for i in games for key in self.games[i].present if not self._is_learner(i, key)]
            if not asked:
                return
            actions = self.lineup.choose([self._turn(i, key) for i, key in asked])
            for (i, key), action in zip(asked, actions, strict=True):
                self.matches[i].chosen[key] = action
            games = [i for i in games if 0 < len(self.games[i].present) == len(self.matches[i].chosen)]
            for i in games:
                self._advance(i)
            self.other_steps += len(games)
        raise BrokenContract(
            f"the other players made {_MOST_WAITED:,} moves in a row, but the game did not end and the agent did not "
            "get a turn"
        )

    def _is_learner(self, i: int, key: Any) -> bool:
        match = self.matches[i]
        return self._seat(key) == match.seat and not match.has_ended

    def _seat(self, key: Any) -> int:
        seat = self._seats.get(str(key))
        if seat is None:
            raise unknown_agent(key)
        return seat

    def _turn(self, i: int, key: Any) -> Turn:
        match = self.matches[i]
        seat = self._seat(key)
        first = not match.has_moved[seat]
        match.has_moved[seat] = True
        return turn_of(self.games[i], key, self.spaces.action, i, seat, match.seed, first)

    def _advance(self, i: int) -> None:
        """Takes one step of a game in which all who are to act have chosen."""
        game = self.games[i]
        match = self.matches[i]
        rewards, terminated, truncated = game.step({key: match.chosen[key] for key in game.present})
        for key in match.chosen:
            if key not in rewards and not self.rules.takes_turns:
                raise BrokenContract(f"step() gave no reward for {key!r}, which acted")
        match.chosen = {}
        self._add_rewards(i, rewards)
        self._note_what_is_seen(i)
        for key in terminated:
            if self._is_learner(i, key):
                match.terminated = terminated[key]
                match.truncated = truncated[key]

    def _add_rewards(self, i: int, rewards: ByAgent) -> None:
        match = self.matches[i]
        for key, value in rewards.items():
            if str(key) in self._seats:  # any other key has 0, or the game would have refused it
                reward = one_number(value, f"the reward of {key!r}")
                match.returns[self._seat(key)] += reward
                if self._seat(key) == match.seat:
                    match.reward += reward

    def _note_what_is_seen(self, i: int) -> None:
        game = self.games[i]
        for key, obs in game.observations.items():
            if obs is not None and str(key) in self._seats and self._is_learner(i, key):
                self._seen[i] = obs, game.infos.get(key) or {}

    def _metrics_of(self, i: int, key: Any) -> dict[str, float]:
        """Returns the metrics that are now in a player's info, where others may move before that is read."""
        if not (self.source.metrics and self.rules.takes_turns):
            return {}
        info = self.instances[i].infos.get(key)
        values = {name: read_metric(info, keys.path or name) for name, keys in self.source.metrics.items()}
        return {name: value for name, value in values.items() if not math.isnan(value)}

    def _refuse_lost_metrics(self, i: int, move_metrics: dict[str, float]) -> None:
        for name, value in move_metrics.items():
            keys = self.source.metrics[name]
            kept = read_metric(self._seen[i][1], keys.path or name)
            if value and (math.isnan(kept) or (keys.reduce == "sum" and not kept)):
                raise BrokenContract(
                    f"a player's move set the metric {name}, but the next move removed it from that player's info. "
                    "The lab reads a player's info at that player's next turn, as it does the reward, so keep the "
                    "value until then."
                )

    def _record(self, i: int) -> bool:
        """Writes the learner's transition. Returns whether it is the episode's last."""
        match = self.matches[i]
        is_cut = self.recorder.stats.lengths[i] + 1 == self.source.keys.max_t
        truncated = match.truncated or (is_cut and not match.terminated)
        obs, info = self._seen[i]
        self.recorder.add(i, None, obs, match.reward, match.terminated, truncated, info)
        return match.terminated or truncated

    def _episode(self, i: int) -> Episode:
        """Returns a game's result. The return includes rewards from before the agent's first move."""
        match = self.matches[i]
        returns = list(match.returns)
        for key, reward in self.games[i].unpaid().items():
            returns[self._seat(key)] += float(reward)
        has_moved = self.recorder.stats.lengths[i] > 0
        episode = self.recorder.stats.episode(i, self._seen[i][1] if has_moved else None)
        own_return = returns[match.seat]
        result = {}
        if match.opponent is not None:
            rivals = [returns[seat] for seat in self.rules.rivals_of(match.seat)]
            result = result_against(match.opponent, own_return, rivals)
        return episode._replace(score=own_return, metrics=episode.metrics | result)
