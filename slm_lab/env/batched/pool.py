"""EnvPool's environments, as a vector that is reset on request, so that no step is spent on a reset."""

import warnings
from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeGuard

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.lib.errors import SpecError, match_name, suggest

_REFUSED = {
    "batch_size": "an asynchronous pool is not supported",
    "seed": "seeds come from meta.random_seed",
    "env_seed": "seeds come from meta.random_seed",
    "episodic_life": "returns would be those of single lives. Set env.life_loss_info",
    "reward_clip": "returns would be those of clipped rewards. Set env.reward_scale to sign",
}


def pool_entry(task: str) -> EnvSpec:
    """Returns a registry entry for a task. The lab stacks Atari's frames, so that replay holds each of them once."""
    envpool = import_module("envpool")
    tasks = envpool.list_all_envs()
    known = match_name(task, tasks)
    if known is None:
        raise SpecError("env.name", f"EnvPool has no environment '{task}'. {suggest(task, tasks)}".strip())
    config = envpool.make_spec(known).config
    if config.max_num_players > 1:
        raise SpecError("env.name", f"EnvPool's {known} has several players, and the lab trains one")
    kwargs = {"id": known} | ({"stack_num": 1} if hasattr(config, "episodic_life") else {})
    limit = config.max_episode_steps if config.max_episode_steps < 2**31 - 1 else None
    return EnvSpec(f"envpool/{known}", vector_entry_point=f"{__name__}:Pool", max_episode_steps=limit, kwargs=kwargs)


def is_pool(registered: EnvSpec | None) -> TypeGuard[EnvSpec]:
    return registered is not None and registered.vector_entry_point == f"{__name__}:Pool"


def pool_arguments(registered: EnvSpec) -> dict[str, set[str]]:
    config = import_module("envpool").make_spec(registered.kwargs["id"]).config
    return {name: {type(value).__name__} for name, value in config._asdict().items()}


class Pool(VectorEnv[Any, Any, Any]):
    """A pool's seeds are fixed when it is made, so each seeded reset makes another."""

    metadata = {"autoreset_mode": AutoresetMode.DISABLED}

    def __init__(self, id: str, num_envs: int, **config: Any) -> None:
        envpool = import_module("envpool")
        self.render_mode = config.pop("render_mode", None)
        known = envpool.make_spec(id).config._fields
        for name, value in config.items():
            if name in _REFUSED and value:
                raise SpecError(f"env.kwargs.{name}", f"cannot be set: {_REFUSED[name]}.")
            if name not in known:
                cause = f"EnvPool's {id} has no such setting. {suggest(name, known)}"
                raise SpecError(f"env.kwargs.{name}", cause.strip())
        spec = envpool.make_spec(id, **config)
        warnings.filterwarnings("ignore", ".*precision lowered by casting")  # in the bounds of EnvPool's own spaces
        self.single_observation_space = spec.gymnasium_observation_space
        self.single_action_space = spec.gymnasium_action_space
        self.id = id
        self.num_envs = num_envs
        self.config = config
        self.pool: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options:
            ids = np.flatnonzero(options["reset_mask"]).astype(np.int32)
            obs, info = self.pool.reset(ids)
            return self._spread(obs, info["env_id"]), self._spread(info, info["env_id"])
        if seed is not None or self.pool is None:
            self.close_extras()
            seeds = (np.random.SeedSequence(seed).generate_state(self.num_envs) >> 1).tolist()  # or pools would overlap
            drawing = {"render_mode": self.render_mode} if self.render_mode else {}
            make = import_module("envpool").make_gymnasium
            self.pool = make(self.id, num_envs=self.num_envs, seed=seeds, **self.config, **drawing)
        return self.pool.reset()

    def step(self, actions: Any) -> Any:
        return self.pool.step(actions)

    def render(self) -> Any:
        return self.pool.render()

    def close_extras(self, **kwargs: Any) -> None:
        if self.pool is not None:
            self.pool.close()

    def get_state(self) -> Any:
        raise Opaque("EnvPool cannot save its environments")

    def set_state(self, state: Any) -> None:
        raise Opaque("EnvPool cannot restore its environments")

    def _spread(self, rows: Any, ids: np.ndarray) -> Any:
        """Returns a whole batch with `rows` at `ids`, since a partial reset gives only the rows that it reset."""
        if isinstance(rows, Mapping):
            return {key: self._spread(part, ids) for key, part in rows.items()}
        whole = np.zeros((self.num_envs, *rows.shape[1:]), rows.dtype)
        whole[ids] = rows
        return whole
