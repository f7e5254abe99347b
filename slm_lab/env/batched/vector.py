"""One interface to Gymnasium's vector environments, and to objects with the same attributes."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from slm_lab.env.batched.arrays import (
    FINAL_KEYS,
    as_array,
    bad_result,
    checked_array,
    describe_value,
    info_row,
    join_infos,
    obs_row,
)
from slm_lab.env.batched.libraries import patch_info_batching, refuse_misleading
from slm_lab.env.contract import SEVERAL_REWARDS, BrokenContract, attribute_of, close_env, layers_of, unpack_reset
from slm_lab.env.keys import EnvKeys
from slm_lab.lib.errors import RunError, SpecError

Info = Mapping[str, Any]
_MODES = {"nextstep": "next_step", "samestep": "same_step", "disabled": "disabled"}


def is_vector(env: Any) -> bool:
    """Returns whether it is a `VectorEnv`, or has the attributes of one, as Isaac Lab's and ManiSkill's do."""
    if any(type(layer).__name__ == "CPUGymWrapper" for layer in layers_of(env)):  # which makes ManiSkill's ordinary
        return False
    needed = ("num_envs", "single_action_space")
    return isinstance(env, VectorEnv) or all(attribute_of(env, name) is not None for name in needed)


class Vector:
    """Wraps a vector environment, checks what it returns, and converts between its arrays and NumPy's."""

    def __init__(self, env: Any, count: int, keys: EnvKeys) -> None:
        patch_info_batching()
        refuse_misleading(env)
        self.env = env
        self.count = count
        self.keys = keys
        num_envs = attribute_of(env, "num_envs")
        if num_envs != count:
            raise BrokenContract(
                f"the environment was made with num_envs={count}, but its num_envs is {num_envs}. It must make as "
                "many instances as requested, because training and evaluation use different numbers."
            )
        for name in ("single_observation_space", "single_action_space"):
            if not isinstance(attribute_of(env, name), gym.Space):
                raise BrokenContract(f"a vector environment must have a {name}, which describes one instance")
        self.action_space = attribute_of(env, "single_action_space")
        space = attribute_of(env, "single_observation_space")
        # Isaac Lab's other groups of observations are privileged, and a deployed policy would not have them.
        has_groups = isinstance(space, gym.spaces.Dict) and "policy" in space.spaces
        self._grouped = has_groups and not isinstance(env, VectorEnv)
        self.observation_space = space["policy"] if self._grouped else space
        self.mode = _declared_mode(env, keys.name) if keys.autoreset == "auto" else keys.autoreset
        if keys.max_t and self.mode != "disabled":
            cause = (
                f"{keys.name} resets its own episodes, so the lab cannot truncate them. Pass a time limit to the "
                "environment in env.kwargs."
            )
            raise SpecError("env.max_t", cause)
        self._like: Any = None  # a tensor that it gave, if it works in those

    @property
    def seeding(self) -> str:
        """How a seed reaches its rows, as `Traits` records it."""
        return "consecutive" if type(layers_of(self.env)[-1]) in (SyncVectorEnv, AsyncVectorEnv) else "joint"

    def reset(self, seed: int | None) -> tuple[Any, Info]:
        obs, info = self._reset(seed=seed)
        first = obs
        while isinstance(first, Mapping | tuple) and len(first):
            first = next(iter(first.values() if isinstance(first, Mapping) else first))
        self._like = first if hasattr(first, "new_tensor") else None
        return obs, info

    def restart(self, over: np.ndarray) -> tuple[Any, Info]:
        """Resets the environments whose episodes are `over`. Gymnasium and ManiSkill name them in different ways."""
        options = {"reset_mask": over.copy()}
        if not isinstance(getattr(self.env, "unwrapped", self.env), VectorEnv):
            options["env_idx"] = self._as_env_array(np.flatnonzero(over))
        return self._reset(options=options)

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        outcome = self.env.step(self._as_env_array(actions))
        if not (isinstance(outcome, tuple | list) and len(outcome) == 5):
            returned = f"{len(outcome)} values" if isinstance(outcome, tuple | list) else describe_value(outcome)
            five = "observations, rewards, terminated, truncated and info"
            raise BrokenContract(f"step() returned {returned}, but must return five: {five}")
        obs, reward, terminated, truncated, info = outcome
        info = self._batched_info(info, "step")
        shape = tuple(getattr(reward, "shape", ()))
        if len(shape) == 2 and shape[0] == self.count and shape[1] > 1:
            raise bad_result("step", reward, "the rewards", f"one number for each environment. {SEVERAL_REWARDS}")
        rewards = checked_array(reward, (self.count,), "step", "the rewards")
        if rewards.dtype.kind == "b" and as_array(terminated).dtype.kind == "f":
            raise bad_result("step", reward, "the rewards", "numbers. Rewards come second, and terminated third")
        flags = self._flags(terminated, "terminated"), self._flags(truncated, "truncated")
        return self._policy_obs(obs), rewards.astype(float), *flags, info

    def final_obs(self, info: Info) -> Any:
        """Returns a same-step vector's final observations, as a batch or as objects, or None if it gives none."""
        if self.keys.final_obs == "none":
            return None
        final_keys = FINAL_KEYS if self.keys.final_obs == "auto" else (self.keys.final_obs,)
        for key in final_keys:
            if info.get(key) is not None:
                return self._policy_obs(info[key])
        held = ", ".join(str(key) for key in info if not str(key).startswith("_")) or "nothing"
        raise BrokenContract(
            "the environment resets in the step that ends an episode, but its info has no final observation (it has "
            f'{held}). Return the final observation as info["final_obs"], or name its key in env.final_obs. If you '
            'set env.final_obs to "none", a truncated episode bootstraps from the observation before the final one, '
            "which biases the value estimates."
        )

    def final_info(self, info: Info) -> Info | None:
        final = info.get("final_info")
        return final if final is None or isinstance(final, Mapping) else join_infos(final)

    def action_masks(self) -> Any:
        """Returns what its method of that name gives, or those of the environments inside it, or else None."""
        masks = attribute_of(self.env, "action_masks")
        if masks is not None:
            return masks() if callable(masks) else masks
        rows = self._call_each("action_masks")
        return rows and np.fromiter(rows, object)

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        function = attribute_of(self.env, method)
        results = self._call_each(method, *arguments) if function is None else [function(*arguments)]
        if results is None:
            raise RunError(f"{self.keys.name} has no method {method}")
        return results

    def _reset(self, **arguments: Any) -> tuple[Any, Info]:
        started = self.env.reset(**arguments)
        if isinstance(started, tuple) and len(started) == 2:
            started = started[0], dict(self._batched_info(started[1], "reset"))
        obs, info = unpack_reset(started)
        return self._policy_obs(obs), info

    def _batched_info(self, info: Any, call: str) -> Info:
        if isinstance(info, Mapping):
            return info
        is_list = isinstance(info, list | tuple) and len(info) == self.count
        if is_list and all(row is None or isinstance(row, Mapping) for row in info):
            return join_infos(info)
        raise bad_result(call, info, "the info", f"a dict of arrays, or a list of {self.count} dicts")

    def _call_each(self, name: str, *arguments: Any) -> list[Any] | None:
        inner = layers_of(self.env)[-1]
        has_it = isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(inner.call("has_wrapper_attr", name))
        return list(inner.call(name, *arguments)) if has_it else None

    def _policy_obs(self, obs: Any) -> Any:
        return obs["policy"] if self._grouped and isinstance(obs, Mapping) and "policy" in obs else obs

    def _as_env_array(self, array: np.ndarray) -> Any:
        if self._like is None:
            return array
        import torch

        return torch.from_numpy(array).to(self._like.device)

    def _flags(self, value: Any, name: str) -> np.ndarray:
        array = checked_array(value, (self.count,), "step", name)
        if array.dtype.kind != "b" and not np.isin(array, (0, 1)).all():
            raise bad_result("step", value, name, f"True or False for each of {self.count} environments")
        return array.astype(bool)


class VectorView(gym.Env[Any, Any]):
    """The first environment of a vector, as an ordinary one."""

    def __init__(self, vector: Vector) -> None:
        self.vector = vector
        self.observation_space = vector.observation_space
        self.action_space = vector.action_space
        self.metadata = getattr(vector.env, "metadata", {})
        self.render_mode = getattr(vector.env, "render_mode", None)

    @property
    def action_masks(self) -> Any:
        masks = self.vector.action_masks()
        return None if masks is None else info_row({"": masks}, self.vector.count)[""]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.vector.reset(seed)
        return obs_row(obs, self.vector.count, "reset"), info_row(info, self.vector.count)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        vector = self.vector
        row = np.asarray(action, self.action_space.dtype).reshape(1, *self.action_space.shape or ())
        obs, reward, terminated, truncated, info = vector.step(row.repeat(vector.count, 0))
        if vector.mode == "same_step" and (terminated[0] or truncated[0]):
            final = vector.final_obs(info)
            info = {**info, **(vector.final_info(info) or {})}
            obs = obs if final is None else final
        seen = obs[0] if isinstance(obs, np.ndarray) and obs.dtype == object else obs_row(obs, vector.count, "step")
        return seen, float(reward[0]), bool(terminated[0]), bool(truncated[0]), info_row(info, vector.count)

    def render(self) -> Any:
        pictures = self.vector.env.render()
        return None if pictures is None else as_array(pictures[0])

    def close(self) -> None:
        close_env(self.vector.env)


def _declared_mode(env: Any, name: str) -> str:
    """Returns a vector's autoreset mode.

    Gymnasium's own vectors share their metadata with their environment's class, so their attribute is read first.
    """
    inner = layers_of(env)[-1]
    mode = inner.autoreset_mode if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) else None
    mode = mode or (attribute_of(env, "metadata") or {}).get("autoreset_mode")
    spelling = str(getattr(mode, "value", mode)).lower().replace("_", "")
    if spelling in _MODES:
        return _MODES[spelling]
    raise SpecError(
        "env.autoreset",
        f'{name} does not say when it resets, in metadata["autoreset_mode"]. Set this key to "same_step" if the step '
        'that ends an episode returns the first observation of the next episode, to "next_step" if the following step '
        'returns that observation, or to "disabled" if the environment waits for reset(options={"reset_mask": ...}).',
    )
