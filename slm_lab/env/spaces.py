"""Gymnasium spaces, as the plain descriptions that agents are built from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from slm_lab.env.contract import read_part
from slm_lab.env.keys import EnvKeys
from slm_lab.lib.actions import ActionPart, ActionSpace, KeyPath
from slm_lab.lib.errors import SpecError
from slm_lab.lib.notices import warn
from slm_lab.lib.spaces import SLOTS, Layout, Leaf, ObsSpace

NO_BOUND = 1e18  # bounds such as the largest float32 stand for none, and scaling by them would overflow
CODES = 32  # above any of MiniGrid's, and below the brightest pixel of any picture of it
_WORTH_PACKING = 16  # numbers in a part; with fewer, unpacking it costs more than its bytes
_CONTAINERS = spaces.Dict | spaces.Tuple


class MissionBytes(spaces.Box):
    """A MiniGrid mission as EnvPool gives it: the bytes of its text."""


def walk(space: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields a space and every space inside it, each with its path. A container comes before its parts."""
    yield path, space
    if isinstance(space, _CONTAINERS):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from walk(part, (*path, key))


def is_text(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Text) or _is_mission(space)


def describe_observations(space: Space[Any], keys: EnvKeys, example: Any = None) -> ObsSpace:
    """Returns the flat layout of an observation space.

    A part is stored in its declared dtype only if an `example` observation fits that dtype.
    """
    parts = {path: part for path, part in walk(space) if not isinstance(part, _CONTAINERS)}
    dtypes = dict(_describe_leaf(part, path, keys) for path, part in parts.items())
    leaves = list(dtypes)
    if not leaves:
        raise SpecError("env.name", "the observation space is empty")
    if keys.image_layout not in ("auto", "none") and not any(leaf.layout for leaf in leaves):
        raise SpecError("env.image_layout", f"no part of the observation has {len(keys.image_layout)} dimensions")
    if keys.hide_obs:
        in_image = np.repeat([bool(leaf.layout) for leaf in leaves], [leaf.size for leaf in leaves])
        if any(i >= len(in_image) or in_image[i] for i in keys.hide_obs):
            raise SpecError("env.hide_obs", f"must be positions outside images, from 0 to {len(in_image) - 1}")
        if len(set(keys.hide_obs)) == len(in_image):
            raise SpecError("env.hide_obs", "hides the whole observation")

    frame_dtype: Any = "uint8" if all(dtype == np.uint8 for dtype in dtypes.values()) else "float32"
    if example is not None:
        leaves = [_packed(leaf, dtypes[leaf], frame_dtype, example) for leaf in leaves]
        if any(len(path) == 1 and _is_mission(part) for path, part in parts.items()):
            leaves = [_with_codes(leaf, example) for leaf in leaves]
    return ObsSpace(leaves=tuple(leaves), dtype=frame_dtype, stack=keys.frame_stack, hidden=keys.hide_obs)


def _describe_leaf(space: Space[Any], path: KeyPath, keys: EnvKeys) -> tuple[Leaf, np.dtype]:
    """Returns one array of an observation, and a dtype that its values fit in."""
    if path and is_text(space):
        leaf = Leaf(path=path, shape=(SLOTS,), text=True)
        if not _is_mission(space):
            warn(
                "text of",
                f"{leaf.name} is text and is encoded as a bag of words, which works well only for short instructions.",
                leaf.name,
            )
        return leaf, np.dtype(np.uint8)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = _choices(space)
        start = np.ravel(space.start)
        leaf = Leaf(path=path, shape=space.shape or (), categories=counts, start=tuple(start.tolist()))
        return leaf, np.dtype(np.uint8 if start.min() >= 0 and (start + counts).max() <= 256 else np.int64)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8 and bool((space.high == 255).all())
        layout = image_layout(space.shape, pixels, keys.image_layout)
        leaf = Leaf(path=path, shape=space.shape, layout=layout, pixels=pixels and len(space.shape) > 1)
        return leaf, np.dtype(space.dtype if isinstance(space, spaces.Box) and space.dtype != np.bool_ else np.uint8)
    raise SpecError(
        "env.name",
        f"observations of {type(space).__name__} are not supported. Wrap the environment so that it gives "
        "Box, Discrete, MultiDiscrete or MultiBinary observations, or a Dict or Tuple of them.",
    )


def _packed(leaf: Leaf, dtype: np.dtype, frame_dtype: str, example: Any) -> Leaf:
    """Returns the leaf, marked to be stored as `dtype` if that saves room and the example fits it."""
    part = read_part(leaf, example, "reset")
    sides = leaf.read(example).squeeze().shape
    if min(len(sides), part.squeeze().ndim) > 1 and sides != part.squeeze().shape:
        warn(
            "shape of",
            f"{leaf.name} has the shape {sides}, but the observation space declares {leaf.shape}. The values are "
            "reshaped without being reordered. Fix the observation space.",
            leaf.name,
        )
    if dtype.itemsize >= np.dtype(frame_dtype).itemsize or leaf.size < _WORTH_PACKING:
        return leaf
    fits = part.dtype == dtype or (part.dtype.kind in "biu" and np.array_equal(part, part.astype(dtype)))
    return leaf.model_copy(update={"stored_as": dtype.name}) if fits else leaf


def _is_mission(space: Space[Any]) -> bool:
    return isinstance(space, MissionBytes) or any(cls.__name__ == "MissionSpace" for cls in type(space).__mro__)


def _with_codes(leaf: Leaf, example: Any) -> Leaf:
    """MiniGrid declares its grid as pixels, but it holds small codes, which dividing by 255 would all but erase."""
    return leaf.model_copy(update={"pixels": False}) if leaf.pixels and leaf.read(example).max() < CODES else leaf


def image_layout(shape: tuple[int, ...], pixels: bool, chosen: Any) -> Layout | None:
    """Returns the order of an image's axes, as `chosen` or guessed from the shape, or None if it is no image."""
    if chosen != "auto":
        return chosen if chosen != "none" and len(shape) == len(chosen) else None
    if len(shape) == 2:
        return "hw" if pixels and min(shape) >= 8 else None
    if len(shape) != 3 or sorted(shape)[1] < 3:
        return None
    if (shape[0] == shape[1]) != (shape[1] == shape[2]):  # the two equal sides are the height and the width
        return "hwc" if shape[0] == shape[1] else "chw"
    return "chw" if shape[0] < shape[2] else "hwc"


def describe_actions(space: Space[Any]) -> ActionSpace:
    """Returns the flat layout of an action space."""
    if isinstance(space, _CONTAINERS):
        return _describe_nested_actions(space)
    common: dict[str, Any] = {"env_shape": space.shape, "env_dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        low = [-np.inf if bound < -NO_BOUND else bound for bound in space.low.astype(float).ravel().tolist()]
        high = [np.inf if bound > NO_BOUND else bound for bound in space.high.astype(float).ravel().tolist()]
        return ActionSpace(kind="continuous", low=tuple(low), high=tuple(high), **common)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        choices = _choices(space)
        start = (0,) * len(choices) if isinstance(space, spaces.MultiBinary) else tuple(np.ravel(space.start).tolist())
        kind: Any = "discrete" if isinstance(space, spaces.Discrete) else "multi_discrete"
        return ActionSpace(kind=kind, choices=choices, low=start, **common)
    raise SpecError(
        "env.name",
        f"actions of {type(space).__name__} are not supported. Wrap the environment so that it takes "
        "Discrete, Box, MultiDiscrete or MultiBinary actions, or a Dict or Tuple of them.",
    )


def as_choices(action: ActionSpace) -> ActionSpace:
    """Returns a Box of bounded integers as discrete elements, which a mask can apply to. Other spaces are unchanged."""
    if action.kind != "continuous" or np.dtype(action.env_dtype).kind not in "iu" or not action.bounded:
        return action
    choices = tuple(int(high - low) + 1 for low, high in zip(action.low, action.high, strict=True))
    kind = "discrete" if len(choices) == 1 else "multi_discrete"
    return action.model_copy(update={"kind": kind, "choices": choices, "high": ()})


def _describe_nested_actions(space: Space[Any]) -> ActionSpace:
    """Returns the layout of a Dict or Tuple action, which is `mixed` if it has discrete and continuous parts."""
    nest = dict(walk(space))
    if any(isinstance(part, _CONTAINERS) and not len(part) for part in nest.values()):
        raise SpecError("env.name", "the action space has an empty Dict or Tuple")
    leaves = {path: describe_actions(part) for path, part in nest.items() if not isinstance(part, _CONTAINERS)}
    parts = {}
    choices: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    for path, leaf in sorted(leaves.items(), key=lambda item: item[1].has_numbers):
        parts[path] = ActionPart(path=path, shape=leaf.env_shape, dtype=leaf.env_dtype, start=len(low))
        choices += leaf.choices
        low += leaf.low
        high += leaf.high or tuple(start + count - 1 for start, count in zip(leaf.low, leaf.choices, strict=True))

    has_numbers = len(low) > len(choices)
    kind: Any = "discrete" if len(choices) == 1 else "multi_discrete"
    if has_numbers:
        kind = "mixed" if choices else "continuous"
    return ActionSpace(
        kind=kind,
        env_shape=(len(low),),
        env_dtype="float64" if has_numbers else "int64",
        choices=choices,
        low=low,
        high=high if has_numbers else (),
        parts=tuple(parts[path] for path in leaves),
        tuples=tuple(path for path, part in nest.items() if isinstance(part, spaces.Tuple)),
    )


def _choices(space: spaces.Discrete[Any] | spaces.MultiDiscrete | spaces.MultiBinary) -> tuple[int, ...]:
    if isinstance(space, spaces.MultiBinary):
        return (2,) * int(np.prod(space.shape))
    return tuple(np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist())
