"""Several passes of minibatches over one rollout."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from slm_lab.algorithm.actor_critic import ActorCritic, CriticKeys
from slm_lab.algorithm.advantages import Estimates
from slm_lab.algorithm.base import Given, Round, Setup
from slm_lab.lib.batch import Batch, to_windows
from slm_lab.lib.keys import Count

_CHUNK_NUMBERS = 1 << 22  # of observations, read at once


class EpochKeys(CriticKeys, frozen=True):
    time_horizon: Count = Field(
        512, description="Vector steps in a rollout. Default: 512 frames, or 32 steps if more; twice that for TRPO."
    )
    training_epoch: Count = Field(10, description="Passes over each rollout.")
    minibatch_size: Count = Field(
        64, description="Frames in a gradient step, at most: a rollout is split evenly. 128 for images or recurrence."
    )


class RolloutStore:
    """A rollout and its estimates, kept in place so that a compiled step can gather its own minibatch."""

    def __init__(self) -> None:
        self.fields: list[Tensor] = []

    def keep(self, batch: Batch[Tensor], estimates: Estimates) -> None:
        fields = [field.flatten(0, 1) for field in (*batch._replace(next_obs=batch.next_obs[..., :0]), *estimates)]
        self.fields = self.fields or [torch.empty_like(field) for field in fields]
        for kept, field in zip(self.fields, fields, strict=True):
            kept.copy_(field)

    def take(self, rows: Tensor, real: Tensor) -> tuple[Batch[Tensor], Estimates]:
        """The frames numbered `rows` [T, B], with weight 0 where they are not `real`."""
        fields = [field.index_select(0, rows.flatten()).unflatten(0, rows.shape) for field in self.fields]
        batch = Batch(*fields[: len(Batch._fields)])
        return batch._replace(weight=batch.weight * real), Estimates(*fields[len(batch) :])


class EpochActorCritic(ActorCritic):
    memories = ("OnPolicyBatchReplay",)
    usual_lam = 0.95

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.store = RolloutStore()

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        defaults = super().defaults(given)
        defaults["algorithm"]["time_horizon"] = max(512 // given.num_envs, 32)
        if given.net_type == "RecurrentNet" or given.spaces.obs.has_images:
            defaults["algorithm"]["minibatch_size"] = 128
        return defaults

    @property
    def frequency(self) -> int:
        return int(self.keys.time_horizon)

    @cached_property
    def window(self) -> int:
        return min(self.needs().window, self.frequency)

    def split(self) -> tuple[int, int, int]:
        """The number of windows in a rollout, of minibatches, and of windows in each."""
        windows = -(-self.frequency // self.window) * self.setup.num_envs
        count = -(-windows // max(self.keys.minibatch_size // self.window, 1))
        return windows, count, -(-windows // count)

    def work(self, batch_frames: int | None) -> Round:
        _, count, size = self.split()
        return Round(self.keys.training_epoch * count, size * self.window)

    @torch.no_grad()
    def estimate_rollout(self, batch: Batch[Tensor]) -> tuple[Estimates, Tensor]:
        """Estimates for the whole rollout, and the log-probabilities that they were made with."""
        rows = self.window * max(_CHUNK_NUMBERS // (batch.obs[0].numel() * self.window), 1)
        values, log_probs = [], []
        for chunk in zip(*(field.split(rows) for field in batch), strict=True):
            seen = self.assess(part := Batch(*chunk))
            values.append(seen.values)
            log_probs.append(seen.log_prob if self.keys.advantage == "vtrace" else part.log_prob)
        now, log_prob = torch.cat(values), torch.cat(log_probs)
        # The next row has each row's next value, except after a time limit and at the rollout's end.
        following, cut = now.roll(-1, 0), batch.truncated.clone()
        cut[-1] = True
        following[cut] = self.next_values_at(batch, cut)
        return self.estimate(batch, now, following, log_prob), log_prob

    def prepare(self, batch: Batch[Tensor]) -> Estimates:
        """Estimates for a surrogate that multiplies each advantage by the ratio to the policy that acted."""
        estimates, log_prob = self.estimate_rollout(batch)
        # V-trace has already weighed each step by its clipped ratio, so the ratio itself is taken back out.
        return estimates._replace(advantages=estimates.advantages * (batch.log_prob - log_prob).clamp(-20, 20).exp())

    def minibatches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """One pass, shuffling whole windows: the arguments of `store.take` for each step."""
        rows, real, places, present = self._minibatch_layout
        order = torch.randperm(len(rows), generator=self.setup.generator, device=self.setup.device)[places]
        return zip(rows[order].mT.contiguous(), (real[order] & present).mT.contiguous(), strict=True)

    @cached_property
    def _minibatch_layout(self) -> tuple[Tensor, ...]:
        """Each window's rows and which are real; each minibatch's places in a shuffle and which are real.

        Short windows and short minibatches are padded, so that all minibatches have one shape.
        """
        (windows, count, size), device = self.split(), self.setup.device
        frames = torch.arange(self.frequency * self.setup.num_envs, device=device).view(self.frequency, -1)
        rows = to_windows(frames, self.window).t()
        places = torch.arange(count * size, device=device).view(size, count).t()
        return rows, rows.diff(prepend=rows[:, :1] - 1) > 0, places % windows, (places < windows)[..., None]
