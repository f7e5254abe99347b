"""From stored observations to what encoders read. All of an agent's nets share one of these."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.goals import GoalPlaces
from slm_lab.lib.spaces import Leaf, ObsSpace
from slm_lab.lib.transform import Transform

Normalization = bool | Literal["pooled"]


class Inputs(NamedTuple):
    images: list[Tensor]  # each [N, C, H, W]
    vector: Tensor  # [N, V]

    def flat(self) -> Tensor:
        return side_by_side([*(image.flatten(1) for image in self.images), self.vector])


@dataclass(frozen=True)
class InputShape:
    images: list[tuple[int, ...]]
    vector: int

    @property
    def size(self) -> int:
        return sum(prod(shape) for shape in self.images) + self.vector

    def example(self) -> Inputs:
        return Inputs([torch.zeros(2, *shape) for shape in self.images], torch.zeros(2, self.vector))


def side_by_side(parts: list[Tensor]) -> Tensor:
    """Concatenates along the last dimension, without a copy when only one part is not empty."""
    parts = [part for part in parts if part.shape[-1]] or parts[:1]
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


class Normalizer(nn.Module):
    """Running statistics of each component of a frame, or of all pooled.

    `absorb` gathers and `publish` takes effect, so a rollout is trained on under the statistics that it was
    collected under.
    """

    def __init__(self, size: int, pooled: bool) -> None:
        super().__init__()
        self.width = 1 if pooled else size
        self.count = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.running_mean = nn.Buffer(torch.zeros(self.width, dtype=torch.float64))
        self.running_var = nn.Buffer(torch.zeros(self.width, dtype=torch.float64))
        self.mean = nn.Buffer(torch.zeros(self.width))
        self.scale = nn.Buffer(torch.ones(self.width))

    def centre_on(self, frames: np.ndarray) -> None:
        """Before there are statistics, keeps observations far from zero from all being clipped alike."""
        self.mean.copy_(torch.from_numpy(frames.reshape(-1, self.width).mean(0, dtype=np.float64)))

    def absorb(self, frames: np.ndarray) -> None:
        rows = torch.from_numpy(frames.reshape(-1, self.width)).to(self.running_mean)
        share = len(rows) / (float(self.count) + len(rows))
        variance, mean = torch.var_mean(rows, 0, correction=0)
        shift = mean - self.running_mean
        self.running_var.lerp_(variance, share).add_(shift * shift, alpha=share * (1 - share))
        self.running_mean.add_(shift, alpha=share)
        self.count.add_(len(rows))

    def publish(self) -> None:
        self.mean.copy_(self.running_mean)
        self.scale.copy_((self.running_var + 1e-8).rsqrt())

    def forward(self, frames: Tensor) -> Tensor:
        return (frames - self.mean) * self.scale


@dataclass(eq=False)
class ObservationStatistics(Transform):
    """Feeds a normaliser, whose state is saved with the weights. Rollouts pass through unchanged."""

    normalizer: Normalizer
    frames_of: Callable[[Batch[np.ndarray]], np.ndarray]
    goals: GoalPlaces | None = None

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        if rollout.weight.any():
            frames = self.frames_of(rollout)
            frames = frames if rollout.weight.all() else frames[rollout.weight > 0]
            if self.goals:  # hindsight will desire what was achieved, however narrow the real goals are
                frames = np.stack([frames, frames])
                frames[1, ..., self.goals.desired] = frames[1, ..., self.goals.achieved]
            self.normalizer.absorb(frames)
        return rollout

    def after_round(self) -> None:
        self.normalizer.publish()


class Preprocess(nn.Module):
    """Normalises, scales pixels, stacks images along channels, makes discrete parts one-hot and hides components."""

    def __init__(self, space: ObsSpace, normalize: Normalization, clip: float | None, scale_pixels: bool) -> None:
        super().__init__()
        self.space = space
        self.clip = clip
        self.scale_pixels = scale_pixels and not normalize
        if self.scale_pixels and clip is not None and clip < 255 and any(leaf.pixels for leaf in space.leaves):
            raise SpecError("env.clip_obs", "would flatten pixels, which it meets at 0 to 255. Set it to null.")
        self.normalizer = Normalizer(space.frame_size, normalize == "pooled") if normalize else None
        images, vector = self(torch.zeros(1, space.size))
        self.shape = InputShape([tuple(image.shape[1:]) for image in images], vector.shape[1])

    def forward(self, obs: Tensor) -> Inputs:
        """Returns the nets' inputs for observations [N, D] of any dtype."""
        frames = raw = obs.reshape(obs.shape[0], self.space.stack, self.space.frame_size)
        if self.normalizer:
            frames = self.normalizer(frames.float())
        if self.clip is not None:
            frames = frames.float().clamp(-self.clip, self.clip)
        images = []
        vectors = []
        start = 0
        for leaf in self.space.leaves:
            end = start + leaf.size
            if leaf.layout:
                images.append(self._scaled(leaf, _as_image(leaf, frames[..., start:end])))
            elif leaf.categories:
                visible = [i for i in range(start, end) if i not in self.space.hidden]
                vectors += [_one_hot(leaf, i - start, raw[..., i : i + 1]) for i in visible]
            else:
                vectors += [self._scaled(leaf, frames[..., run]) for run in self._visible_runs(start, end)]
            start = end
        return Inputs(images, side_by_side(vectors or [frames[..., :0].float()]).flatten(1))

    def _scaled(self, leaf: Leaf, values: Tensor) -> Tensor:
        if leaf.pixels and self.scale_pixels:
            return values.to(torch.float32, copy=True).mul_(1 / 255)
        return values.float()

    def _visible_runs(self, start: int, end: int) -> list[slice]:
        cuts = sorted({i for i in self.space.hidden if start <= i < end})
        return [slice(left + 1, right) for left, right in pairwise([start - 1, *cuts, end]) if right > left + 1]


def _one_hot(leaf: Leaf, element: int, values: Tensor) -> Tensor:
    lowest = leaf.start[element]
    return (values == torch.arange(lowest, lowest + leaf.categories[element], device=values.device)).float()


def _as_image(leaf: Leaf, frames: Tensor) -> Tensor:
    """Turns [N, stack, size] into [N, stack * C, H, W], stored channels last, which convolves faster."""
    channels, height, width = leaf.image_shape
    if leaf.layout == "hwc":
        pixels = frames.unflatten(2, (height, width, channels)).permute(0, 2, 3, 1, 4)
    else:
        pixels = frames.unflatten(2, (channels, height, width)).permute(0, 3, 4, 1, 2)
    return pixels.flatten(3).contiguous().permute(0, 3, 1, 2)
