"""The `state()` of a PettingZoo environment, as the parts that a central critic reads."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from slm_lab.env.contract import read_part
from slm_lab.env.spaces import CODES, image_layout
from slm_lab.lib.actions import KeyPath
from slm_lab.lib.spaces import Leaf

_MOST_PIXELS = 84 * 84  # of a picture. Every agent's row of a rollout holds it twice.


def state_of(env: Any) -> Any:
    """Returns an environment's state, or None if it has no such method. PettingZoo's rps has a dict of that name."""
    if not callable(getattr(getattr(env, "unwrapped", env), "state", env.reset)):
        return None
    try:
        return env.state()
    except (AttributeError, NotImplementedError):
        return None


def describe_state(state: Any, path: KeyPath = ()) -> Iterator[Leaf]:
    """Yields a leaf for each array of numbers in a state."""
    with suppress(ValueError):  # a tuple of unlike parts
        part = np.asarray(state)
        if part.dtype.kind in "biuf" and part.size:
            yield _describe_part(part, path)
            return
    if isinstance(state, Mapping | tuple | list):
        items = state.items() if isinstance(state, Mapping) else enumerate(state)
        for key, item in items:
            yield from describe_state(item, (*path, key))


def read_state(leaves: tuple[Leaf, ...], state: Any) -> list[np.ndarray]:
    """Returns the parts of a state, each flat. A part that has gone from a dict, as its agent may have, is zeros."""
    parts = []
    for leaf in leaves:
        try:
            part = leaf.within(state)
        except KeyError:
            part = np.zeros(leaf.shape)
        part = _shrunk(np.asarray(part), leaf) if leaf.layout else np.ravel(part)
        parts.append(read_part(leaf.model_copy(update={"path": ()}) if leaf.path else leaf, part, "state").ravel())
    return parts


def _describe_part(part: np.ndarray, path: KeyPath) -> Leaf:
    """Returns the leaf for one array of the state. An image keeps its axes, and is shrunk if it is large."""
    is_bytes = part.dtype == np.uint8
    layout = image_layout(part.shape, is_bytes, "auto")
    sizes = dict(zip(layout or "", part.shape, strict=False))
    area = prod(sizes.get(side, 1) for side in "hw")
    if not layout or not (area > _MOST_PIXELS or (is_bytes and part.max() >= CODES)):
        return Leaf(path=path, shape=(part.size,))
    scale = min(_MOST_PIXELS / area, 1) ** 0.5
    shape = tuple(size if axis == "c" else max(round(size * scale), 1) for axis, size in sizes.items())
    return Leaf(path=path, shape=shape, layout=layout, pixels=is_bytes)


def _shrunk(picture: np.ndarray, leaf: Leaf) -> np.ndarray:
    """Returns a picture in the leaf's shape, with each pixel the mean of those that it stands for."""
    for axis, (size, wanted) in enumerate(zip(picture.shape, leaf.shape, strict=False)):
        if size > wanted:
            edges = np.arange(wanted + 1) * size // wanted
            sums = np.add.reduceat(picture, edges[:-1], axis, dtype=float)
            picture = (sums.swapaxes(axis, -1) / np.diff(edges)).swapaxes(axis, -1)
    return picture.round() if leaf.pixels else picture
