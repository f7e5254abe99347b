"""Gymnasium spaces, as the plain descriptions that agents are built from."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from slm_lab.env.contract import read_part
from slm_lab.env.keys import EnvKeys
from slm_lab.lib.actions import ActionPart, ActionSpace, Keys
from slm_lab.lib.alerts import warn
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import Layout, Leaf, ObsSpace
from slm_lab.lib.text import SLOTS

NO_BOUND = 1e18  # bounds such as the largest float32 stand for none, and scaling by them would overflow
_CODES = 32  # above any of MiniGrid's, and below the brightest pixel of any picture of it
_WORTH_PACKING = 16  # numbers in a part; with fewer, unpacking it costs more than its bytes


def describe_observations(space: Space[Any], keys: EnvKeys, example: Any = None) -> ObsSpace:
    """Parts are stored in their declared dtypes only where an `example` from the environment bears those out."""
    found = list(_leaves(space, (), keys))
    if not found:
        raise SpecError("env.name", "the observation space is empty")
    leaves = tuple(leaf for leaf, _ in found)
    if keys.image_layout not in ("auto", "none") and not any(leaf.layout for leaf in leaves):
        raise SpecError("env.image_layout", f"no part of the observation has {len(keys.image_layout)} dimensions")
    in_image = [bool(leaf.layout) for leaf in leaves for _ in range(leaf.size)] if keys.hide_obs else []
    if any(i >= len(in_image) or in_image[i] for i in keys.hide_obs):
        raise SpecError("env.hide_obs", f"must be positions outside images, from 0 to {len(in_image) - 1}")
    if keys.hide_obs and len(set(keys.hide_obs)) == len(in_image):
        raise SpecError("env.hide_obs", "hides the whole observation")
    dtype: Any = "uint8" if all(own == np.uint8 for _, own in found) else "float32"
    described = ObsSpace(leaves=leaves, dtype=dtype, stack=keys.frame_stack, hidden=keys.hide_obs)
    if example is None:
        return described
    leaves = tuple(_packed(leaf, own, dtype, example) for leaf, own in found)
    if any(map(_is_a_mission, _inner(space).values())):
        leaves = tuple(_with_codes(leaf, example) for leaf in leaves)
    return described.model_copy(update={"leaves": leaves})


def _packed(leaf: Leaf, own: np.dtype, whole: str, example: Any) -> Leaf:
    given, sides = read_part(leaf, example, "reset"), leaf.read(example).squeeze().shape
    if min(len(sides), given.squeeze().ndim) > 1 and sides != given.squeeze().shape:
        hint = "Its numbers are read in the order given; mend the space."
        warn(f"shape of {leaf.name}", f"{leaf.name} has the shape {sides}, and its space declares {leaf.shape}. {hint}")
    if own.itemsize >= np.dtype(whole).itemsize or leaf.size < _WORTH_PACKING:
        return leaf
    fits = given.dtype == own or (given.dtype.kind in "biu" and np.array_equal(given, given.astype(own)))
    return leaf.model_copy(update={"stored_as": own.name}) if fits else leaf


def _leaves(space: Space[Any], path: tuple[str | int, ...], keys: EnvKeys) -> Iterator[tuple[Leaf, np.dtype]]:
    """Each array of an observation, and a dtype that its values fit in."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in _inner(space).items():
            yield from _leaves(part, (*path, key), keys)
    elif path and is_text(space):
        leaf = Leaf(path=path, shape=(SLOTS,), text=True)
        if not _is_a_mission(space):
            warn(
                f"text of {leaf.name}", f"{leaf.name} is read as a bag of words, which suits a short instruction alone."
            )
        yield leaf, np.dtype(np.uint8)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts, start = _choices(space), np.ravel(space.start)
        leaf = Leaf(path=path, shape=space.shape or (), categories=counts, start=tuple(start.tolist()))
        yield leaf, np.dtype(np.uint8 if start.min() >= 0 and (start + counts).max() <= 256 else np.int64)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        is_box = isinstance(space, spaces.Box)
        pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8 and bool((space.high == 255).all())
        layout = _layout(space.shape, pixels, keys.image_layout)
        leaf = Leaf(path=path, shape=space.shape, layout=layout, pixels=pixels and len(space.shape) > 1)
        yield leaf, np.dtype(space.dtype if is_box and space.dtype != np.bool_ else np.uint8)
    else:
        raise SpecError(
            "env.name",
            f"observations of {type(space).__name__} are not supported. Wrap the environment so that it gives "
            "Box, Discrete, MultiDiscrete or MultiBinary observations, or a Dict or Tuple of them.",
        )


def is_text(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Text) or _is_a_mission(space)


def _is_a_mission(space: Space[Any]) -> bool:
    return any(cls.__name__ == "MissionSpace" for cls in type(space).__mro__)


def _with_codes(leaf: Leaf, example: Any) -> Leaf:
    """MiniGrid declares its grid as pixels, but it holds small codes, which dividing by 255 would all but erase."""
    return leaf.model_copy(update={"pixels": False}) if leaf.pixels and leaf.read(example).max() < _CODES else leaf


def _layout(shape: tuple[int, ...], pixels: bool, chosen: Any) -> Layout | None:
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
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _joined(space)
    common: dict[str, Any] = {"env_shape": space.shape, "env_dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        low, high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
        low, high = np.where(low < -NO_BOUND, -np.inf, low), np.where(high > NO_BOUND, np.inf, high)
        return ActionSpace(kind="continuous", low=tuple(low.tolist()), high=tuple(high.tolist()), **common)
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


def _joined(space: Space[Any]) -> ActionSpace:
    """Parts that are all discrete, or all continuous, make an action of that kind."""
    found = dict(_within(space, ()))
    own = {path: describe_actions(one) for path, one in found.items() if not _inner(one)}
    ordered = dict(sorted(own.items(), key=lambda item: item[1].has_numbers))
    starts = dict(zip(ordered, accumulate((one.size for one in ordered.values()), initial=0), strict=False))
    choices, low = (tuple(x for one in ordered.values() for x in getattr(one, name)) for name in ("choices", "low"))
    bounds = tuple(x for one in ordered.values() for x in one.high)
    kind: Any = "discrete" if len(choices) == 1 else "multi_discrete"
    return ActionSpace(
        kind=("mixed" if choices else "continuous") if bounds else kind,
        env_shape=(len(low),),
        env_dtype="float64" if bounds else "int64",
        choices=choices,
        low=low,
        high=(*(start + count - 1 for start, count in zip(low, choices, strict=False)), *bounds) if bounds else (),
        parts=tuple(
            ActionPart(path=path, shape=one.env_shape, dtype=one.env_dtype, start=starts[path])
            for path, one in own.items()
        ),
        tuples=tuple(path for path, one in found.items() if isinstance(one, spaces.Tuple)),
    )


def _within(space: Space[Any], path: Keys) -> Iterator[tuple[Keys, Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple) and not _inner(space):
        raise SpecError("env.name", "the action space has an empty Dict or Tuple")
    yield path, space
    for key, part in _inner(space).items():
        yield from _within(part, (*path, key))


def _inner(space: Space[Any]) -> dict[str | int, Space[Any]]:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return dict(space.items()) if isinstance(space, spaces.Dict) else {}


def _choices(space: spaces.Discrete[Any] | spaces.MultiDiscrete | spaces.MultiBinary) -> tuple[int, ...]:
    if isinstance(space, spaces.MultiBinary):
        return (2,) * int(np.prod(space.shape))
    return tuple(np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist())
