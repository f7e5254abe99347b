"""What the C function computes, as PyTorch code, and the spaces that float32 cannot serve."""

import math

import numpy as np
import torch
from torch import Tensor

from slm_lab.algorithm import Algorithm
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.spaces import Spaces
from slm_lab.policy.standalone import Standalone
from slm_lab.trained.c_export.operations import LARGEST_INTEGER, NotExpressible

_MOST_OBS_ROUNDING = 0.01  # in standard deviations
_MOST_ACTION_ROUNDING = 0.001  # as a share of the range


class PolicyStep:
    """Takes flat `obs`, `state` and `mask`. Returns the flat action, the next state, and whether both can be used.

    With `sample` it also takes the `uniform` numbers with which it draws the action.
    """

    def __init__(self, algorithm: Algorithm, sample: bool) -> None:
        self.algorithm = algorithm
        self.policy = Standalone(algorithm, algorithm.setup.spaces, sample=sample)
        self.uniform_size = self.policy.uniform_size
        self.spaces = algorithm.setup.spaces
        self.state_size = sum(self.policy.state_sizes)
        self.mask_place = _mask_place(self.spaces)
        hidden = [position for position in algorithm.preprocess.space.hidden if position not in self.mask_place]
        self.unread = hidden + np.flatnonzero(algorithm.setup.privileged.mask(self.spaces.obs)).tolist()
        self.rounding = _obs_rounding(algorithm, self.unread)

    def example(self) -> list[Tensor]:
        inputs = [
            torch.zeros(self.spaces.obs.frame_size, dtype=self.policy.floats),
            torch.zeros(self.state_size, dtype=self.policy.state_dtype),
            torch.ones(self.spaces.action.mask_size, dtype=torch.bool),
        ]
        if self.uniform_size:
            inputs.append(torch.full((self.uniform_size,), 0.5))
        return inputs

    def __call__(self, obs: Tensor, state: Tensor, mask: Tensor, uniform: Tensor | None = None) -> list[Tensor]:
        space = self.spaces.action
        if self.unread:
            is_read = np.isin(np.arange(len(obs)), self.unread, invert=True)
            obs = torch.where(torch.from_numpy(is_read), obs, 0)
        mask = mask.clone()  # so that C tests the pointer for NULL in one place
        if self.mask_place:
            mask &= obs[self.mask_place.start : self.mask_place.stop] != 0
        action, state = self.policy.step(obs, state, mask, uniform)
        action = _in_the_spaces_order(space, action.reshape(-1))
        is_valid = _is_finite(obs) & _is_finite(state) & _is_finite(action.float())
        if uniform is not None:
            is_valid = is_valid & (uniform.min() >= 0) & (uniform.max() <= 1)
        if space.masked:
            for part in mask.split(list(space.choices)):
                is_valid = is_valid & part.any()
        values = self.policy.values
        if values is not None:  # by comparing, since an action that is not valid is no index
            action = torch.where(action == torch.arange(len(values)), values.float(), 0).sum(0, keepdim=True)
        return [action, state, is_valid]

    def refuse_what_float32_cannot_hold(self, obs_names: dict[int, str], action_names: dict[int, str]) -> None:
        for leaf in self.spaces.obs.leaves:
            place = self.spaces.obs.places[leaf.path]
            if leaf.text and not set(self.unread).issuperset(range(place.start, place.stop)):
                raise NotExpressible(f"{leaf.name} is text, and the C function takes numbers")
        for position, share in self.rounding.items():
            if share > _MOST_OBS_ROUNDING:
                name = obs_names.get(position, f"obs[{position}]")
                cause = f"float32 would round {name} by more than {_MOST_OBS_ROUNDING:.0%} of its standard deviation"
                raise NotExpressible(f"{cause}. Subtract its offset or change its units in the environment")
        space = self.spaces.action
        if self.policy.values is not None and _are_blurred(self.policy.values):
            raise NotExpressible(f"float32 cannot hold the values of {action_names[0]}")
        for position, name in action_names.items():
            if _is_blurred(space, position):
                low, high = action_bounds(space, position)
                raise NotExpressible(f"float32 cannot tell apart the values of {name}, from {low!r} to {high!r}")


def action_dtype(space: ActionSpace, position: int) -> str:
    """Returns the dtype that the environment has for one number of the action's row."""
    dtypes = [part.dtype for part in space.parts if part.place.start <= position < part.place.stop]
    return dtypes[0] if dtypes else space.env_dtype


def action_bounds(space: ActionSpace, position: int) -> tuple[float, float]:
    low = space.low[position]
    if position < len(space.choices):
        return low, low + space.choices[position] - 1
    return low, space.high[position]


def _mask_place(spaces: Spaces) -> range:
    """Returns the positions of the action mask in an observation that holds it as one part, or else none."""
    place = spaces.obs.places.get(spaces.action.mask_path)
    if place is None or spaces.action.mask_from != "obs" or place.stop - place.start != spaces.action.mask_size:
        return range(0)
    return range(place.start, place.stop)


def _are_blurred(values: Tensor) -> bool:
    rounded = values.float().to(values.dtype)
    return len(rounded.unique()) < len(values) if values.is_floating_point() else not rounded.equal(values)


def _is_blurred(space: ActionSpace, position: int) -> bool:
    low, high = action_bounds(space, position)
    size = max((abs(bound) for bound in (low, high) if math.isfinite(bound)), default=0)
    dtype = action_dtype(space, position)
    if "float" not in dtype:
        return size > LARGEST_INTEGER
    return dtype == "float64" and high > low and _float32_error(size) > _MOST_ACTION_ROUNDING * (high - low)


def _obs_rounding(algorithm: Algorithm, unread: list[int]) -> dict[int, float]:
    """Returns how far float32 moves each number of a float64 observation, in standard deviations."""
    space = algorithm.preprocess.space
    normalizer = algorithm.preprocess.normalizer
    if normalizer is None or space.floats == "float32":
        return {}
    rounding = {}
    for index, statistics in normalizer.places.items():
        leaf = space.leaves[index]
        means = normalizer.mean[statistics].expand(leaf.size).tolist()
        scales = normalizer.scale[statistics].expand(leaf.size).tolist()
        for position, (mean, scale) in enumerate(zip(means, scales, strict=True), space.places[leaf.path].start):
            if scale and position not in unread and not leaf.categories:
                rounding[position] = _float32_error(abs(mean) + 1 / scale) * scale
    return rounding


def _float32_error(size: float) -> float:
    """Returns the most by which float32 rounds a number of this size. Some processors flush the smallest to zero."""
    limits = np.finfo(np.float32)
    if size >= float(limits.max):
        return math.inf
    return max(float(np.spacing(np.float32(size))) / 2, float(limits.tiny))


def _in_the_spaces_order(space: ActionSpace, row: Tensor) -> Tensor:
    """Returns a Dict or Tuple action's row with its parts in the space's own order, and its integers rounded."""
    if not space.parts:
        return row
    parts = [row[part.place] if "float" in part.dtype else row[part.place].double().round() for part in space.parts]
    return torch.cat(parts)


def _is_finite(numbers: Tensor) -> Tensor:
    return (numbers.max() < math.inf) & (numbers.min() > -math.inf)  # NaN fails both, and neither needs a copy
