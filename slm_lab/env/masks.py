"""Action masks, wherever an environment keeps them: in `info`, in the observation, or behind a method."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from slm_lab.env.contract import BrokenContract
from slm_lab.env.layers import attribute_of, layers_of
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.alerts import warn
from slm_lab.lib.errors import RunError
from slm_lab.process.user_code import describe

NAMES = ("action_mask", "action_masks")
_NEAR = (
    *("action_mask", "get_action_mask", "get_action_masks", "valid_action_mask", "legal_actions", "legal_moves"),
    *("valid_actions", "available_actions", "avail_actions", "get_legal_actions", "get_valid_actions"),
)
UNUSED = "unused mask"


def with_mask(action: ActionSpace, env: Any, obs: Any, info: Mapping[str, Any]) -> ActionSpace:
    """The space, told where the mask is, from an environment that has just been reset."""
    if action.kind == "continuous":
        return action
    found: list[tuple[str, tuple[str | int, ...]]] = [("info", (name,)) for name in NAMES if name in info]
    found += [("obs", path) for path in _paths_to_masks(env.observation_space)]
    found += [("method", ("action_masks",))] if attribute_of(env, "action_masks") is not None else []
    for mask_from, path in found:
        masked = action.model_copy(update={"masked": True, "mask_from": mask_from, "mask_path": path})
        try:
            masked.encode_mask(given_mask(masked, env, obs, info))
        except Exception as error:
            if (mask_from, path) == ("info", ("action_mask",)):
                raise BrokenContract(f"{mask_name(masked)} cannot be used: {error}") from error
            warn(UNUSED, f"{mask_name(masked)} is not used as a mask, so any action may be taken: {describe(error)}")
        else:
            return masked
    if not found and any(_paths_to_masks(getattr(layers_of(env)[-1], "observation_space", None))):
        warn(
            UNUSED,
            "a wrapper hides the action mask in the observation, so any action may be taken. "
            'Drop the wrapper, or return the mask as info["action_mask"] too.',
        )
    elif not found and (
        near := next((name for name in _NEAR if name in info or attribute_of(env, name) is not None), None)
    ):
        hint = 'Return a 0 or 1 for each action as info["action_mask"], or from action_masks().'
        warn(UNUSED, f"{near} is not used as a mask, so any action may be taken. {hint}")
    return action


def given_mask(space: ActionSpace, env: Any, obs: Any, info: Any) -> Any:
    """The mask as the environment gives it, or None."""
    if space.mask_from == "method":
        mask = attribute_of(env, "action_masks")
        return mask() if callable(mask) else mask
    if space.mask_from != "obs":
        return info.get(space.mask_path[0]) if isinstance(info, Mapping) else None
    for key in space.mask_path:
        obs = obs[key]
    return obs


def read_mask(space: ActionSpace, env: Any, obs: Any, info: Any, final: bool) -> np.ndarray | bool:
    """Nothing is chosen at a final observation, so a mask that is missing or empty there allows everything."""
    try:
        given = given_mask(space, env, obs, info)
    except Exception:
        if final:  # the method may look at a next state that does not exist
            return True
        raise
    mask = None if given is None else space.encode_mask(given)
    if mask is not None and space.allows_an_action(mask):
        return mask
    if final or (mask is None and space.mask_from == "info_if_given"):
        return True
    raise UnusableMask("is missing" if mask is None else "allows no action")


def notice_late_mask(info: Any) -> str | None:
    """The key of a mask in a step's info, for an environment that was not known to have one."""
    for name in NAMES:
        if name in info:
            hint = "Return it from reset() and from every step."
            warn(UNUSED, f'info["{name}"] first came in mid-run and is not used, so any action may be taken. {hint}')
            return name
    return None


class UnusableMask(RunError):
    pass


def mask_name(space: ActionSpace) -> str:
    if space.mask_from == "method":
        return "action_masks()"
    return ("obs" if space.mask_from == "obs" else "info") + "".join(f'["{key}"]' for key in space.mask_path)


def _paths_to_masks(space: Any) -> Iterator[tuple[str | int, ...]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from [(key,)] if key in NAMES else ((key, *rest) for rest in _paths_to_masks(part))
