"""Checked calls to a `TensorEnv`, and its view as one ordinary environment."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from slm_lab.env.batched.arrays import first_row, info_row, misfit
from slm_lab.env.batched.tensor_env import TensorEnv
from slm_lab.env.contract import BrokenContract
from slm_lab.lib.batch import staying


class Copies:
    """The state of some copies of an environment, and checked calls to it. It is changed in place."""

    def __init__(self, env: TensorEnv, count: int) -> None:
        self.env, self.count, self.generator = env, count, torch.Generator()
        self.state = env.reset(count, self.generator)
        self.parts: list[Tensor] = []
        self.parts = [
            staying(part.detach().clone(memory_format=torch.contiguous_format))
            for part in self._checked(self.state, "reset")
        ]
        self.state = self._like_the_state(self.parts)

    def restart(self, rows: Tensor | None = None) -> None:
        """All of them are drawn, so that what is done never depends on a tensor's value.

        What `reset` keeps in attributes, such as a range of rows, is the same each time. The first is put back, since
        a kernel would have to be traced again for another.
        """
        attributes = dict(vars(self.env))
        state = self.env.reset(self.count, self.generator)
        vars(self.env).update(attributes)
        for own, fresh in zip(self.parts, self._checked(state, "reset"), strict=True):
            own.copy_(fresh if rows is None else torch.where(rows.view(-1, *[1] * (own.dim() - 1)), fresh, own))

    def step(self, action: Tensor) -> tuple[Tensor, Tensor]:
        outcome = self.env.step(self.state, action, self.generator)
        if not (isinstance(outcome, tuple) and len(outcome) == 3):
            given = f"{len(outcome)} values" if isinstance(outcome, tuple) else f"a {type(outcome).__name__}"
            raise BrokenContract(f"step() returned {given}, and must return three: state, rewards and terminated")
        state, reward, terminated = outcome
        if not (
            isinstance(terminated, Tensor) and terminated.shape == (self.count,) and terminated.dtype == torch.bool
        ):
            raise misfit("step", terminated, "terminated", f"a tensor of bool with the shape ({self.count},)")
        reward, terminated = tensor_of(reward, (self.count,), "step", "the rewards").clone(), terminated.clone()
        for own, part in zip(self.parts, [part.clone() for part in self._checked(state, "step")], strict=True):
            own.copy_(part)  # from copies, since what it returned may be views of these
        return reward, terminated

    def info(self) -> Mapping[str, Any]:
        info = self.env.info(self.state) if hasattr(self.env, "info") else {}
        if not isinstance(info, Mapping):
            raise misfit("info", info, "its result", "a dict of tensors with a row for each environment")
        return info

    def _checked(self, state: Any, call: str) -> list[Tensor]:
        parts = list(state) if isinstance(state, tuple) else [state]
        names = (
            [f"state.{name}" for name in getattr(state, "_fields", range(len(parts)))] if parts[1:] else ["the state"]
        )
        if not parts or (self.parts and len(parts) != len(self.parts)):
            raise BrokenContract(
                f"{call}() returned a state of {len(parts)} parts, and should of {len(self.parts) or 1}"
            )
        for name, part, own in zip(names, parts, self.parts or parts, strict=True):
            if not isinstance(part, Tensor) or part.shape[:1] != (self.count,):
                wanted = f"a tensor with a row for each of {self.count} environments, or a named tuple of such"
                raise misfit(call, part, name, wanted)
            if (part.shape, part.dtype) != (own.shape, own.dtype):
                like = f"{str(own.dtype).removeprefix('torch.')} with the shape {tuple(own.shape)}"
                raise misfit(call, part, name, f"as reset() first gave it: {like}")
        return parts

    def _like_the_state(self, parts: list[Tensor]) -> Any:
        return getattr(self.state, "_make", tuple)(parts) if isinstance(self.state, tuple) else parts[0]


class TensorView(gym.Env[Any, Any]):
    """The first of some copies, as an ordinary environment."""

    def __init__(self, copies: Copies, render_mode: str | None = None) -> None:
        self.copies, self.render_mode, self.length = copies, render_mode, 0
        self.observation_space, self.action_space = copies.env.observation_space, copies.env.action_space

    @torch.no_grad()
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.copies.generator.manual_seed(int(self.np_random.integers(2**31)))
        self.copies.restart()
        self.length = 0
        return self._seen()

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        one = torch.tensor(np.asarray(action), dtype=action_dtype(self.action_space))
        reward, terminated = self.copies.step(one.reshape(1, *self.action_space.shape or ()))
        self.length += 1
        obs, info = self._seen()
        truncated = self.length >= (self.copies.env.max_t or np.inf)
        return obs, float(reward[0]), bool(terminated[0]), truncated, info

    def render(self) -> Any:
        return self.copies.env.render(self.copies.state) if hasattr(self.copies.env, "render") else None

    def get_state(self) -> Any:
        return [part.clone() for part in self.copies.parts], self.copies.generator.get_state(), self.length

    def set_state(self, state: Any) -> None:
        for own, saved in zip(self.copies.parts, state[0], strict=True):
            own.copy_(saved)
        self.copies.generator.set_state(state[1])
        self.length = state[2]

    def _seen(self) -> tuple[Any, dict[str, Any]]:
        copies, env, info = self.copies, self.copies.env, dict(self.copies.info())
        if hasattr(env, "action_mask"):
            info["action_mask"] = env.action_mask(copies.state)
        return first_row(env.observe(copies.state), copies.count, "observe"), info_row(info, copies.count)


def tensor_of(value: Any, shape: tuple[int, ...], call: str, what: str) -> Tensor:
    if not isinstance(value, Tensor) or value.shape != shape or value.is_complex():
        raise misfit(call, value, what, f"a tensor with the shape {shape}")
    return value


def action_dtype(space: gym.Space[Any]) -> torch.dtype:
    return torch.float32 if np.issubdtype(space.dtype, np.floating) else torch.int64
