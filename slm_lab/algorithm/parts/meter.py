"""Running means of an algorithm's metrics, kept in a tensor so that a compiled update can add to them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from slm_lab.algorithm.parts.reward_scale import RewardScale
from slm_lab.lib.batch import staying, weighted_mean
from slm_lab.net import Optimizer, descend


class TrainingState(nn.Module):
    """A part of an algorithm that only training reads: checkpoints hold it, and weight files leave it out."""


class Meter(TrainingState):
    """Sums the recorded values of each metric, until `drain` returns their means."""

    def __init__(self, names: Sequence[str], device: torch.device) -> None:
        super().__init__()
        self._scales: dict[str, RewardScale] = {}
        self.names = tuple(names)
        self.zero = staying(torch.zeros((), device=device))
        self.one = staying(torch.ones((), device=device))
        self.totals = nn.Buffer(torch.zeros(2, len(names), device=device))  # a row of sums, then a row of counts

    def unscale(self, names: Sequence[str], scale: RewardScale) -> None:
        """Has these metrics, which are recorded in scaled units of reward, reported in the task's own."""
        self._scales = dict.fromkeys(names, scale)

    @torch.no_grad()
    def record(self, **values: Tensor) -> None:
        unknown = values.keys() - self.names
        if unknown:
            raise KeyError(f"list {unknown.pop()} in the algorithm's `metrics` before recording it")
        values |= {name: values[name] * scale.unit for name, scale in self._scales.items() if name in values}
        sums = [values.get(name, self.zero) for name in self.names]
        counts = [self.one if name in values else self.zero for name in self.names]
        self.totals.add_(torch.stack(sums + counts).view_as(self.totals))

    def first_not_finite(self) -> str | None:
        sums = self.totals.tolist()[0]
        if math.isfinite(sum(sums)):
            return None
        return next(name for name, value in zip(self.names, sums, strict=True) if not math.isfinite(value))

    def drain(self) -> dict[str, float]:
        """Returns the mean of each metric recorded since the last call."""
        sums, counts = self.totals.tolist()
        self.totals.zero_()
        return {name: total / count for name, total, count in zip(self.names, sums, counts, strict=True) if count}


def value_step(
    meter: Meter, optimizers: Sequence[Optimizer], loss: Tensor, values: Tensor, errors: Tensor, weight: Tensor
) -> None:
    """Descends a loss on action values, and records it with the means of `values` and `errors` over the real rows."""
    real = weight.sign()
    q_value = weighted_mean(values, real)
    td_error = weighted_mean(errors, real)
    meter.record(loss=loss, q_value=q_value, td_error=td_error, grad_norm=descend(loss, *optimizers))
