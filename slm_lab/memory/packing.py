"""Frames as replay stores them. An image beside a vector stays bytes there, although a batch gives both as floats."""

import numpy as np

from slm_lab.lib.errors import RunError
from slm_lab.lib.spaces import Leaf, ObsSpace


class Packing:
    """Between frames [..., D] and rows of bytes that hold each part in its own dtype. Most frames need no change."""

    def __init__(self, space: ObsSpace) -> None:
        self.dtype = space.dtype
        self.parts: list[tuple[Leaf, np.dtype, slice, slice]] = []  # with its place in a frame and in a row
        start = offset = 0
        for leaf in space.leaves if any(leaf.stored_as for leaf in space.leaves) else ():
            dtype = np.dtype(leaf.stored_as or space.dtype)
            end, last = start + leaf.size, offset + leaf.size * dtype.itemsize
            self.parts.append((leaf, dtype, slice(start, end), slice(offset, last)))
            start, offset = end, last

    def pack(self, frames: np.ndarray) -> np.ndarray:
        if not self.parts:
            return frames
        packed = [frames[..., place].astype(dtype, order="C") for _, dtype, place, _ in self.parts]
        for (leaf, _, place, _), part in zip(self.parts, packed, strict=True):
            if leaf.stored_as and (lost := frames[..., place][part != frames[..., place]]).size:
                cause = f"{leaf.name} holds {lost[0]:g}, which does not fit the {leaf.stored_as} of its space"
                raise RunError(f"{cause}. Declare it as a Box of float32.")
        return np.concatenate([part.view(np.uint8) for part in packed], -1)

    def unpack(self, rows: np.ndarray) -> np.ndarray:
        if not self.parts:
            return rows
        return np.concatenate([rows[..., place].view(dtype) for _, dtype, _, place in self.parts], -1, dtype=self.dtype)
