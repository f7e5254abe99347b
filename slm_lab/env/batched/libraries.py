"""Fixes and checks for the vector environments of Gymnasium, ALE and ManiSkill."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from slm_lab.env.contract import BrokenContract, layers_of

_ALE_DEFAULTS = {"reward_clipping": True, "episodic_life": False, "life_loss_info": False}
_NUMERIC = (int, float, np.generic, np.ndarray, list, tuple)
_gymnasiums_add_info = VectorEnv._add_info


def patch_info_batching() -> None:
    """Keeps Gymnasium from casting every environment's entry of `info` to the type of the first one's.

    The class is patched, so that a vector inside a user's own object is reached too, and its attributes stay plain.
    """
    VectorEnv._add_info = _add_info_widening  # type: ignore[method-assign, assignment]


def _add_info_widening(vector: Any, infos: dict[str, Any], info: dict[str, Any], row: int) -> dict[str, Any]:
    for key, value in info.items():
        column = infos.get(key)
        if not isinstance(column, np.ndarray) or column.dtype.kind not in "biuf":
            continue
        dtype = np.asarray(value).dtype if isinstance(value, _NUMERIC) else np.dtype(object)
        if dtype != column.dtype and dtype.kind in "biuf":
            infos[key] = column.astype(np.promote_types(column.dtype, dtype), copy=False)
        elif dtype != column.dtype and column.ndim == 1:
            infos[key] = column.astype(object)
    return _gymnasiums_add_info(vector, infos, info, row)


def is_ale_vector(env: Any) -> bool:
    return any(cls.__name__ == "AtariVectorEnv" for cls in type(env).__mro__)


def refuse_misleading(env: Any) -> None:
    """Refuses a library's vector that would give other returns, or other physics, than the task's."""
    inner = layers_of(env)[-1]
    if is_ale_vector(inner):
        settings = _ALE_DEFAULTS | (inner.spec.kwargs if inner.spec else {})  # the vector itself does not keep them
        if any(settings[name] for name in _ALE_DEFAULTS):
            raise BrokenContract(
                "ALE's vector environment clips rewards by default, and can end episodes at a lost life, so returns "
                "would not be game scores. Set env.name to the game's id, such as ALE/Pong-v5, which trains on the "
                "same vector environment. Or call gymnasium.make_vec with reward_clipping=False, and without "
                "episodic_life or life_loss_info."
            )
    if getattr(getattr(inner, "unwrapped", inner), "gpu_sim_enabled", None) is False:
        raise BrokenContract(
            "ManiSkill uses its CPU backend for one environment and its GPU backend for several, and the lab makes "
            'both sizes, so the physics would differ. Pass sim_backend="physx_cuda". To use the CPU, return one '
            "environment in ManiSkill's CPUGymWrapper, from a function that has no num_envs argument."
        )
