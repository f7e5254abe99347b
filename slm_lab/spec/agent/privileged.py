"""`agent.privileged_obs`: the observations that only critics see."""

from typing import Annotated, Any

from pydantic import Field

from slm_lab.env.masks import mask_name
from slm_lab.lib.errors import SpecError, suggest
from slm_lab.lib.keys import Keys
from slm_lab.lib.privileged import Entry, Privileged, dotted, parts_of, position_of
from slm_lab.lib.spaces import ObsSpace, Spaces
from slm_lab.net.bodies import MOST_NUMBERS

KEY = "agent.privileged_obs"
Position = Annotated[int, Field(ge=0, le=MOST_NUMBERS)]


class PrivilegedKeys(Keys, frozen=True):
    privileged_obs: tuple[Position | str, ...] = Field(
        (),
        max_length=10_000,
        description="The observations that [only the critics see](environments.md#privileged-observations), as "
        "indices into a flat observation or as keys of a Dict. Default: the same as in the run that "
        "`agent.init_from` names.",
    )


def read_privileged(value: Any, spaces: Spaces) -> tuple[Entry, ...]:
    """Returns the entries in a fixed order. Each must be in some agent's observation."""
    if value is None:
        return ()
    entries = set(PrivilegedKeys.parse({"privileged_obs": value}, "agent").privileged_obs)
    ordered = tuple(sorted(entries, key=lambda entry: (isinstance(entry, str), entry)))
    if not ordered:
        return ()
    observations = list(dict.fromkeys(group.obs for group in spaces.groups))
    parts = [name for space in observations for name in parts_of(space)]
    for entry in ordered:
        if entry not in parts and all(position_of(space, entry) is None for space in observations):
            raise SpecError(KEY, _why_not_found(entry, parts, observations))
    for group in spaces.groups:
        _check_group(group, ordered)
    return ordered


def _why_not_found(entry: Entry, parts: list[str], observations: list[ObsSpace]) -> str:
    shown = repr(entry)[:80]
    if not parts:
        if all(space.has_images for space in observations):
            return (
                "the observation is one image. Use a Dict observation, with the critics' extra inputs as separate "
                "parts."
            )
        size = max(space.frame_size for space in observations)
        return f"the observation is flat, so the entries must be positions from 0 to {size - 1}, not {shown}"
    if isinstance(entry, int):
        names = ", ".join(f'"{name}"' for name in list(dict.fromkeys(parts))[:12])
        return f'the observation has parts, so name them ({names}), or a position in one, as in "{parts[-1]}.0"'
    name, _, number = entry.rpartition(".")
    if name in parts and number.isdecimal():
        return (
            f"'{name}' has no position {number[:20]}. Positions count from 0, and images and texts have no positions."
        )
    return f"the observation has no part {shown}. {suggest(entry, dict.fromkeys(parts))}".strip()


def _check_group(spaces: Spaces, entries: tuple[Entry, ...]) -> None:
    """Refuses entries that no network would see, or without which an agent group's policy could not act."""
    space = spaces.obs
    privileged = Privileged.of(space, entries)
    hidden = Privileged(positions=frozenset(space.hidden)).mask(space)
    places = list(space.places.values())
    if hidden[list(privileged.positions)].any() or any(hidden[places[leaf]].all() for leaf in privileged.leaves):
        raise SpecError(
            KEY, "lists observations that env.hide_obs also hides from the critics. Remove them from env.hide_obs."
        )
    if (privileged.mask(space) | hidden).all():
        raise SpecError(KEY, "hides the whole observation from the policy")
    action = spaces.action
    if action.masked and action.mask_from == "obs" and privileged.reaches(space, dotted(action.mask_path)):
        raise SpecError(
            KEY,
            f"includes the action mask {mask_name(action)}, which the policy needs. Remove that part from the list.",
        )
