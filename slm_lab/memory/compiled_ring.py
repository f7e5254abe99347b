"""Plain transitions into and out of the ring, each in one compiled call.

With small nets and a round every few frames, the NumPy calls that do this cost more than the gradient step.
"""

from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from slm_lab.kernel import Compiler, Kernel
from slm_lab.kernel.program import Program
from slm_lab.lib.batch import Batch
from slm_lab.memory.base import Needs
from slm_lab.memory.ring import Ring

_SHORT = 8  # steps in a rollout; NumPy is quick enough for more


class CompiledRing:
    """Does what `Ring.add` does, and what `Replay.batch_at` does for uniform draws, into tensors that it reuses."""

    def __init__(self, ring: Ring, needs: Needs, size: int, compiler: Compiler) -> None:
        self.ring, self.compiler, self.arrays = ring, compiler, needs.blank_batch(1, size)
        self.batch = self.arrays.map(torch.from_numpy)
        self.batch.stays_put = True
        self.draws, self.ends = np.zeros(size), np.zeros(size, np.int64)  # 1 + the number of each that ends an episode
        self.counts = np.zeros(2, np.int64)  # the transitions written, and the ends among those last added
        self._draws, self._ends, self._counts = map(torch.from_numpy, (self.draws, self.ends, self.counts))
        self._fields = {name: torch.from_numpy(field) for name, field in ring.fields.items()}
        self._gatherer = Kernel(self._gather, compiler, name="Replay.sample").prepared("step")
        self._rollout: Batch[np.ndarray] | None = None
        self._adder: Program | None = None

    @classmethod
    def if_it_suits(cls, ring: Ring, needs: Needs, size: int) -> Self | None:
        seen = needs.spaces.obs
        plain = needs.n_step == seen.stack == 1 and not (needs.state_size or needs.extras or needs.spaces.traits.idles)
        if not plain or needs.compiler is None or any(leaf.stored_as for leaf in seen.leaves):
            return None
        made = cls(ring, needs, size, needs.compiler)
        return made if made._gatherer else None

    def add(self, rollout: Batch[np.ndarray]) -> None:
        """A source that hands over the same short arrays again and again gets a kernel that reads them."""
        ring = self.ring
        if rollout is not self._rollout:
            if len(rollout.reward) <= _SHORT and rollout.reward.size <= ring.capacity:
                self._rollout = self._rollout if self._adder else rollout
            return ring.add(rollout)
        if self._adder is None:
            put = partial(self._put, rollout.map(torch.from_numpy))
            if (adder := Kernel(put, self.compiler, name="Replay.add").prepared("step")) is None:
                return ring.add(rollout)
            self._adder = adder
        self.counts[0] = ring.written
        self._adder.step()
        return ring.count_in(rollout, has_ends=self.counts.item(1) > 0)

    def sample(self, rng: np.random.Generator) -> Batch[Tensor]:
        assert self._gatherer
        rng.random(out=self.draws)
        self.counts[0], out = self.ring.written, self.arrays
        self._gatherer.step()
        for column in self.ends.nonzero()[0].tolist():
            out.next_obs[0, column], out.next_mask[0, column] = self.ring.finals[self.ends.item(column) - 1]
        return self.batch

    def _put(self, rollout: Batch[Tensor]) -> None:
        ring, fields, count = self.ring, self._fields, rollout.reward.numel()
        slots = (self._counts[0] + torch.arange(-ring.stride, count + ring.stride)) % ring.size
        before, slots, after = slots.split([ring.stride, count, ring.stride])
        ages = [fields["age"].index_select(0, before)]
        for first in rollout.first:
            ages.append((ages[-1] + 1).masked_fill(first, 0))
        fields["age"].index_copy_(0, slots, torch.cat(ages[1:]))
        fields["frame"].index_copy_(0, slots, rollout.obs.flatten(0, 1))
        for name in ring.copied:
            fields[name].index_copy_(0, slots, getattr(rollout, name).flatten(0, 1))
        fields["frame"].index_copy_(0, after, rollout.next_obs[-1])
        fields["mask"].index_copy_(0, after, rollout.next_mask[-1])
        self._counts[1] = (rollout.terminated | rollout.truncated).sum()

    def _gather(self) -> None:
        written, out, ring = self._counts[0].clamp_min(1), self.batch, self.ring
        held = written.clamp_max(ring.capacity)
        numbers = written - held + (self._draws * held).long()
        slots, following = numbers % ring.size, (numbers + ring.stride) % ring.size

        def read(name: str, places: Tensor = slots) -> Tensor:
            return self._fields[name].index_select(0, places)

        for name in ring.copied:
            getattr(out, name).copy_(read(name))
        out.obs.copy_(read("frame"))
        out.first.copy_(read("age") == 0)
        out.next_obs.copy_(read("frame", following))
        out.next_mask.copy_(read("mask", following))
        self._ends.copy_((numbers + 1) * (out.terminated | out.truncated)[0])
