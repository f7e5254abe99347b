"""The collector's loop, compiled: all that lies between two steps of the environments, and a `TensorEnv`'s steps too.

The kernels work on tensors that share their memory with the collector's arrays, so either loop can follow the other.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slm_lab.algorithm.actor import Actor
from slm_lab.env import VecEnv
from slm_lab.env.batched.tensor_group import TensorGroup
from slm_lab.env.stepping.group import Episode, StepBuffers
from slm_lab.kernel import Kernel
from slm_lab.kernel.program import Program
from slm_lab.lib.batch import Batch, staying


class Fused:
    """The two halves of a step, in tensor operations."""

    def __init__(self, envs: VecEnv, actor: Actor, out: Batch[np.ndarray]) -> None:
        self.envs, self.actor, self.out, self.compiler = envs, actor, out, actor.algorithm.setup.compiler
        self._obs, self._first, self._state = map(staying, (envs.obs, envs.first, actor.state))
        self._slots: Any = StepBuffers._make(map(staying, envs.buffers))
        self._extras = {name: staying(values) for name, values in envs.info.items()}
        self._out, self._strange = out.map(staying), staying(torch.zeros(1))
        self.row = np.zeros(1, np.int64)  # the next to fill
        self._row = staying(self.row)
        self.strange = self._strange.numpy()  # NaN once any number stored has been NaN or infinite
        space = envs.spaces.action
        self._scaling = list(map(staying, space.scaling if space.has_numbers else [np.array(space.low)]))

    def _store(self, field: Tensor, values: Tensor, is_checked: bool = True) -> None:
        values = values.to(field.dtype).reshape(1, *field.shape[1:])
        field.index_copy_(0, self._row, values)
        if is_checked and field.is_floating_point() and field.numel():
            self._strange.add_((values * 0).sum(-1).sum())

    @torch.no_grad()
    def _act(self) -> Tensor:
        """Store what is seen and chosen. Returns the actions in the environment's units, as `ActionSpace.decode`."""
        out, space, mask = self._out, self.envs.spaces.action, self._slots.mask
        action, log_prob, state = self.actor.algorithm.act(self._obs, mask, self._state, self.actor.generator)
        fields = out.obs, out.mask, out.first, out.state, out.action, out.log_prob
        for field, values in zip(fields, (self._obs, mask, self._first, self._state, action, log_prob), strict=True):
            self._store(field, values)
        self._state.copy_(state)
        action = action.to(out.action.dtype).reshape(self.envs.rows, space.size)
        if space.has_numbers:
            centre, radius, low, high = self._scaling
            action = (centre + radius * action).clamp(low, high)
            action = action if "float" in space.env_dtype else action.round()
        else:
            action = action + self._scaling[0].long()
        return action.reshape(self.envs.rows, *space.env_shape)

    @torch.no_grad()
    def _follow(self) -> None:
        """Store what a step led to, and go on from it, as `VecEnv.step`."""
        out, slots, seen = self._out, self._slots, self.envs.spaces.obs
        stacked = torch.cat([self._obs[:, seen.frame_size :], slots.next_frame], 1)
        self._store(out.next_obs, stacked)
        for name in ("reward", "next_mask", "terminated", "truncated"):
            self._store(getattr(out, name), getattr(slots, name))
        for name, values in self._extras.items():
            self._store(out.extras[name], values)
        if self.envs.spaces.traits.idles:
            self._store(out.weight, ~slots.idle)
        self._first.copy_(slots.terminated | slots.truncated)
        frames = stacked.view(self.envs.rows, seen.stack, -1)
        self._obs.view_as(frames).copy_(torch.where(self._first[:, None, None], slots.frame[:, None], frames))
        self._state.masked_fill_(self._first[:, None], 0)
        self._row.add_(1)


class FusedAround(Fused):
    """For environments that Python steps."""

    def __init__(self, envs: VecEnv, actor: Actor, out: Batch[np.ndarray]) -> None:
        super().__init__(envs, actor, out)
        space = envs.spaces.action
        dtype = torch.float64 if space.has_numbers else torch.int64
        self._action = staying(torch.zeros(envs.rows, *space.env_shape, dtype=dtype))
        self.action = self._action.numpy()
        self._before = Kernel(self._choose, self.compiler, name=f"{type(actor.algorithm).__name__}.act")
        self._after = Kernel(self._follow, self.compiler, name="Storing a step").prepared("step")

    def run(self, start: int, end: int, tally: Callable[[list[int], list[Episode]], bool]) -> bool:
        """Fill these rows, until `tally`, which hears of each step, returns True. False if it cannot be compiled."""
        self.row[...] = start  # before any trace, which stores a row too
        if (before := self._before.prepared("step")) is None or (after := self._after) is None:
            return False
        envs, action, dtype = self.envs, self.action, self.envs.spaces.action.env_dtype
        step = envs.step_group if envs.switches.flipped else envs.group.step
        before.begin()
        try:
            for _ in range(start, end):
                before.step()
                restarted, finished = step(action.astype(dtype))
                after.step()
                if tally(restarted, finished):
                    break
        finally:
            before.end()
        return True

    def _choose(self) -> None:
        self._action.copy_(self._act())


class FusedThrough(Fused):
    """For a `TensorEnv`: one call for many steps, with no Python between them."""

    def __init__(self, envs: VecEnv, group: TensorGroup, actor: Actor, out: Batch[np.ndarray]) -> None:
        super().__init__(envs, actor, out)
        self.group, self.ended = group, np.zeros((), np.float32)  # episodes, in this call
        self.measured = np.zeros((len(out.reward), *group.measured.shape))
        self._ended, self._measured = staying(self.ended), staying(self.measured)
        self._kernel = Kernel(self._step, self.compiler, name=f"A rollout of {group.name}")
        self._program: Program | None = None

    def run(self, start: int, end: int, episodes: int | None) -> tuple[int, list[int], list[Episode]] | None:
        """Fill these rows, or fewer once so many episodes have ended. None if it cannot be compiled.

        Returns the rows filled, and the episodes with the row, from `start`, at which each ended.
        """
        self.row[...], self.ended[...] = start, 0  # before any trace, which stores a row too
        if (program := self._program) is None or program.is_stale():
            with self.envs.switches:
                if (program := self._kernel.prepared("repeat")) is None:
                    return None
            if calls := ", ".join(dict.fromkeys(program.obstacles)):
                self.compiler.notice(f"{self._kernel.name} goes back to Python at each step, for {calls}.")
        self._program = program
        done = program.repeat(end - start, self.ended, episodes and episodes - 0.5)
        out, filled = self.out, slice(start, start + done)
        if out.mask.size:
            self.group.check_masks(out.mask[filled])
        over = out.terminated[filled] | out.truncated[filled]
        measured = self.measured[filled] if self.measured.size else None
        return done, *self.group.ledger.add(out.reward[filled], over, measured)

    def _step(self) -> None:
        over = self.group.advance(self._act().to(self.group.action.dtype))
        self._store(self._measured, self.group.measured, is_checked=False)
        self._follow()
        self._ended.add_(over.sum())
