"""The arrays that each step of a `VecEnv` is written into."""

from typing import NamedTuple, Self

import numpy as np

from slm_lab.lib.spaces import Spaces


class StepBuffers(NamedTuple):
    """One step, with a row for each environment, or for each of its agents."""

    frame: np.ndarray  # what a row sees now; written only where an episode starts
    mask: np.ndarray  # the actions allowed now
    next_frame: np.ndarray  # what the step led to, before any reset
    next_mask: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: np.ndarray  # as an InfoReader lays it out
    idle: np.ndarray  # where the step is no transition: it only reset an environment, or the agent was away

    @classmethod
    def blank(cls, spaces: Spaces, count: int, info_size: int = 0) -> Self:
        rows = count * spaces.agents
        return cls(
            frame=np.zeros((rows, spaces.obs.frame_size), spaces.obs.dtype),
            mask=np.ones((rows, spaces.action.mask_size), bool),
            next_frame=np.zeros((rows, spaces.obs.frame_size), spaces.obs.dtype),
            next_mask=np.ones((rows, spaces.action.mask_size), bool),
            reward=np.zeros(rows, np.float32),
            terminated=np.zeros(rows, bool),
            truncated=np.zeros(rows, bool),
            info=np.zeros((rows, info_size)),
            idle=np.zeros(rows, bool),
        )


def parts_of(frames: np.ndarray, spaces: Spaces) -> list[np.ndarray]:
    """Returns a view of each part of the frames [B, size], in the part's own shape."""
    places = spaces.obs.places
    return [frames[:, places[leaf.path]].reshape(len(frames), *leaf.shape) for leaf in spaces.obs.leaves]
