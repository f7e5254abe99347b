"""Several such environments stepped in turn. Each agent has a row of the slots, which is idle while it is away."""

import copy
import reprlib
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from slm_lab.env import masks
from slm_lab.env.contract import BrokenContract, close_env, naming, one_number, read_part
from slm_lab.env.info import InfoReader
from slm_lab.env.make import EnvSource
from slm_lab.env.metrics import SUCCESS
from slm_lab.env.rule import LoadedRule
from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.env.stepping.group import Episode, Seen, StepBuffers
from slm_lab.env.stepping.tally import Tally
from slm_lab.env.team.game import Game
from slm_lab.lib.alerts import warn
from slm_lab.lib.columns import NEXT_STATE, STATE
from slm_lab.lib.errors import RunError
from slm_lab.lib.objective import AGENT_RETURN
from slm_lab.lib.spaces import AgentGroup, Spaces


class _Agent(NamedTuple):
    name: str
    place: int  # among its environment's rows
    kind: AgentGroup
    rule: LoadedRule | None


class TeamGroup:
    def __init__(self, source: EnvSource, spaces: Spaces, slots: StepBuffers, training: bool, info: InfoReader) -> None:
        assert spaces.team
        self.name, self.team, self.buffers, self.training = source.keys.name, spaces.team, slots, training
        self.size, self.info, self.columns = spaces.agents, info, info.split(slots.info)
        self.games: list[Game] = []
        try:
            for _ in slots.reward[:: self.size]:
                self.games.append(Game(source.make(), source.keys.max_t))
        except BaseException:
            self.close()
            raise
        rule = source.rule
        kinds = [(kind, rule.load(source.folder, kind.action) if rule else None) for kind in self.team.kinds]
        named = [(name, *pair) for pair in kinds for name in pair[0].agents]
        self.agents = {name: _Agent(name, place, kind, rule) for place, (name, kind, rule) in enumerate(named)}
        self.returns: list[dict[str, float]] = [{} for _ in self.games]  # of the agents that have taken part
        self.tally = Tally(source.metrics, len(slots.reward) + len(self.games))  # each agent's info, then each whole
        self.successes: list[dict[str, float]] = [{} for _ in self.games]
        self.states = np.zeros((len(self.games), *self.columns.get(STATE, slots.info[:, :0]).shape[1:]))
        self.reads_infos = bool(self.columns.keys() - {STATE, NEXT_STATE})
        self._warned = False  # of a mask that came late

    def reset(self, seeds: Sequence[int | None]) -> None:
        with naming(self.name):
            for i, seed in enumerate(seeds):
                self._start(i, seed)
                self.buffers.idle[self._rows(i)] = [name not in self.returns[i] for name in self.agents]

    def step(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        restarted, finished, slots = [], [], self.buffers
        with naming(self.name):
            for i in range(len(self.games)) if active is None else active:
                game, rows = self.games[i], self._rows(i)
                self._step(i, actions[rows])
                if game.present:
                    self._show_newcomers(i)
                else:
                    metrics = self._metrics(i)
                    finished.append(Episode(i, self.team.mean_return(metrics), game.length, metrics))
                    if self.training:
                        self._start(i, None)
                restarted += (rows.start + np.flatnonzero(slots.terminated[rows] | slots.truncated[rows])).tolist()
        return restarted, finished

    def look(self) -> Seen:
        return Seen(unseen=frozenset(self.tally.unseen), keys=tuple(self.tally.keys_seen))

    def unfinished(self) -> list[dict[str, float]]:
        return [self._metrics(i) for i in range(len(self.games))]

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        envs = [game.env if hasattr(game.env, method) else getattr(game.env, "unwrapped", None) for game in self.games]
        if not hasattr(envs[0], method):
            raise RunError(f"{self.name} has no method {method}")
        return [getattr(env, method)(*copy.deepcopy(arguments)) for env in envs]

    def close(self) -> None:
        for game in self.games:
            close_env(game.env)

    def save(self) -> Any:
        try:
            return [game.save() for game in self.games], self.returns, self.tally.running, self.successes, self.states
        except Opaque as reason:
            return str(reason)

    def restore(self, state: Any) -> str | None:
        if isinstance(state, str):
            return state
        games, self.returns, self.tally.running, self.successes, self.states[:] = state
        try:
            for game, saved in zip(self.games, games, strict=True):
                game.restore(saved)
        except Opaque as reason:
            return str(reason)
        return None

    def _rows(self, i: int) -> slice:
        return slice(i * self.size, (i + 1) * self.size)

    def _find(self, i: int, key: Any) -> tuple[_Agent, int]:
        if (agent := self.agents.get(str(key))) is None:
            raise BrokenContract(f"{key!r} is among its agents, and not among its possible_agents")
        return agent, i * self.size + agent.place

    def _start(self, i: int, seed: int | None) -> None:
        self.games[i].reset(seed)
        self.returns[i], self.successes[i] = {}, {}
        for row in (*range(i * self.size, (i + 1) * self.size), i - len(self.games)):
            self.tally.running[row] = {}
        self.buffers.frame[self._rows(i)], self.buffers.mask[self._rows(i)] = 0, True
        for key in self.games[i].present:
            self._show(i, key, self.buffers.frame, "reset")
        if self.states.size:
            self.states[i] = self._state(i)

    def _step(self, i: int, actions: np.ndarray) -> None:
        game, slots, rows, returns = self.games[i], self.buffers, self._rows(i), self.returns[i]
        acting = {key: self._find(i, key) for key in game.present}
        step = game.step({key: self._action(game, key, *found, actions) for key, found in acting.items()})
        slots.idle[rows] = slots.truncated[rows] = slots.next_mask[rows] = True
        slots.reward[rows] = slots.terminated[rows] = slots.next_frame[rows] = slots.frame[rows] = 0
        for key, (agent, row) in acting.items():
            if key not in step.rewards:
                raise BrokenContract(
                    f"step() gave no reward for {key!r}, which acted, only for {reprlib.repr(list(step.rewards))}"
                )
            ends = step.terminated[key], step.truncated[key]
            slots.reward[row] = one_number(step.rewards[key], f"the reward of {key!r}")
            slots.idle[row], slots.terminated[row], slots.truncated[row] = False, *ends
            if key in game.observations or not ends[0]:  # nothing is made of what follows a termination
                self._show(i, key, slots.next_frame, "step", final=any(ends))
            info = game.infos.get(key) or {}
            if self.reads_infos:
                self.info.read(info, slots.info[row])
            if self.tally.metrics:
                self.tally.add(row, info)
            if any(ends) and SUCCESS in info and SUCCESS in (found := self.tally.of(row, info)):
                self.successes[i][agent.name] = found[SUCCESS]
        for key in game.present:
            returns.setdefault(str(key), 0.0)
        for key, reward in step.rewards.items():
            if str(key) in returns:  # those away may be paid too
                returns[str(key)] += one_number(reward, f"the reward of {key!r}")
            elif str(key) not in self.agents:
                warn(
                    "unknown agent",
                    f"step() gave a reward for {key!r}, which is not in possible_agents. It is not counted.",
                )
        if self.tally.metrics:
            self.tally.add(i - len(self.games), game.infos)
        if self.states.size:
            self.columns[STATE][rows] = self.states[i]
            self.columns[NEXT_STATE][rows] = self.states[i] = self._state(i)

    def _show_newcomers(self, i: int) -> None:
        for key in self.games[i].present:
            if self.buffers.idle[self._find(i, key)[1]]:
                self._show(i, key, self.buffers.frame, "step")

    def _show(self, i: int, key: Any, frames: np.ndarray, call: str, final: bool = False) -> None:
        """Write an agent's observation and mask."""
        (agent, row), game = self._find(i, key), self.games[i]
        if key not in game.observations:
            raise BrokenContract(f"{call}() gave no observation for {key!r}")
        obs, info, space = game.observations[key], game.infos.get(key) or {}, agent.kind.action
        frames[row, : agent.kind.obs.frame_size] = _frame(agent.kind, obs, call)
        self.returns[i].setdefault(agent.name, 0.0)
        if space.masked:
            try:
                mask = masks.read_mask(space, None, obs, info, final)
            except masks.UnusableMask as fault:
                raise RunError(
                    f"{masks.mask_name(space)} of {key!r} {fault}, at step {game.length} of an episode"
                ) from None
            self.buffers.mask[row, : space.mask_size] = mask
            if frames is self.buffers.next_frame:
                self.buffers.next_mask[row, : space.mask_size] = mask
        elif space.choices and info and not self._warned:
            self._warned = bool(masks.notice_late_mask(info))

    def _action(self, game: Game, key: Any, agent: _Agent, row: int, actions: np.ndarray) -> Any:
        space, action = agent.kind.action, actions[agent.place]
        if agent.rule:
            return agent.rule(
                game.observations[key], self.buffers.mask[row, : space.mask_size] if space.masked else True
            )
        if len(self.team.kinds) > 1:
            action = space.decode(action[: space.size].reshape(1, *space.shape))[0]
        return space.nest(action)

    def _state(self, i: int) -> np.ndarray:
        game = self.games[i]
        if self.team.has_state:
            return read_part(self.team.state[0], np.ravel(game.env.state()), "state")
        seen = {str(key): obs for key, obs in game.observations.items()}
        return np.concatenate(
            [
                _frame(kind, seen[name], "step") if name in seen else np.zeros(kind.obs.frame_size)
                for name, _, kind, _ in self.agents.values()
            ]
        )

    def _metrics(self, i: int) -> dict[str, float]:
        """A metric is the mean over the agents whose infos gave it, or else is found in the dict of them all."""
        given = [self.tally.given(row) for row in range(i * self.size, (i + 1) * self.size)]
        given += [{SUCCESS: success} for success in self.successes[i].values() if SUCCESS not in self.tally.metrics]
        found = {
            name: fmean(one[name] for one in given if name in one)
            for name in {name: 0 for one in given for name in one}
        }
        returns = {AGENT_RETURN + name: self.returns[i][name] for name in self.agents if name in self.returns[i]}
        return self.tally.defaults | self.tally.given(i - len(self.games)) | found | returns


def _frame(kind: AgentGroup, obs: Any, call: str) -> np.ndarray:
    parts = [read_part(leaf, obs, call).ravel() for leaf in kind.obs.leaves]
    return np.concatenate(parts) if parts[1:] else parts[0]
