"""Experience replay (Lin 1992), of n-step transitions or, for nets with state, of windows inside one episode."""

from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, Steps
from slm_lab.memory.base import HOST, Layout, Memory, MemoryKeys, Needs, Request
from slm_lab.memory.kernels import RingKernels
from slm_lab.memory.ring import Array, Ring, blank_fields, ring_size


class ReplayKeys(MemoryKeys, frozen=True):
    batch_size: Steps = Field(
        64,
        description="The number of transitions in a batch. With RecurrentNet it is the number of sequences, each of "
        "`seq_len` steps. Default: 128 or 256 for SAC, TD3 and the offline algorithms, and 16 with RecurrentNet.",
    )
    max_size: Count = Field(
        1_000_000,
        description="The capacity of the replay buffer, in frames. Default: `env.max_frame`, but at least 10,000 and "
        "at most a million.",
    )
    use_cer: bool | Literal["newest"] = Field(
        False,
        description="Use combined experience replay (Zhang and Sutton 2017). With `true`, each batch starts with the "
        "new transitions that it has not served yet, oldest first. With `newest`, each batch starts with only the "
        "newest transition.",
    )

    @classmethod
    def defaults(cls, max_frame: int) -> dict[str, Any]:
        return {"max_size": min(max(max_frame, 10_000), 1_000_000)}


class Replay(Memory):
    """Trains every `frequency` frames, and at most once for each vector step, on transitions drawn uniformly.

    Windows start every half window from an episode's start. How often a step is trained on then depends only on its
    past, so what comes after it is sampled without bias.
    """

    Keys = ReplayKeys
    skips_idle_rows = True

    def __init__(self, keys: ReplayKeys, needs: Needs, rng: np.random.Generator) -> None:
        super().__init__(keys, needs, rng)
        self.ring = Ring(keys.max_size, needs)
        self.spacing = max(needs.window // 2, 1)  # between the starts of windows
        self.served = 0  # the first transition that combined replay has not yet put in a batch
        self._step_frames = needs.step_frames
        self._discounts = (needs.gamma ** np.arange(needs.n_step)).astype(np.float32)
        self._kernels = None
        if not keys.use_cer and all(map(self._inherits, ("sample", "choose", "draw", "gather", "batch_at"))):
            self._kernels = RingKernels.build(self.ring, keys.batch_size)

    @classmethod
    def layout(cls, keys: ReplayKeys, needs: Needs) -> Layout:
        min_size = needs.num_envs * (needs.window + needs.spaces.traits.idles)
        if keys.max_size < min_size:
            cause = f"must be at least {min_size}, to hold one sequence from each environment instance"
            raise SpecError("agent.memory.max_size", cause)
        slot_bytes = sum(field.nbytes for field in blank_fields(needs, 1).values())
        nbytes = ring_size(keys.max_size, needs) * slot_bytes
        return Layout(max(needs.frequency, needs.step_frames), keys.batch_size * needs.window, nbytes)

    def request(self, frame: int) -> Request:
        frames_left = self.needs.frequency - frame % self.needs.frequency
        return Request(ceil_div(frames_left, self._step_frames))

    def add(self, rollout: Batch[np.ndarray]) -> bool:
        (self._kernels or self.ring).add(rollout)
        return True

    def cut(self) -> None:
        self.ring.cut()

    def sample(self, frame: int) -> Batch[Tensor]:
        return self.gather(self.choose()).tensors(self.needs.device)

    def borrow(self, frame: int) -> Batch[Tensor]:
        if self._kernels and "sample" not in self.__dict__:  # an instance's own method counts as an override too
            return self._kernels.sample(self.rng)
        return self.sample(frame)

    def choose(self) -> np.ndarray:
        """Returns the number of the first transition of each column of a batch."""
        starts = self.draw(self.keys.batch_size)
        if self.keys.use_cer:
            fresh = self._fresh_starts(len(starts))
            starts[: len(fresh)] = fresh
        return starts

    def draw(self, count: int) -> np.ndarray:
        """Returns the numbers of `count` random transitions, each of which may start a window."""
        ring = self.ring
        oldest = ring.oldest
        if self.spacing == 1 and not ring.idles:
            return oldest + (self.rng.random(count) * (ring.written - oldest)).astype(np.int64)
        starts = np.empty(0, np.int64)
        while len(starts) < count:
            drawn = self.rng.integers(oldest, ring.written, 2 * count * self.spacing)
            starts = np.concatenate([starts, drawn[self.are_starts(drawn)]])
        return starts[:count]

    def are_starts(self, numbers: np.ndarray) -> np.ndarray:
        ages = self.ring.read("age", numbers)
        return (ages % self.spacing == 0) & (ages >= 0)

    def gather(self, starts: np.ndarray) -> Batch[Array]:
        """Returns `batch_at`, but leaves on the ring's device what was stored there. `weight` is always NumPy's."""
        if self.ring.device == HOST or not self._inherits("batch_at"):
            return self.batch_at(starts)
        return self.batch_at(starts, partial(torch.as_tensor, device=self.ring.device))

    def batch_at(self, starts: np.ndarray, index: Any = np.asarray) -> Batch[Array]:
        """Returns the batch whose columns begin at `starts`. `index` converts numbers to the kind of array wanted."""
        if self.needs.state_size:
            return self._rows(*self._windows(starts), self.needs.n_step, index)
        return self._rows(starts[None], np.ones((1, len(starts)), bool), self.needs.n_step, index)

    def state_dict(self) -> dict[str, Any]:
        return {"ring": self.ring.state_dict(), "served": self.served}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ring.load_state_dict(state["ring"])
        self.served = state["served"]

    def _inherits(self, method: str) -> bool:
        return getattr(type(self), method) is getattr(Replay, method)

    def _windows(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the numbers of burn-in, window and look-ahead, padded by repeating an end, and which to train on."""
        needs = self.needs
        span = needs.window + needs.n_step - 1
        rows = np.arange(-needs.burn_in, span)[:, None]
        length = self.ring.run_length(starts, span)
        numbers = starts + self.ring.stride * np.clip(rows, -self.ring.read("age", starts), length - 1)
        return numbers, (rows >= 0) & (rows < np.minimum(length, needs.window))

    def _rows(self, numbers: np.ndarray, trained: np.ndarray, n_step: int, index: Any = np.asarray) -> Batch[Array]:
        """Returns rows that span up to `n_step` transitions each."""
        ring = self.ring
        fields = ring.transitions(index(numbers))
        if n_step == 1:
            steps = np.ones(numbers.shape, np.int64)
            fields |= ring.outcomes(index(numbers))
        else:
            steps = np.where(trained, ring.run_length(numbers, n_step), 1)
            rewards = ring.read("reward", numbers[..., None] + ring.stride * np.arange(n_step))
            fields["reward"] = self._discounted_sum(rewards, steps)
            fields |= ring.outcomes(index(numbers + (steps - 1) * ring.stride))
            if self.needs.state_size:  # the unroll passes through every step, and then looks ahead
                fields["next_obs"] = ring.outcomes(index(numbers))["next_obs"]
        if ring.idles:
            trained = trained & (ring.read("age", numbers) >= 0)
        batch = Batch(**fields, steps=steps, weight=trained.astype(np.float32))
        if not self.needs.extras:
            return batch
        extras = ring.extras(index(numbers))
        for name, column in self.needs.extras.items():
            if column.is_summed and n_step > 1:
                values = ring.read(f"extras.{name}", numbers[..., None] + ring.stride * np.arange(n_step))
                extras[name] = self._discounted_sum(values, steps)
        return batch.with_extras(**extras)

    def _discounted_sum(self, rewards: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Sums the first `steps` [T, B] of `rewards` [T, B, n]."""
        return (rewards * self._discounts * (np.arange(self.needs.n_step) < steps[..., None])).sum(-1)

    def _fresh_starts(self, limit: int) -> np.ndarray:
        """Returns the starts of the windows that hold the next transitions to serve, and counts those as served."""
        ring = self.ring
        first = ring.written - 1 if self.keys.use_cer == "newest" else max(self.served, ring.oldest)
        self.served = min(first + limit, ring.written)
        numbers = np.arange(first, self.served)
        ages = ring.read("age", numbers)
        starts = numbers - ages % self.spacing * ring.stride
        return starts[(ages >= 0) & (starts >= ring.oldest)]
