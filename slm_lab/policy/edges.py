"""What lies between an environment and a policy: stacking frames on the way in, and scaling actions on the way out.

Collection, evaluation, loaded policies and exported files all run this code: on tensors where it is compiled or
exported, and otherwise on NumPy arrays, whose calls cost a fifth as much.
"""

from typing import Any

import numpy as np
import torch

from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.batch import staying

Rows = Any  # [B, ...], as a tensor or a NumPy array


def library_of(rows: Rows) -> Any:
    return np if isinstance(rows, np.ndarray) else torch


def pushed(obs: Rows, frames: Rows) -> Rows:
    """Returns the stacks `obs` [B, D] with new frames [B, F] after their newest, and without their oldest."""
    size = frames.shape[1]
    return frames if obs.shape[1] == size else library_of(obs).concatenate([obs[:, size:], frames], 1)


def restarted(obs: Rows, frames: Rows, first: Rows) -> Rows:
    """Returns the stacks `obs` [B, D], filled with their frames [B, F] wherever an episode starts."""
    stacks = obs.reshape(len(obs), -1, frames.shape[1])
    return library_of(obs).where(first[:, None, None], frames[:, None], stacks).reshape(obs.shape)


class ActionDecoder:
    """Turns a policy's actions into the environment's units, as float64 if any part is continuous and else int64."""

    def __init__(self, space: ActionSpace, device: torch.device | None = None) -> None:
        self.space = space
        self.dtype = torch.float64 if space.has_numbers else torch.int64
        arrays = space.scaling if space.has_numbers else [np.array(space.low, np.int64)]
        self._scaling: Any = {np: arrays, torch: [staying(torch.tensor(array, device=device)) for array in arrays]}

    def __call__(self, actions: Rows) -> Rows:
        space = self.space
        scaling = self._scaling[library_of(actions)]
        if space.has_numbers:
            centre, radius, low, high = scaling
            actions = (centre + radius * actions).clip(low, high)
            if "float" not in space.env_dtype:
                actions = actions.round()
        elif any(space.low):
            actions = actions + scaling[0]
        return actions.reshape(len(actions), *space.env_shape)
