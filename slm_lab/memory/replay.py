"""Experience replay (Lin 1992), of n-step transitions or, for nets with state, of windows inside one episode."""

from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, Steps
from slm_lab.memory.base import Layout, Memory, MemoryKeys, Needs, Request
from slm_lab.memory.compiled_ring import CompiledRing
from slm_lab.memory.ring import Ring, blank_fields, ring_size


class ReplayKeys(MemoryKeys, frozen=True):
    batch_size: Steps = Field(64, description="Transitions in a batch; with RecurrentNet, windows of `seq_len` steps.")
    max_size: Count = Field(1_000_000, description="Frames kept. Default: `env.max_frame`, up to a million.")
    use_cer: bool | Literal["newest"] = Field(
        False,
        description="Combined replay (Zhang and Sutton 2017): a batch begins with the transitions not yet served, "
        "oldest first, or with the `newest` one alone.",
    )


class Replay(Memory):
    """A round every `frequency` frames, and at most one for each vector step.

    Windows start every half window from an episode's start. How often a step is trained on then depends only on its
    past, so what comes after it is sampled without bias.
    """

    Keys = ReplayKeys
    skips_idle_rows = True

    def __init__(self, keys: ReplayKeys, needs: Needs, rng: np.random.Generator) -> None:
        super().__init__(keys, needs, rng)
        self.ring = Ring(keys.max_size, needs)
        self.spacing = max(needs.window // 2, 1)
        self.served, self._step_frames = 0, needs.step_frames
        self._discounts = (needs.gamma ** np.arange(needs.n_step)).astype(np.float32)

    @classmethod
    def defaults(cls, max_frame: int) -> dict[str, Any]:
        return {"max_size": min(max(max_frame, 10_000), 1_000_000)}

    @classmethod
    def layout(cls, keys: ReplayKeys, needs: Needs) -> Layout:
        if keys.max_size < (least := needs.num_envs * (needs.window + needs.spaces.traits.idles)):
            raise SpecError(
                "agent.memory.max_size", f"must be at least {least}, to hold a window from each environment"
            )
        slot_bytes = sum(field.nbytes for field in blank_fields(needs, 1).values())
        nbytes = ring_size(keys.max_size, needs) * slot_bytes
        return Layout(max(needs.frequency, needs.step_frames), keys.batch_size * needs.window, nbytes)

    def request(self, frame: int) -> Request:
        to_go = self.needs.frequency - frame % self.needs.frequency
        return Request(ceil_div(to_go, self._step_frames))

    def add(self, rollout: Batch[np.ndarray]) -> bool:
        (self._compiled or self.ring).add(rollout)
        return True

    def cut(self) -> None:
        self.ring.cut()

    def sample(self, frame: int) -> Batch[Tensor]:
        if self._compiled:
            return self._compiled.sample(self.rng)
        return self.batch_at(self.choose()).tensors(self.needs.device)

    @cached_property
    def _compiled(self) -> CompiledRing | None:
        is_uniform = type(self) is Replay and not self.keys.use_cer
        return CompiledRing.if_it_suits(self.ring, self.needs, self.keys.batch_size) if is_uniform else None

    def choose(self) -> np.ndarray:
        """The number of the first transition of each column of a batch."""
        numbers = self.draw(self.keys.batch_size)
        if self.keys.use_cer:
            ring = self.ring
            start = ring.written - 1 if self.keys.use_cer == "newest" else max(self.served, ring.oldest)
            self.served = min(start + len(numbers), ring.written)
            fresh = np.arange(start, self.served)
            fresh = fresh[ring.read("age", fresh) >= 0]
            fresh -= ring.read("age", fresh) % self.spacing * ring.stride
            fresh = fresh[fresh >= ring.oldest]
            numbers[: len(fresh)] = fresh
        return numbers

    def draw(self, count: int) -> np.ndarray:
        ring = self.ring
        if self.spacing == 1 and not ring.idles:
            return ring.oldest + (self.rng.random(count) * (ring.written - ring.oldest)).astype(np.int64)
        starts = np.empty(0, np.int64)
        while len(starts) < count:
            drawn = self.rng.integers(ring.oldest, ring.written, 2 * count * self.spacing)
            starts = np.concatenate([starts, drawn[self.are_starts(drawn)]])
        return starts[:count]

    def are_starts(self, numbers: np.ndarray) -> np.ndarray:
        ages = self.ring.read("age", numbers)
        return (ages % self.spacing == 0) & (ages >= 0)

    def batch_at(self, starts: np.ndarray) -> Batch[np.ndarray]:
        numbers, real = (
            self._windows(starts) if self.needs.state_size else (starts[None], np.ones((1, len(starts)), bool))
        )
        return self._rows_at(numbers, real, looks_ahead=self.needs.n_step > 1)

    def _rows_at(self, numbers: np.ndarray, real: np.ndarray, looks_ahead: bool) -> Batch[np.ndarray]:
        ring, sequences = self.ring, self.needs.state_size > 0
        mask, age, action, log_prob, reward = ring.read_each(("mask", "age", "action", "log_prob", "reward"), numbers)
        reward, steps = self._n_step(numbers, real) if looks_ahead else (reward, np.ones(numbers.shape, np.int64))
        last = numbers + (steps - 1) * ring.stride if looks_ahead else numbers
        next_obs, next_mask, terminated, truncated = ring.outcome(last)
        if sequences and looks_ahead:  # the unroll passes through every step, and then looks ahead
            next_obs = ring.outcome(numbers)[0]
        batch = Batch(
            obs=ring.obs(numbers),
            mask=mask,
            first=age == 0,
            state=ring.read("state", numbers[:1]),
            action=action,
            log_prob=log_prob,
            reward=reward,
            next_obs=next_obs,
            next_mask=next_mask,
            terminated=terminated,
            truncated=truncated,
            steps=steps,
            weight=(real & (age >= 0) if ring.idles else real).astype(np.float32),
        )
        return batch.with_extras(**ring.extras(numbers)) if self.needs.extras else batch

    def _windows(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Burn-in, the window and its look-ahead, padded by repeating an end; and which rows are trained on."""
        ring, needs = self.ring, self.needs
        rows = np.arange(-needs.burn_in, needs.window + needs.n_step - 1)[:, None]
        length = ring.run_length(starts, needs.window + needs.n_step - 1)
        numbers = starts + ring.stride * np.clip(rows, -ring.read("age", starts), length - 1)
        return numbers, (rows >= 0) & (rows < np.minimum(length, needs.window))

    def _n_step(self, numbers: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ring, n = self.ring, self.needs.n_step
        steps, ahead = np.where(real, ring.run_length(numbers, n), 1), np.arange(n)
        rewards = ring.read("reward", numbers[..., None] + ring.stride * ahead)
        return (rewards * self._discounts * (ahead < steps[..., None])).sum(-1), steps

    def state_dict(self) -> dict[str, Any]:
        return {"ring": self.ring.state_dict(), "served": self.served}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ring.load_state_dict(state["ring"])
        self.served = state["served"]
