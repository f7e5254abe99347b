"""The names of the numbers in an observation and in an action, such as `obs.soc`, `obs.goal.1` and `action.0`."""

from collections.abc import Sequence

import numpy as np

from slm_lab.lib.actions import ActionSpace, KeyPath
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import ObsSpace, Spaces


def obs_columns(space: ObsSpace, names: Sequence[str] = ()) -> dict[int, str]:
    """Returns a name for each position in a frame, but for those of images and text. `names` is `meta.obs_names`."""
    columns: dict[int, str] = {}
    for leaf, place in zip(space.leaves, space.places.values(), strict=True):
        if not (leaf.layout or leaf.text):
            columns.update(enumerate(_numbered(leaf.name, leaf.shape), place.start))
    return _renamed(columns, "obs", names)


def action_columns(space: ActionSpace, names: Sequence[str] = ()) -> dict[int, str]:
    """Returns a name for each position in an action's row, in the space's own order. `names` is `meta.action_names`."""
    columns: dict[int, str] = {} if space.parts else dict(enumerate(_numbered("action", space.env_shape)))
    for part in space.parts:
        columns.update(enumerate(_numbered(part.name, part.shape), part.start))
    return _renamed(columns, "action", names)


def check_names(spaces: Spaces, obs_names: Sequence[str], action_names: Sequence[str]) -> None:
    """Refuses names that do not fit the spaces of every agent."""
    for group in spaces.groups:
        if obs_names:
            paths = [leaf.path for leaf in group.obs.leaves]
            _check("meta.obs_names", obs_names, "an observation", paths, len(obs_columns(group.obs)))
        if action_names:
            paths = [part.path for part in group.action.parts]
            _check("meta.action_names", action_names, "an action", paths, group.action.size)


def _check(key: str, names: Sequence[str], whole: str, paths: list[KeyPath], count: int) -> None:
    if any(isinstance(step, str) for path in paths for step in path):
        raise SpecError(key, f"{whole} is a Dict, so its keys are used as the names. Remove this key from the spec.")
    if not count:
        raise SpecError(key, f"{whole} is an image, and pixels cannot be named. Remove this key from the spec.")
    if len(names) != count:
        raise SpecError(key, f"has {len(names):,} name(s), but {whole} has {count:,} number(s)")


def _numbered(name: str, shape: tuple[int, ...]) -> list[str]:
    """Returns a name for each element of an array. A part with one element needs no number."""
    if "." in name and np.prod(shape) == 1:
        return [name]
    return [".".join([name, *map(str, index)]) for index in np.ndindex(shape or (1,))]


def _renamed(columns: dict[int, str], prefix: str, names: Sequence[str]) -> dict[int, str]:
    if not names:
        return columns
    return {position: f"{prefix}.{name}" for position, name in zip(columns, names, strict=True)}
