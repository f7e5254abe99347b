"""The usual source: steps environments with a policy, and writes what happens into a rollout."""

from typing import Any

import numpy as np
import torch

from slm_lab.algorithm import Algorithm
from slm_lab.env import Inexact, InfoReader
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch, blank_batch
from slm_lab.lib.seeds import torch_stream
from slm_lab.memory.base import Request
from slm_lab.policy import Actor, Policy
from slm_lab.session.games.training import training_envs
from slm_lab.session.gpu_rollout import GpuRolloutWriter
from slm_lab.session.rollout import MOST_STEPS, RolloutWriter, WholeSteps
from slm_lab.session.source import Source
from slm_lab.session.training_envs import TrainingEnvs
from slm_lab.spec.model import Spec


class Collector(Source):
    """A rollout can be collected in any number of pieces with the same result, so logging cannot change a run.

    It acts with the algorithm, unless it is given another `policy`.
    """

    envs: TrainingEnvs
    _writer: RolloutWriter
    _calls: int  # of the environments' methods, when the writer was made

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int, policy: Policy | None = None) -> None:
        setup = algorithm.setup
        self.spaces = spec.spaces
        self.compiler = setup.compiler
        self._gpu = setup.device if "env" in spec.meta.on_gpu and setup.device.type == "cuda" else None
        info = InfoReader(algorithm.info_columns)
        self.envs = training_envs(spec, seed, policy or algorithm, info=info, device=self._gpu)
        generator = torch_stream(seed, "actions", setup.device)
        algorithm.collect_with(generator)
        state = torch.zeros(self.envs.vec.rows, algorithm.state_size)  # a rollout stores the critics' states too
        self.actor = Actor(policy or algorithm, spec.spaces, state, generator, setup.compiler, setup.device)
        self.actor.start(self.envs.vec.frames())
        self._extras = {name: info.column for name, info in algorithm.info_columns.items()}
        self._filled = 0  # rows of the rollout
        self._ended = 0  # episodes in it
        self._make_rollout(0)

    def collect(self, request: Request, most_frames: int) -> Batch[np.ndarray] | None:
        if len(self._rollout.reward) < request.steps:
            self._make_rollout(request.steps)
        if self._calls != len(self.envs.calls):  # a trace froze the values that a call may have changed
            self._writer = self._writer.renewed()
            self._calls = len(self.envs.calls)
        start = self._filled
        end = min(start + min(ceil_div(most_frames, self.envs.count), MOST_STEPS), request.steps)
        try:
            program = self._writer.whole_steps(start)
            if program:
                self._step_compiled_envs(program, end, request.episodes)
            else:
                self._step(end, request.episodes, self.frame + most_frames)
        finally:  # an environment that crashes on a NaN action was the victim, and this names the cause
            if self._writer.suspect[0] or not self._writer.compiled:
                self._check_numbers(start)
            self.frame = self.envs.frame
        rows = self._filled
        self.mid_rollout = rows < request.steps and not 0 < request.episodes <= self._ended
        if self.mid_rollout:
            return None
        self._filled = self._ended = 0
        return self._rollout if rows == len(self._rollout.reward) else self._rollout.map(lambda field: field[:rows])

    def _step(self, end: int, episodes: int, frame: int) -> None:
        """Fills the rows up to `end`, or fewer if the rollout then has so many episodes, or `frame` is reached."""
        before, after = self._writer.halves(self._filled)
        step = self.envs.vec.step
        envs = self.envs
        count_step = envs.count_step
        actions = self.actor.arrays.decoded
        dtype = self.spaces.action.env_dtype
        before.begin()
        try:
            for _ in range(self._filled, end):
                before.step()
                restarted, finished = step(actions.astype(dtype))
                after.step()
                self._filled += 1
                self._ended += count_step(restarted, finished)
                if envs.frame >= frame or 0 < episodes <= self._ended:
                    break
        finally:
            before.end()

    def _step_compiled_envs(self, program: WholeSteps, end: int, episodes: int) -> None:
        """Fills the rows up to `end` with a `TensorEnv`'s compiled steps, with no Python between them."""
        writer = self._writer
        rollout = self._rollout
        enough = episodes - self._ended - 0.5 if episodes else None
        steps = program.repeat(end - self._filled, writer.ended, enough)
        rows = slice(self._filled, self._filled + steps)
        over = rollout.terminated[rows] | rollout.truncated[rows]
        tensor_env = self.envs.vec.tensor
        end_steps, finished = tensor_env.count_steps(
            rollout.reward[rows], over, writer.measured[rows], rollout.mask[rows]
        )
        self.envs.count_steps(steps, end_steps, finished)
        self._filled += steps
        self._ended += len(finished)

    def _make_rollout(self, rows: int) -> None:
        self._rollout = blank_batch(self.spaces, self.actor.state_size, rows, self.actor.rows, self._extras)
        writer = GpuRolloutWriter if self._gpu else RolloutWriter
        self._writer = writer(self.envs.vec, self.actor, self._rollout, self.compiler)
        self._calls = len(self.envs.calls)

    def _check_numbers(self, start: int) -> None:
        """Raises an error for the first number since row `start` that is NaN or infinite."""
        rollout = self._rollout
        fields = [
            ("observation", rollout.obs),
            ("action", rollout.action),
            ("observation", rollout.next_obs),
            ("reward", rollout.reward),
            *((f"{name} in info", extra) for name, extra in rollout.extras.items()),
        ]
        faults = []
        for order, (_, field) in enumerate(fields):
            rows = field[start : self._filled + 1]  # with the row of a step that raised an error
            if field.dtype.kind == "f" and not np.isfinite(rows).all():
                step, column = np.argwhere(~np.isfinite(rows))[0][:2]
                faults.append((step, order, column))
        if faults:
            step, order, column = min(faults)
            name, field = fields[order]
            frame = self.frame + (step + 1) * self.envs.count
            raise self.envs.not_finite(name, field[start + step, column], column, frame)

    def state_dict(self) -> dict[str, Any]:
        return self.envs.state_dict() | {
            "actor": self.actor.state_dict(),
            "rollout": self._rollout.map(lambda field: field[: self._filled]).state_dict(),
            "capacity": len(self._rollout.reward),
            "ended": self._ended,
        }

    def restore(self, state: dict[str, Any]) -> Inexact | None:
        self.envs.load_state_dict(state)
        self.actor.restore(state["actor"], self.envs.vec.frames(), self.envs.vec.first())
        saved = Batch.from_state(state["rollout"])
        self.frame = self.envs.frame
        self._filled = len(saved.reward)
        self._ended = state["ended"]
        self.mid_rollout = self._filled > 0
        self._make_rollout(state["capacity"])
        for field, rows in zip(self._rollout.arrays(), saved.arrays(), strict=True):
            field[: self._filled] = rows
        if self.envs.inexact:  # new episodes begin, and the old ones end as at a time limit
            self.actor.start(self.envs.vec.frames())
            self._rollout.truncated[max(self._filled - 1, 0) : self._filled] = True
        return self.envs.inexact
