"""Reading the values of a long rollout quickly. Nothing here changes what they are."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from slm_lab.algorithm.parts.advantages import Estimates
from slm_lab.lib.batch import Batch

CHUNK_NUMBERS = 1 << 22  # the most numbers of observations that a network reads at once
_CACHED = 512  # frames whose activations stay in the cache


class RolloutEstimator:
    """Calls an actor-critic's `read` on pieces of a rollout, and then its `estimate` on the whole.

    The next row has each row's next value, except after a time limit and at the end. Only those cuts are read again.
    """

    def __init__(self, algorithm: Any) -> None:
        self.algorithm = algorithm
        compiler = algorithm.setup.compiler
        self.may_compile = compiler.enabled and not algorithm.setup.spaces.obs.has_images
        self.at_once = compiler(self._at_once)

    @torch.no_grad()
    def __call__(self, batch: Batch[Tensor]) -> tuple[Estimates, Tensor]:
        """Returns the estimates, and the log-probabilities that they were made with."""
        cuts = batch.truncated.clone()
        cuts[-1] = True
        if self.may_compile and batch.obs.numel() <= CHUNK_NUMBERS:
            *estimates, log_prob = self.at_once(batch, _padded_places(cuts))
            return Estimates(*estimates), log_prob
        values, log_prob = self._read_in_pieces(batch, CHUNK_NUMBERS // batch.obs[0].numel())
        next_values = values.roll(-1, 0)
        next_values[cuts] = self.algorithm.next_values_at(batch, cuts)
        return self.algorithm.estimate(batch, values, next_values, log_prob), log_prob

    @torch.no_grad()
    def _at_once(self, batch: Batch[Tensor], places: Tensor) -> tuple[Tensor, ...]:
        """Estimates a whole rollout with no shape that depends on a value, so that it can be compiled."""
        steps, envs = batch.reward.shape
        if not self.algorithm.state_size:
            steps = max(_CACHED // envs, steps // 32)
        values, log_prob = self._read_in_pieces(batch, steps)
        at_cuts = self.algorithm.read(batch.map(lambda field: field.flatten(0, 1).index_select(0, places)[None]))
        next_values = values.roll(-1, 0).flatten().index_copy_(0, places, at_cuts.next_values[0]).view_as(values)
        return *self.algorithm.estimate(batch, values, next_values, log_prob), log_prob

    def _read_in_pieces(self, batch: Batch[Tensor], steps: int) -> tuple[Tensor, Tensor]:
        """Returns the values and log-probabilities of a rollout, read about so many steps at a time."""
        window = min(max(net.body.window for net in self.algorithm.nets), self.algorithm.frequency)
        values = []
        log_probs = []
        for piece in split_in_time(batch, steps, window):
            outputs = self.algorithm.read(piece)
            values.append(outputs.values)
            log_probs.append(outputs.log_prob if self.algorithm.keys.advantage == "vtrace" else piece.log_prob)
        return torch.cat(values), torch.cat(log_probs)


def split_in_time(batch: Batch[Tensor], steps: int, window: int) -> Iterator[Batch[Tensor]]:
    """Yields consecutive pieces of a rollout, each of about `steps` steps and a whole number of windows."""
    rows = window * max(steps // window, 1)
    for arrays in zip(*(array.split(rows) for array in batch.arrays()), strict=True):
        yield batch.like(arrays)


def _padded_places(cuts: Tensor) -> Tensor:
    """Returns the flat positions of the cuts, padded to one of two lengths so that few shapes are compiled."""
    places = cuts.flatten().nonzero()[:, 0]
    steps, envs = cuts.shape
    length = 2 * envs + steps * envs // 64
    if len(places) > length:
        length = cuts.numel()
    return torch.cat([places, places[:1].expand(length - len(places))])
