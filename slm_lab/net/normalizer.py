"""Running statistics of observations, by which nets see any units as the same."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from slm_lab.lib.batch import Batch
from slm_lab.lib.goals import GoalPlaces
from slm_lab.lib.moments import Backlog
from slm_lab.lib.spaces import Leaf, ObsSpace
from slm_lab.lib.transform import Transform

Normalization = bool | Literal["auto", "pooled"]
_NO_VARIANCE = {"float32": 1e-70, "float64": 1e-305}  # below this, a scale or a variance is out of the dtype's range


def has_units(leaf: Leaf, space: ObsSpace) -> bool:
    """Returns whether a part of an observation is a measurement: not a category, words, or an image of bytes."""
    is_picture = leaf.layout and "uint8" in (space.dtype, leaf.stored_as)
    return not (leaf.categories or leaf.text or leaf.pixels or is_picture)


def normalizer_for(space: ObsSpace, mode: Normalization) -> "Normalizer | None":
    """Returns a normaliser, unless it would have nothing to standardise."""
    leaves = [i for i, leaf in enumerate(space.leaves) if mode != "auto" or has_units(leaf, space)]
    return Normalizer(space, leaves, mode) if mode and leaves else None


class Normalizer(nn.Module):
    """Standardises some parts of a frame. It adds no epsilon, which would have units of its own.

    `absorb` gathers and `publish` takes effect, so a rollout is trained on under the statistics that it was
    collected under. A component that has never varied reads as 0, since no weight has learned what it means.
    """

    def __init__(self, space: ObsSpace, leaves: list[int], mode: Normalization) -> None:
        super().__init__()
        self.space = space
        self.mode = mode
        self.places: dict[int, slice] = {}  # of each leaf's statistics, by its position among the leaves
        starts = np.cumsum([0, *(leaf.size for leaf in space.leaves)])
        width = 0
        for i in leaves:
            self.places[i] = slice(width, width + space.leaves[i].size)
            width += space.leaves[i].size
        self._columns: Any = slice(None)
        if width < space.frame_size:
            self._columns = np.concatenate([np.arange(starts[i], starts[i + 1]) for i in leaves])
        if mode == "pooled":
            width = 1
            self.places = dict.fromkeys(leaves, slice(0, 1))
        self.count = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.running_mean = nn.Buffer(torch.zeros(width, dtype=torch.float64))
        self.running_var = nn.Buffer(torch.zeros(width, dtype=torch.float64))
        dtype = getattr(torch, space.floats)
        self.mean = nn.Buffer(torch.zeros(width, dtype=dtype))
        self.scale = nn.Buffer(torch.ones(width, dtype=dtype))

    def absorb(self, frames: np.ndarray) -> None:
        """Adds observations to the running statistics, which have no effect until `publish`."""
        rows = torch.from_numpy(frames[..., self._columns].reshape(-1, len(self.mean))).to(self.running_mean)
        share = len(rows) / (float(self.count) + len(rows))
        offsets = rows - rows[0]  # exactly zero for a constant
        mean_offset = offsets.mean(0)
        variance = (offsets - mean_offset).square().mean(0)
        shift = rows[0] + mean_offset - self.running_mean
        self.running_var.lerp_(variance, share).add_(shift * shift, alpha=share * (1 - share))
        self.running_mean.add_(shift, alpha=share)
        self.count.add_(len(rows))

    def publish(self) -> None:
        """Makes the running statistics the ones that `forward` uses."""
        mean: Tensor = self.running_mean
        variance: Tensor = self.running_var
        if self.mode == "auto":
            mean, variance = self._by_channel(mean, variance)
        scale = torch.where(variance > _NO_VARIANCE[self.space.floats], variance.rsqrt(), 0)
        if self.mode == "auto":
            is_flag = (variance - mean * (1 - mean)).abs() < 1e-9 * variance  # as it is if all values are 0 or 1
            mean = mean.masked_fill(is_flag, 0)
            scale = scale.masked_fill(is_flag, 1)
        self.mean.copy_(mean)
        self.scale.copy_(scale)

    def forward(self, values: Tensor, leaf: int) -> Tensor:
        place = self.places[leaf]
        return ((values - self.mean[place]) * self.scale[place]).float()

    def _by_channel(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Pools each channel of an image, so that a convolution sees a value alike wherever it is."""
        for i, place in self.places.items():
            leaf = self.space.leaves[i]
            if leaf.layout:
                mean = mean.clone()
                variance = variance.clone()
                sides = [leaf.layout.index("h"), leaf.layout.index("w")]
                means = mean[place].view(leaf.shape)
                variances = variance[place].view(leaf.shape)
                between, pooled_mean = torch.var_mean(means, sides, correction=0, keepdim=True)
                variances.copy_(variances.mean(sides, keepdim=True) + between)
                means.copy_(pooled_mean)
        return mean, variance


def start_from_zeros(module: nn.Module) -> None:
    """Has each normaliser that has no statistics yet give zeros, which are the same in any units."""
    for normalizer in module.modules():
        if isinstance(normalizer, Normalizer) and not normalizer.count:
            normalizer.publish()


class ObservationStatistics(Transform):
    """Feeds a normaliser, whose state is saved with the weights. Rollouts pass through unchanged."""

    def __init__(
        self,
        normalizer: Normalizer,
        frames_of: Callable[[Batch[np.ndarray]], np.ndarray],
        goals: GoalPlaces | None = None,
    ) -> None:
        self.normalizer = normalizer
        self.frames_of = frames_of
        self.goals = goals
        self.backlog = Backlog()
        self.unpublished = False

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        self.backlog.add(rollout.weight, self.frames_of(rollout))
        if self.backlog.is_due:
            weight, frames = self.backlog.take()
            if weight.any():
                self._absorb(frames if weight.all() else frames[weight > 0])
        return rollout

    def _absorb(self, frames: np.ndarray) -> None:
        if self.goals:  # hindsight will desire what was achieved, however narrow the real goals are
            frames = np.stack([frames, frames])
            frames[1, ..., self.goals.desired] = frames[1, ..., self.goals.achieved]
        self.normalizer.absorb(frames)
        self.unpublished = True

    def after_round(self) -> None:
        if self.unpublished:
            self.normalizer.publish()
            self.unpublished = False

    def state_dict(self) -> dict[str, Any]:
        return {"backlog": self.backlog.state_dict(), "unpublished": self.unpublished}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.backlog.load_state_dict(state["backlog"])
        self.unpublished = state["unpublished"]
