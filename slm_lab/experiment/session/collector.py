"""Steps the environments with an actor, and writes what happens into a rollout."""

from typing import Any, NamedTuple

import numpy as np

from slm_lab.algorithm.actor import Actor
from slm_lab.env import Envs
from slm_lab.lib.batch import Batch, blank_batch
from slm_lab.lib.errors import RunError
from slm_lab.memory.base import Request


class Finished(NamedTuple):
    """An episode, with its raw return."""

    frame: int
    score: float
    length: int


class Collector:
    """A rollout can be collected in any number of pieces with the same result, so logging cannot change a run."""

    def __init__(self, envs: Envs, actor: Actor, name: str) -> None:
        self.envs, self.actor, self.name = envs, actor, name
        self.frame = 0
        self.finished: list[Finished] = []
        self._buffer = blank_batch(envs.spaces, actor.state.shape[1], 0, envs.count)
        self._rows = self._ended = 0

    def collect(self, request: Request, most_steps: int) -> Batch[np.ndarray] | None:
        """Take up to `most_steps` more steps. Returns the rollout once it is whole, in arrays that are reused."""
        if len(self._buffer.reward) < request.steps:
            self._buffer = blank_batch(self.envs.spaces, self.actor.state.shape[1], request.steps, self.envs.count)
        start, frame = self._rows, self.frame
        try:
            self._step(min(start + most_steps, request.steps), request.episodes)
        finally:  # an environment that crashes on a NaN action was the victim, and this names the cause
            self._check_numbers(start, frame)
        rows = self._rows
        if rows < request.steps and not 0 < request.episodes <= self._ended:
            return None
        self._rows = self._ended = 0
        return self._buffer if rows == len(self._buffer.reward) else self._buffer.map(lambda field: field[:rows])

    def take_episodes(self) -> list[Finished]:
        finished, self.finished = self.finished, []
        return finished

    def _step(self, end: int, episodes: int) -> None:
        envs, slots, actor, out = self.envs, self.envs.slots, self.actor, self._buffer
        masked, stateful = envs.mask.size > 0, actor.state.size > 0
        for t in range(self._rows, end):
            out.obs[t], out.first[t] = envs.obs, envs.first
            if masked:
                out.mask[t] = envs.mask
            if stateful:
                out.state[t] = actor.state
            out.action[t], out.log_prob[t] = actor(envs.obs, envs.mask), actor.log_prob
            self._rows += 1
            restarted, finished = envs.step(actor.action)
            self.frame += envs.count
            out.reward[t], out.next_obs[t] = slots.reward, envs.next_obs
            out.terminated[t], out.truncated[t] = slots.terminated, slots.truncated
            if masked:
                out.next_mask[t] = slots.next_mask
            if restarted:
                if stateful:
                    actor.state[restarted] = 0
                self.finished += [Finished(self.frame, episode.score, episode.length) for episode in finished]
                self._ended += len(restarted)
                if 0 < episodes <= self._ended:
                    return

    def _check_numbers(self, start: int, frame: int) -> None:
        out, rows = self._buffer, slice(start, self._rows)
        fields = [
            ("observation", out.obs),
            ("action", out.action),
            ("observation", out.next_obs),
            ("reward", out.reward),
        ]
        faults = [
            (*np.argwhere(~np.isfinite(field[rows]))[0][:2], order)
            for order, (_, field) in enumerate(fields)
            if field.dtype.kind == "f" and not np.isfinite(field[rows]).all()
        ]
        if faults:
            row, env, order = min(faults, key=lambda fault: (fault[0], fault[2]))
            name, field = fields[order]
            value = "NaN" if np.isnan(field[start + row, env]).any() else "infinite"
            where = f"environment {env} of {self.name}, at frame {frame + (row + 1) * self.envs.count}"
            raise RunError(f"the {name} is {value} in {where}")

    def restart(self, seeds: list[int]) -> bool:
        """Begin new episodes, ending the old ones as a time limit would. False if their last rows are gone already."""
        self.envs.reset(seeds)
        self.actor.state[:] = 0
        self._buffer.truncated[max(self._rows - 1, 0) : self._rows] = True
        return self._rows > 0

    def state_dict(self) -> dict[str, Any]:
        rollout = self._buffer.map(lambda field: field[: self._rows])._asdict()
        sizes = {"frame": self.frame, "ended": self._ended, "capacity": len(self._buffer.reward)}
        return sizes | {"rollout": rollout, "actor": self.actor.state_dict(), "envs": self.envs.save()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frame, self._ended, self._rows = state["frame"], state["ended"], len(state["rollout"]["reward"])
        self._buffer = blank_batch(self.envs.spaces, self.actor.state.shape[1], state["capacity"], self.envs.count)
        for name, field in self._buffer._asdict().items():
            field[: self._rows] = state["rollout"][name]
        self.actor.load_state_dict(state["actor"])
