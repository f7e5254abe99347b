"""Frames as replay stores them. An image beside a vector stays bytes there, although a batch gives both as floats."""

from typing import Any

import numpy as np

from slm_lab.lib.errors import RunError
from slm_lab.lib.spaces import ObsSpace


class Packing:
    """Converts between frames and rows of bytes that hold each part in its own dtype. Most frames need no change."""

    def __init__(self, space: ObsSpace) -> None:
        self.dtype = space.dtype
        self.frame_size = space.frame_size
        self.is_stacked = space.stack > 1
        self.parts = []
        if any(leaf.stored_as for leaf in space.leaves):
            self.parts = list(zip(space.leaves, space.places.values(), strict=True))
        self._record = np.dtype([("", leaf.stored_as or space.dtype, (leaf.size,)) for leaf, _ in self.parts])

    def pack_newest(self, obs: Any) -> Any:
        """Returns the newest frame of each stack, as it is stored."""
        frames = obs[..., -self.frame_size :] if self.is_stacked else obs
        if not self.parts:
            return frames
        records = np.empty(frames.shape[:-1], self._record)
        for name, (leaf, place) in zip(self._record.names or (), self.parts, strict=True):
            values = frames[..., place]
            records[name] = values
            if leaf.stored_as and (records[name] != values).any():
                lost = values[records[name] != values][0]
                cause = f"{leaf.name} holds {lost:g}, which does not fit the {leaf.stored_as} of its space"
                raise RunError(f"{cause}. Declare it as a Box of float32.")
        return records[..., None].view(np.uint8)

    def unpack(self, rows: Any) -> Any:
        if not self.parts:
            return rows
        records = rows.view(self._record)[..., 0]
        return np.concatenate([records[name] for name in records.dtype.names], -1, dtype=self.dtype)
