"""The usual source: steps environments with an actor, and writes what happens into a rollout."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.actor import Actor
from slm_lab.algorithm.multi_agent import centre_on
from slm_lab.env import VecEnv
from slm_lab.env.batched.tensor_group import TensorGroup
from slm_lab.env.info import InfoReader
from slm_lab.env.stepping.group import Episode
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch, blank_batch
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import GlobalStreams, derive, torch_stream
from slm_lab.memory.base import Request
from slm_lab.runs.plain import from_bytes, to_bytes
from slm_lab.session.fused import FusedAround, FusedThrough
from slm_lab.session.source import Finished, Source
from slm_lab.spec.model import Spec

_MOST_STEPS = 256  # at a time, so that a long rollout still shows progress and hears Ctrl-C


class Collector(Source):
    """A rollout can be collected in any number of pieces with the same result, so logging cannot change a run."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int, acting: Algorithm | None = None) -> None:
        super().__init__()
        self.name, self.seed, count = spec.env.name, seed, spec.env.num_envs
        source = replace(spec.source, cores=spec.meta.search_resources.cpu / max(spec.helpers, 1))
        self._make_envs = partial(VecEnv, source, spec.spaces, count, True, InfoReader(algorithm.info_columns))
        self._calls: list[tuple[str, tuple[Any, ...]]] = []
        self._compiled = algorithm.setup.compiler.enabled
        self._fused: FusedAround | FusedThrough | None = None
        self._open()
        centre_on(algorithm, self.envs.buffers.frame, ~self.envs.buffers.idle)
        generator = torch_stream(seed, "actions", algorithm.setup.device)
        self.actor = Actor(algorithm if acting is None else acting, self.envs.rows, generator)
        self._extras = {name: info.column for name, info in algorithm.info_columns.items()}
        self._buffer = self._blank(0)
        self._rows = self._ended = self._most_ended = 0

    def collect(self, request: Request, most_frames: int) -> Batch[np.ndarray] | None:
        """Never takes a whole vector step past `most_frames`."""
        if len(self._buffer.reward) < request.steps:
            self._buffer, self._fused = self._blank(request.steps), None
        if self._fused is None and self._compiled:
            self._fused = self._fuse()
        start, frame, fused = self._rows, self.frame, self._fused
        end = min(start + min(ceil_div(most_frames, self.envs.count), _MOST_STEPS), request.steps)
        self._most_ended = request.episodes
        try:
            if isinstance(fused, FusedThrough) and not self._step_through(fused, end):
                self._fused = fused = FusedAround(self.envs, self.actor, self._buffer)
            if isinstance(fused, FusedAround) and not fused.run(start, end, self._tally):
                self._compiled, self._fused, fused = False, None, None
            if fused is None:
                self._step(end)
        finally:  # an environment that crashes on a NaN action was the victim, and this names the cause
            if fused is None or fused.strange[0]:
                self._check_numbers(start, frame)
        rows = self._rows
        if rows < request.steps and not 0 < request.episodes <= self._ended:
            return None
        self._rows = self._ended = 0
        return self._buffer if rows == len(self._buffer.reward) else self._buffer.map(lambda field: field[:rows])

    @property
    def mid_rollout(self) -> bool:
        return self._rows > 0

    def close(self) -> None:
        self.envs.close()

    def call_envs(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        """Calls are kept, and made again on the new environments of a resume, whose snapshots may not hold them."""
        try:
            self._calls.append(from_bytes(to_bytes((method, arguments))))
        except TypeError as error:
            raise RunError(f"call_envs takes numbers, text, arrays, lists and dicts, since {error}") from None
        self._fused = None  # its trace froze the values that the call may change
        return self.envs.call(method, arguments)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Its environments are closed meanwhile, and afterwards go on as they would after a resume."""
        state = self.envs.save()
        self.close()
        try:
            yield
        finally:
            self._open()
            self._go_on_from(state)

    def _open(self) -> None:
        self.envs, self._fused = self._make_envs(), None
        self.envs.reset([derive(self.seed, "env", i) for i in range(self.envs.count)])

    def _blank(self, rows: int) -> Batch[np.ndarray]:
        return blank_batch(self.envs.spaces, self.actor.state.shape[1], rows, self.envs.rows, self._extras)

    def _fuse(self) -> FusedAround | FusedThrough:
        if isinstance(group := self.envs.group, TensorGroup):
            return FusedThrough(self.envs, group, self.actor, self._buffer)
        return FusedAround(self.envs, self.actor, self._buffer)

    def _step_through(self, fused: FusedThrough, end: int) -> bool:
        """Whether it could."""
        if (result := fused.run(self._rows, end, self._most_ended - self._ended if self._most_ended else None)) is None:
            return False
        (done, rows, finished), frame, count = result, self.frame, self.envs.count
        for row, (_, score, length, metrics) in zip(rows, finished, strict=True):
            self.finished.append(Finished(frame + (row + 1) * count, score, length, metrics))
        self._rows, self._ended, self.frame = self._rows + done, self._ended + len(rows), frame + done * count
        return True

    def _step(self, end: int) -> None:
        envs, slots, actor, out = self.envs, self.envs.buffers, self.actor, self._buffer
        masked, stateful, idles = envs.mask.size > 0, actor.state.size > 0, envs.spaces.traits.idles
        for t in range(self._rows, end):
            out.obs[t], out.first[t] = envs.obs, envs.first
            if masked:
                out.mask[t] = envs.mask
            if stateful:
                out.state[t] = actor.state
            out.action[t], out.log_prob[t] = actor(envs.obs, envs.mask), actor.log_prob
            restarted, finished = envs.step(actor.action)
            out.reward[t], out.next_obs[t] = slots.reward, envs.next_obs
            out.terminated[t], out.truncated[t] = slots.terminated, slots.truncated
            if masked:
                out.next_mask[t] = slots.next_mask
            if idles:
                out.weight[t] = ~slots.idle
            for name, values in envs.info.items():
                out.extras[name][t] = values
            if restarted and stateful:
                actor.state[restarted] = 0
            if self._tally(restarted, finished):
                return

    def _tally(self, restarted: list[int], finished: list[Episode]) -> bool:
        """Count one step. Returns whether the rollout has all the episodes that it needs."""
        self._rows += 1
        self.frame += self.envs.count
        if not restarted:
            return False
        idle = int(np.count_nonzero(self.envs.buffers.idle))
        if not self.envs.spaces.team:  # whose frame is a joint step, whoever takes part
            self.frame, self.idle_rows = self.frame - idle, self.idle_rows + idle
        self.finished += [Finished(self.frame, *episode[1:]) for episode in finished]
        self._ended += len(restarted) - idle
        return 0 < self._most_ended <= self._ended

    def _check_numbers(self, start: int, frame: int) -> None:
        out, rows = self._buffer, slice(start, self._rows + 1)  # with the row of a step that raised an error
        fields = [
            ("observation", out.obs),
            ("action", out.action),
            ("observation", out.next_obs),
            ("reward", out.reward),
            *((f"{name} in info", extra) for name, extra in out.extras.items()),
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
            env, place = divmod(env, self.envs.spaces.agents)
            name += f" of {team.agents[place]}" if (team := self.envs.spaces.team) else ""
            where = f"environment {env} of {self.name}, at frame {frame + (row + 1) * self.envs.count}"
            raise RunError(f"the {name} is {value} in {where}")

    def state_dict(self) -> dict[str, Any]:
        rollout = self._buffer.map(lambda field: field[: self._rows]).state_dict()
        sizes = {"frame": self.frame, "ended": self._ended, "capacity": len(self._buffer.reward)}
        sizes["idle_rows"] = self.idle_rows
        return sizes | {
            "rollout": rollout,
            "actor": self.actor.state_dict(),
            "envs": self.envs.save(),
            "calls": to_bytes(self._calls),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frame, self._ended, self._rows = state["frame"], state["ended"], len(state["rollout"]["reward"])
        self._buffer, self._fused, self.idle_rows = self._blank(state["capacity"]), None, state.get("idle_rows", 0)
        for array, saved in zip(self._buffer.arrays(), Batch.from_state(state["rollout"]).arrays(), strict=True):
            array[: self._rows] = saved
        self.actor.load_state_dict(state["actor"])
        self._calls = from_bytes(state["calls"]) if "calls" in state else []
        self._go_on_from(state["envs"])

    def _go_on_from(self, state: dict[str, Any]) -> None:
        with GlobalStreams(self.seed).active():
            for call in self._calls:
                self.envs.call(*call)
        self.inexact = self.envs.restore(state)
        if self.inexact:  # new episodes begin, and the old ones end as at a time limit
            self.envs.reset([derive(self.seed, "env", i, self.frame) for i in range(self.envs.count)])
            self.actor.state[:] = 0
            self._buffer.truncated[max(self._rows - 1, 0) : self._rows] = True
