"""Runs a ring's own methods as kernels. With small nets, the calls into NumPy cost more than the gradient step."""

from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from slm_lab.kernel import Compiler, Kernel
from slm_lab.kernel.program import Program
from slm_lab.lib.batch import Batch
from slm_lab.memory.base import HOST
from slm_lab.memory.ring import Ring

_MAX_STEPS = 8  # in a rollout; NumPy is quick enough for more


class RingKernels:
    """Adds short rollouts, and gathers uniform draws of single steps into tensors that every call reuses."""

    def __init__(self, ring: Ring, batch_size: int, compiler: Compiler) -> None:
        self.ring = ring
        self._compiler: Compiler | None = compiler  # None once it has tried to build the writer
        self._writer: Program | None = None
        self._rollout: Batch[np.ndarray] | None = None  # that the writer reads
        self._counts = np.zeros(2, np.int64)  # the transitions written, and the episodes that the last rollout ended
        self._shares = np.zeros(batch_size)
        self._ends = np.zeros(batch_size, np.int64)
        self._batch = ring.needs.blank_batch(1, batch_size).tensors(HOST)
        self._batch.stays_put = True
        self._next_obs = self._batch.next_obs[0].numpy()
        self._next_mask = self._batch.next_mask[0].numpy()
        gather = partial(self._gather, *map(torch.from_numpy, (self._counts, self._shares, self._ends)))
        self.gatherer = Kernel(gather, compiler, name="Replay.sample").prepared("step")

    @classmethod
    def build(cls, ring: Ring, batch_size: int) -> Self | None:
        """Returns the kernels, or None unless the run is compiled and its batches are single steps, as stored."""
        needs = ring.needs
        is_plain = needs.n_step == ring.stack == 1 and not (needs.state_size or needs.extras or ring.idles)
        if not (needs.compiler and is_plain) or ring.device != HOST or ring.packing.parts:
            return None
        kernels = cls(ring, batch_size, needs.compiler)
        return kernels if kernels.gatherer else None

    def add(self, rollout: Batch[np.ndarray]) -> None:
        """Adds a rollout, by a kernel if the source hands over the same short arrays again and again."""
        ring = self.ring
        if self._compiler and len(rollout.reward) <= _MAX_STEPS and rollout.reward.size <= ring.capacity:
            if rollout is self._rollout:
                write = partial(self._write, rollout.tensors(HOST), torch.from_numpy(self._counts))
                self._writer = Kernel(write, self._compiler, name="Replay.add").prepared("step")
                self._compiler = None
            self._rollout = rollout
        if self._writer is None or rollout is not self._rollout:
            ring.add(rollout)
            return
        self._counts[0] = ring.written
        self._writer.step()
        if self._counts.item(1):
            ring.keep_finals(rollout)
        ring.written += rollout.reward.size

    def sample(self, rng: np.random.Generator) -> Batch[Tensor]:
        assert self.gatherer
        rng.random(out=self._shares)
        self._counts[0] = self.ring.written
        self.gatherer.step()
        self.ring.restore_finals(self._next_obs, self._next_mask, self._ends)
        return self._batch

    def _write(self, rollout: Batch[Tensor], counts: Tensor) -> None:
        self.ring.write(rollout, counts[0])
        counts[1] = (rollout.terminated | rollout.truncated).sum()

    def _gather(self, counts: Tensor, shares: Tensor, ends: Tensor) -> None:
        stored = counts[0].clamp_max(self.ring.capacity)
        numbers = counts[0] - stored + (shares[None] * stored).long()  # as `Replay.draw` draws them
        successors, new_ends = self.ring.successors(numbers)
        ends.copy_(new_ends)
        constants = {"weight": torch.ones(()), "steps": torch.ones((), dtype=torch.int64)}  # a borrower may change them
        for name, values in (constants | self.ring.transitions(numbers) | successors).items():
            getattr(self._batch, name).copy_(values)
