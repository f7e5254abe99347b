"""What lies between an environment and a policy: stacking frames on the way in, and scaling actions on the way out.

Collection, evaluation, loaded policies and exported files all run these same tensor operations.
"""

import numpy as np
import torch
from torch import Tensor

from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.batch import staying


def pushed(obs: Tensor, frames: Tensor) -> Tensor:
    """Returns the stacks `obs` [B, D] with new frames [B, F] after their newest, and without their oldest."""
    size = frames.shape[1]
    return frames if obs.shape[1] == size else torch.cat([obs[:, size:], frames], 1)


def restarted(obs: Tensor, frames: Tensor, first: Tensor) -> Tensor:
    """Returns the stacks `obs` [B, D], filled with their frames [B, F] wherever an episode starts."""
    if obs.shape == frames.shape:
        return torch.where(first[:, None], frames, obs)
    stacks = obs.view(len(obs), -1, frames.shape[1])
    return torch.where(first[:, None, None], frames[:, None], stacks).flatten(1)


class ActionDecoder:
    """Turns a policy's actions into the environment's units, as float64 if any part is continuous and else int64."""

    def __init__(self, space: ActionSpace) -> None:
        self.space = space
        self.dtype = torch.float64 if space.has_numbers else torch.int64
        arrays = space.scaling if space.has_numbers else [np.array(space.low, np.int64)]
        self._scaling = [staying(torch.tensor(array)) for array in arrays]

    def __call__(self, actions: Tensor) -> Tensor:
        space = self.space
        if space.has_numbers:
            centre, radius, low, high = self._scaling
            actions = (centre + radius * actions).clamp(low, high)
            if "float" not in space.env_dtype:
                actions = actions.round()
        elif any(space.low):
            actions = actions + self._scaling[0]
        return actions if actions.shape[1:] == space.env_shape else actions.reshape(len(actions), *space.env_shape)
