"""EnvPool's environments, as a vector that is reset on request, so that no step is spent on a reset."""

import warnings
from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeGuard

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.env.spaces import MissionBytes
from slm_lab.lib.errors import SpecError, match_name, suggest

_REFUSED = {
    "batch_size": "an asynchronous pool is not supported",
    "seed": "seeds come from meta.random_seed",
    "env_seed": "seeds come from meta.random_seed",
    "episodic_life": "returns would cover single lives, not whole games. Set env.life_loss_info instead",
    "reward_clip": "returns would be sums of clipped rewards. Set env.reward_scale to sign instead",
}


def pool_entry(task: str) -> EnvSpec:
    """Returns a registry entry for a task. The lab stacks Atari's frames, so that replay holds each of them once."""
    envpool = import_module("envpool")
    tasks = envpool.list_all_envs()
    known = match_name(task, tasks)
    if known is None:
        raise SpecError("env.name", f"EnvPool has no environment '{task}'. {suggest(task, tasks)}".strip())
    try:
        config = envpool.make_spec(known).config
    except ImportError as error:
        raise SpecError("env.name", f"EnvPool's {known} cannot be loaded: {error}") from None
    if config.max_num_players > 1:
        raise SpecError(
            "env.name", f"EnvPool's {known} has several players, but only its single-player environments are supported"
        )
    kwargs = {"id": known} | ({"stack_num": 1} if hasattr(config, "episodic_life") else {})
    limit = config.max_episode_steps if config.max_episode_steps < 2**31 - 1 else None
    entry = EnvSpec(
        "envpool/Task", vector_entry_point=f"{__name__}:EnvPoolVector", max_episode_steps=limit, kwargs=kwargs
    )
    entry.id = f"envpool/{known}"  # the constructor refuses a second slash
    return entry


def is_pool(registered: EnvSpec | None) -> TypeGuard[EnvSpec]:
    return registered is not None and registered.vector_entry_point == f"{__name__}:EnvPoolVector"


def pool_arguments(registered: EnvSpec) -> dict[str, set[str]]:
    config = import_module("envpool").make_spec(registered.kwargs["id"]).config
    return {name: {type(value).__name__} for name, value in config._asdict().items()}


class EnvPoolVector(VectorEnv[Any, Any, Any]):
    """An EnvPool task as a Gymnasium vector. EnvPool fixes seeds at creation, so a seeded reset makes a new pool."""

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
        self.single_observation_space = observations = _corrected_space(spec.gymnasium_observation_space)
        self.single_action_space = actions = _integer_box_as_choices(_corrected_space(spec.gymnasium_action_space))
        # A mask with an axis for each element allows combinations of them, so each combination is one action.
        mask = observations.get("action_mask") if isinstance(observations, spaces.Dict) else None
        self.combined: spaces.MultiDiscrete | None = None
        if isinstance(actions, spaces.MultiDiscrete) and mask is not None and mask.shape == tuple(actions.nvec):
            self.combined = actions
            self.single_action_space = spaces.Discrete(actions.nvec.prod())
        self.id = id
        self.num_envs = num_envs
        self.config = config
        self.pool: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options:
            ids = np.flatnonzero(options["reset_mask"]).astype(np.int32)
            obs, info = self.pool.reset(ids)
            return self._spread(_with_an_allowed_action(obs), info["env_id"]), self._spread(info, info["env_id"])
        if seed is not None or self.pool is None:
            self.close_extras()
            seeds = (np.random.SeedSequence(seed).generate_state(self.num_envs) >> 1).tolist()  # or pools would overlap
            drawing = {"render_mode": self.render_mode} if self.render_mode else {}
            make = import_module("envpool").make_gymnasium
            self.pool = make(self.id, num_envs=self.num_envs, seed=seeds, **self.config, **drawing)
        obs, info = self.pool.reset()
        return _with_an_allowed_action(obs), info

    def step(self, actions: Any) -> Any:
        if self.combined is not None and actions.ndim == 1:
            elements = np.stack(np.unravel_index(actions, tuple(self.combined.nvec)), 1)
            actions = (self.combined.start + elements).astype(self.combined.dtype)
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


def _with_an_allowed_action(obs: Any) -> Any:
    """Allows every action at a start that has none. Jumanji's mazes can wall the agent in, and any move ends those."""
    if not (isinstance(obs, dict) and "action_mask" in obs):
        return obs
    mask = obs["action_mask"]
    is_stuck = ~mask.any(tuple(range(1, mask.ndim)), keepdims=True)
    return obs | {"action_mask": mask | is_stuck}


def _corrected_space(space: Any, name: str = "") -> Space[Any]:
    """Returns a space of EnvPool's as Gymnasium would declare it. The least positive float stands for no bound."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _corrected_space(part, key)) for key, part in space.items()])
    if name == "mission":
        return MissionBytes(0, 255, space.shape, np.uint8)
    if isinstance(space, spaces.Box) and space.low.dtype.kind == "f":
        low = np.where(space.low == np.finfo(space.low.dtype).tiny, -np.inf, space.low)
        return spaces.Box(low, space.high, dtype=space.low.dtype.type)
    return space


def _integer_box_as_choices(space: Space[Any]) -> Space[Any]:
    """EnvPool has no MultiDiscrete, and declares such actions as a Box of integers."""
    if isinstance(space, spaces.Box) and space.low.dtype.kind in "iu":
        return spaces.MultiDiscrete(space.high - space.low + 1, space.low.dtype.type, start=space.low)
    return space
