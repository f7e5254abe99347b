"""From stored observations to what encoders read. All of an agent's nets share one of these."""

import copy
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from slm_lab.lib.errors import SpecError
from slm_lab.lib.privileged import NOTHING, Privileged
from slm_lab.lib.spaces import Leaf, ObsSpace
from slm_lab.net.normalizer import Normalization, normalizer_for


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


class Preprocess(nn.Module):
    """Normalises, scales pixels, stacks images along channels, makes discrete parts one-hot and hides components.

    What is privileged is cut out, and not multiplied by zero, so that a NaN there cannot spread.
    """

    def __init__(
        self,
        space: ObsSpace,
        normalize: Normalization,
        clip: float | None,
        scale_pixels: bool,
        privileged: Privileged = NOTHING,
    ) -> None:
        super().__init__()
        self.space = space
        self.clip = clip
        self.clips_raw = clip is not None and not normalize
        self.scale_pixels = scale_pixels
        if scale_pixels and clip and self.clips_raw and clip < 255 and any(leaf.pixels for leaf in space.leaves):
            raise SpecError(
                "env.clip_obs",
                "would clip pixel values, because it is applied while they still range from 0 to 255. Set it to null.",
            )
        self.normalizer = normalizer_for(space, normalize)
        self._leave_out(privileged)

    def for_critics(self) -> Self:
        """Returns a view that keeps the privileged observations. It shares this one's statistics."""
        if not self.privileged:
            return self
        view = copy.copy(self)
        view._leave_out(NOTHING)
        return view

    def _leave_out(self, privileged: Privileged) -> None:
        self.privileged = privileged
        self.hidden = sorted({*self.space.hidden, *privileged.positions})
        device = self.normalizer.mean.device if self.normalizer else None
        images, vector = self(torch.zeros(1, self.space.size, device=device))
        self.shape = InputShape([tuple(image.shape[1:]) for image in images], vector.shape[1])

    def forward(self, obs: Tensor) -> Inputs:
        """Returns the nets' inputs for observations [N, D] of any dtype."""
        frames = obs.reshape(obs.shape[0], self.space.stack, self.space.frame_size)
        images = []
        vectors = []
        start = 0
        for index, leaf in enumerate(self.space.leaves):
            values = frames[..., start : start + leaf.size]
            hidden = [i - start for i in self.hidden if start <= i < start + leaf.size]
            start += leaf.size
            if index in self.privileged.leaves:
                continue
            if leaf.categories:
                vectors += [_one_hot(leaf, i, values[..., i : i + 1]) for i in range(leaf.size) if i not in hidden]
                continue
            is_standardized = self.normalizer is not None and index in self.normalizer.places
            if self.normalizer and is_standardized:
                values = self.normalizer(values, index)
            if self.clip is not None and (is_standardized or self.clips_raw):
                values = values.float().clamp(-self.clip, self.clip)
            is_divided = leaf.pixels and self.scale_pixels and not is_standardized
            if leaf.layout:
                images.append(_as_floats(_as_image(leaf, values), is_divided))
            else:
                vectors += [_as_floats(values[..., run], is_divided) for run in _runs_between(hidden, leaf.size)]
        return Inputs(images, side_by_side(vectors or [frames[..., :0].float()]).flatten(1))


def _as_floats(values: Tensor, divide_by_255: bool) -> Tensor:
    return values.to(torch.float32, copy=True).mul_(1 / 255) if divide_by_255 else values.float()


def _runs_between(hidden: list[int], size: int) -> list[slice]:
    return [slice(left + 1, right) for left, right in pairwise([-1, *hidden, size]) if right > left + 1]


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
