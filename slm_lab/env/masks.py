"""Action masks, wherever an environment keeps them: in `info`, in the observation, or behind a method."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from slm_lab.env.contract import BrokenContract, attribute_of, layers_of
from slm_lab.env.spaces import as_choices, walk
from slm_lab.lib.actions import ActionSpace, KeyPath
from slm_lab.lib.errors import RunError
from slm_lab.lib.notices import warn
from slm_lab.process.failures import describe

UNUSED = "unused mask"  # a kind of warning
NAMES = ("action_mask", "action_masks", "legal_action_mask")
_NEAR_NAMES = (
    *("action_mask", "get_action_mask", "get_action_masks", "valid_action_mask", "legal_actions", "legal_moves"),
    *("valid_actions", "available_actions", "avail_actions", "get_legal_actions", "get_valid_actions"),
)


def with_mask(action: ActionSpace, env: Any, obs: Any, info: Mapping[str, Any]) -> ActionSpace:
    """Returns the action space with the place of its mask, if an environment that has just been reset has one."""
    discrete = as_choices(action)
    if not discrete.choices:
        return action
    candidates = [discrete.with_mask("info", (name,)) for name in NAMES if name in info]
    candidates += [discrete.with_mask("obs", path) for path in _paths_to_masks(env.observation_space)]
    if attribute_of(env, "action_masks") is not None:
        candidates.append(discrete.with_mask("method", ("action_masks",)))
    for masked in candidates:
        try:
            masked.encode_mask(raw_mask(masked, env, obs, info))
            return masked
        except Exception as error:
            if masked.mask_from == "info" and masked.mask_path == ("action_mask",):
                raise BrokenContract(f"{mask_name(masked)} cannot be used: {error}") from error
            warn(UNUSED, f"{mask_name(masked)} is not used as a mask, so any action may be taken: {describe(error)}")
    if not candidates:
        _warn_of_overlooked_mask(env, info)
    return action


def raw_mask(space: ActionSpace, env: Any, obs: Any, info: Any) -> Any:
    """Returns the mask as the environment gives it, or None."""
    if space.mask_from == "method":
        mask = attribute_of(env, "action_masks")
        return mask() if callable(mask) else mask
    if space.mask_from != "obs":
        return info.get(space.mask_path[0]) if isinstance(info, Mapping) else None
    for key in space.mask_path:
        obs = obs[key]
    return obs


def read_mask(
    space: ActionSpace, env: Any, obs: Any, info: Any, final: bool, owner: str, step: int
) -> np.ndarray | bool:
    """Returns the mask as a row. Nothing is chosen at a final observation, so a missing or empty one there is True."""
    try:
        raw = raw_mask(space, env, obs, info)
    except Exception:
        if final:  # the method may look at a next state that does not exist
            return True
        raise
    mask = None if raw is None else space.encode_mask(raw)
    if mask is not None and space.allows_an_action(mask):
        return mask
    if final or (mask is None and space.mask_from == "info_if_given"):
        return True
    fault = "is missing" if mask is None else "allows no action"
    raise RunError(f"{mask_name(space)} of {owner} {fault}, at step {step} of an episode")


def first_allowed(space: ActionSpace, masks: np.ndarray) -> np.ndarray:
    """Returns, in the environment's units, an action that each row of the masks allows."""
    actions = np.zeros((len(masks), space.size))
    if space.masked:
        parts = np.split(masks, np.cumsum(space.choices)[:-1], 1)
        actions = np.stack([part.argmax(1) for part in parts], 1)
    return space.decode(actions.reshape(len(masks), *space.shape))


def random_action(space: ActionSpace, mask: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Returns, as a flat row in the agent's units, an action that is drawn uniformly from those that a mask allows."""
    numbers = generator.uniform(-1, 1, space.size - len(space.choices))
    scores = 1 + generator.random(sum(space.choices))
    if space.masked:
        scores *= mask[: space.mask_size]
    picks = [scores[start:end].argmax() for start, end in pairwise(accumulate(space.choices, initial=0))]
    return np.array([*picks, *numbers])


def mask_name(space: ActionSpace) -> str:
    if space.mask_from == "method":
        return "action_masks()"
    return ("obs" if space.mask_from == "obs" else "info") + "".join(f'["{key}"]' for key in space.mask_path)


def _warn_of_overlooked_mask(env: Any, info: Mapping[str, Any]) -> None:
    if _paths_to_masks(getattr(layers_of(env)[-1], "observation_space", None)):
        warn(
            UNUSED,
            "a wrapper hides the action mask in the observation, so any action may be taken. Remove the wrapper, or "
            'also return the mask as info["action_mask"].',
        )
        return
    for name in _NEAR_NAMES:
        if name in info or attribute_of(env, name) is not None:
            hint = 'Return a 0 or 1 for each action as info["action_mask"], or from action_masks().'
            warn(UNUSED, f"{name} is not used as a mask, so any action may be taken. {hint}")
            return


def _paths_to_masks(space: Any) -> list[KeyPath]:
    return [path for path, _ in walk(space) if path and path[-1] in NAMES]
