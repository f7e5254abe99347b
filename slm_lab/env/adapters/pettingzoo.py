"""PettingZoo's parallel environments, stepped in turn. Each agent has a row, which is idle while the agent is away."""

import reprlib
from collections.abc import Sequence
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np

from slm_lab.env.adapters.base import Actions, Adapter, Stepped
from slm_lab.env.contract import BrokenContract, one_number, read_part
from slm_lab.env.games.parallel import Game, unknown_agent
from slm_lab.env.global_state import read_state
from slm_lab.env.masks import read_mask
from slm_lab.env.recorder import StepRecorder
from slm_lab.env.stats import Episode
from slm_lab.lib.columns import NEXT_STATE, STATE
from slm_lab.lib.notices import notify
from slm_lab.lib.objective import AGENT_RETURN, SUCCESS
from slm_lab.lib.spaces import AgentGroup


class PettingZooAdapter(Adapter):
    """A `key` is an agent as its environment names it, which need not be a string.

    An idle row holds any reward that its agent gets after it has left, and is `terminated` where the episode ends.
    """

    def __init__(self, recorder: StepRecorder) -> None:
        super().__init__(recorder)
        assert self.spaces.multi_agent
        self.multi_agent = self.spaces.multi_agent
        self.make_instances()
        self.games = [Game(env, self.source.keys.max_t) for env in self.instances]
        self._size = self.spaces.agents
        self._places = {name: place for place, name in enumerate(self.multi_agent.agents)}  # within one instance
        self._groups = [group for group in self.multi_agent.groups for _ in group.agents] * self.count  # by row
        self._took_part = [False] * len(self._groups)  # in the running episode
        self._successes: list[float | None] = [None] * len(self._groups)

        self._columns = recorder.options.info.split(self.buffers.info)
        self._reads_columns = bool(self._columns.keys() - {STATE, NEXT_STATE})
        state_shape = self._columns[STATE].shape[1:] if STATE in self._columns else (0,)
        self._states = np.zeros((self.count, *state_shape))  # what a central critic sees
        self._has_kept_a_state = False

    def reset(self, seeds: Sequence[int | None]) -> None:
        for i, seed in enumerate(seeds):
            self._start(i, seed)
            rows = self._rows(i)
            self.buffers.idle[rows] = np.logical_not(self._took_part[rows])
            self._keep_raw_obs(i)

    def step(self, actions: Actions, active: Sequence[int] | None) -> Stepped:
        restarted = []
        finished = []
        buffers = self.buffers
        for i in range(self.count) if active is None else active:
            self._step(i, actions)
            for key in self.games[i].present:
                row = self._row(i, key)
                if buffers.idle[row]:  # it has just joined
                    self._write_observation(i, key, row, buffers.frame, "step")
            if not self.games[i].present:
                finished.append(self._episode(i))
                if self.recorder.options.training:
                    self._start(i, None)
            self._keep_raw_obs(i)
            rows = self._rows(i)
            restarted += (rows.start + np.flatnonzero(buffers.terminated[rows] | buffers.truncated[rows])).tolist()
        return restarted, finished

    def unfinished(self) -> list[Episode]:
        return [self._episode(i) for i in range(self.count)]

    def save_envs(self) -> Any:
        games = [game.save() for game in self.games]
        return {"games": games, "took_part": self._took_part, "successes": self._successes, "states": self._states}

    def restore_envs(self, state: Any) -> None:
        for i, (game, saved) in enumerate(zip(self.games, state["games"], strict=True)):
            game.restore(saved)
            self._keep_raw_obs(i)
        self._took_part = state["took_part"]
        self._successes = state["successes"]
        self._states[:] = state["states"]

    def _rows(self, i: int) -> slice:
        return slice(i * self._size, (i + 1) * self._size)

    def _row(self, i: int, key: Any) -> int:
        place = self._places.get(str(key))
        if place is None:
            raise unknown_agent(key)
        return i * self._size + place

    def _joint_column(self, i: int) -> int:
        """Returns the column of the statistics that measures the dict of all the agents' infos."""
        return len(self._groups) + i

    def _start(self, i: int, seed: int | None) -> None:
        self.games[i].reset(seed)
        rows = self._rows(i)
        self._took_part[rows] = [False] * self._size
        self._successes[rows] = [None] * self._size
        self.recorder.stats.clear(rows)
        self.recorder.stats.start(self._joint_column(i))
        self.buffers.frame[rows] = 0
        self.buffers.mask[rows] = True
        for key in self.games[i].present:
            self._write_observation(i, key, self._row(i, key), self.buffers.frame, "reset")
        if self._states.size:
            self._states[i] = self._state(i)

    def _step(self, i: int, actions: Actions) -> None:
        game = self.games[i]
        buffers = self.buffers
        stats = self.recorder.stats
        acting = {key: self._row(i, key) for key in game.present}
        rewards, terminated, truncated = game.step({key: self._action(actions, row) for key, row in acting.items()})

        rows = self._rows(i)
        buffers.idle[rows] = buffers.truncated[rows] = buffers.next_mask[rows] = True
        buffers.reward[rows] = buffers.terminated[rows] = buffers.next_frame[rows] = buffers.frame[rows] = 0
        self.recorder.raw_reward[rows] = [0.0] * self._size
        for key, row in acting.items():
            if key not in rewards:
                paid = reprlib.repr(list(rewards))
                raise BrokenContract(f"step() gave no reward for {key!r}, which acted. It gave rewards only for {paid}")
            self.recorder.raw_reward[row] = one_number(rewards[key], f"the reward of {key!r}")
            buffers.idle[row] = False
            buffers.terminated[row] = terminated[key]
            buffers.truncated[row] = truncated[key]
            over = terminated[key] or truncated[key]
            if key in game.observations or not terminated[key]:  # nothing is made of what follows a termination
                self._write_observation(i, key, row, buffers.next_frame, "step", final=over)
            info = game.infos.get(key) or {}
            if self._reads_columns:
                self.recorder.options.info.read(info, buffers.info[row])
            if stats.metrics:
                stats.add_info(row, info, game.length)
            if over and SUCCESS in info:
                self._successes[row] = stats.success(info)

        if not game.present:
            buffers.terminated[rows] |= buffers.idle[rows]
        self._add_rewards(i, rewards)
        if stats.metrics:
            stats.add_info(self._joint_column(i), game.infos, game.length)
        if self._states.size:
            self._columns[STATE][rows] = self._states[i]
            if game.present or any(truncated.values()):  # nothing is made of the state once all have terminated
                self._update_state(i)
            self._columns[NEXT_STATE][rows] = self._states[i]

    def _add_rewards(self, i: int, rewards: Any) -> None:
        """Pays each agent that has taken part, even if it is away now."""
        joining = {self._row(i, key) for key in self.games[i].present}
        for key, value in rewards.items():
            if str(key) not in self._places:  # its reward is 0, or the game would have refused it
                continue
            row = self._row(i, key)
            reward = one_number(value, f"the reward of {key!r}")
            if self._took_part[row]:
                self.buffers.reward[row] = reward
            if self._took_part[row] or row in joining:
                self.recorder.stats.returns[row] += reward

    def _write_observation(
        self, i: int, key: Any, row: int, frames: np.ndarray, call: str, final: bool = False
    ) -> None:
        """Writes an agent's observation into `frames`, and its mask."""
        game = self.games[i]
        if key not in game.observations:
            raise BrokenContract(f"{call}() gave no observation for {key!r}")
        group = self._groups[row]
        obs = game.observations[key]
        frames[row, : group.obs.frame_size] = _frame(group, obs, call)
        self._took_part[row] = True

        space = group.action
        info = game.infos.get(key) or {}
        if space.masked:
            mask = read_mask(space, None, obs, info, final, repr(key), game.length)
            self.buffers.mask[row, : space.mask_size] = mask
            if frames is self.buffers.next_frame:
                self.buffers.next_mask[row, : space.mask_size] = mask
        elif space.choices and info:
            self.recorder.notice_late_mask(info)

    def _keep_raw_obs(self, i: int) -> None:
        if not self.recorder.options.raw:
            return
        game = self.games[i]
        observations = {str(key): obs for key, obs in game.observations.items()}
        present = set(map(str, game.present))
        self.recorder.raw_obs[self._rows(i)] = [observations.get(name) for name in self.multi_agent.agents]
        if self.recorder.options.raw_info:
            infos = {str(key): info for key, info in game.infos.items()}
            self.recorder.raw_info[self._rows(i)] = [infos.get(name) or {} for name in self.multi_agent.agents]
        self.recorder.acts[self._rows(i)] = [name in present for name in self.multi_agent.agents]

    def _action(self, actions: Actions, row: int) -> Any:
        action = actions[row]
        if isinstance(actions, list):
            return action
        space = self._groups[row].action
        if len(self.multi_agent.groups) > 1:  # the row is padded, and still in the agent's units
            action = space.decode(action[: space.size].reshape(1, *space.shape))[0]
        return space.nest(action)

    def _update_state(self, i: int) -> None:
        """Keeps the last state if `state()` fails once an agent has left, as multiwalker's does."""
        try:
            self._states[i] = self._state(i)
        except Exception as error:
            took_part = compress(self.multi_agent.agents, self._took_part[self._rows(i)])
            if set(took_part) <= set(map(str, self.games[i].env.agents)):
                raise
            if not self._has_kept_a_state:
                notify(f"state() fails once an agent has left ({error!r}). The critic then sees the last state.")
            self._has_kept_a_state = True

    def _state(self, i: int) -> np.ndarray:
        game = self.games[i]
        if self.multi_agent.has_state:
            return np.concatenate(read_state(self.multi_agent.state, game.env.state()))
        observations = {str(key): obs for key, obs in game.observations.items()}
        frames = [
            _frame(group, observations[name], "step") if name in observations else np.zeros(group.obs.frame_size)
            for name, group in zip(self.multi_agent.agents, self._groups, strict=False)
        ]
        return np.concatenate(frames)

    def _episode(self, i: int) -> Episode:
        """Returns an episode's result, whose return is the mean over the agents.

        A metric is the mean over the agents that reported it. If none did, it is read from the dict of all the infos.
        """
        stats = self.recorder.stats
        by_name: dict[str, list[float]] = {}
        returns = {}
        for row, agent in enumerate(self.multi_agent.agents, i * self._size):
            for name, value in stats.measured(row).items():
                by_name.setdefault(name, []).append(value)
            if self._took_part[row]:
                returns[AGENT_RETURN + agent] = stats.returns[row]
        successes = [success for success in self._successes[self._rows(i)] if success is not None]
        if successes:
            by_name[SUCCESS] = successes
        means = {name: fmean(values) for name, values in by_name.items()}
        metrics = stats.defaults | stats.measured(self._joint_column(i)) | means | returns
        return Episode(i, fmean(returns.values()), self.games[i].length, metrics)


def _frame(group: AgentGroup, obs: Any, call: str) -> np.ndarray:
    parts = [read_part(leaf, obs, call).ravel() for leaf in group.obs.leaves]
    return np.concatenate(parts) if len(parts) > 1 else parts[0]
