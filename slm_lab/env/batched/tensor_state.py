"""The state of a `TensorEnv`, checked calls to it, and its view as one ordinary environment."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from slm_lab.env.batched.arrays import bad_result, info_row, obs_row
from slm_lab.env.batched.purity import check_pure
from slm_lab.env.batched.tensor_env import TensorEnv
from slm_lab.env.contract import BrokenContract
from slm_lab.lib.batch import staying

HOST = torch.device("cpu")


class TensorEnvState:
    """The state of `count` environments. Its tensors, `parts`, are changed in place."""

    def __init__(self, env: TensorEnv, count: int, device: torch.device = HOST) -> None:
        self.env: Any = env
        self.count = count
        self.device = device
        self.generator = torch.Generator(device)
        self._move_attributes()
        state = env.reset(count, self.generator)
        self.parts: list[Tensor] = []
        parts = self._checked(state, "reset")
        self.parts = [staying(part.detach().clone(memory_format=torch.contiguous_format)) for part in parts]
        self.state = getattr(state, "_make", tuple)(self.parts) if isinstance(state, tuple) else self.parts[0]

    def restart(self, rows: Tensor | None = None) -> None:
        """Starts new episodes in `rows`, or in all. All are drawn, so that no branch depends on a tensor's value."""
        with self._keeping_attributes():
            state = self.env.reset(self.count, self.generator)
        for part, fresh in zip(self.parts, self._checked(state, "reset"), strict=True):
            part.copy_(fresh if rows is None else torch.where(rows.view(-1, *[1] * (part.dim() - 1)), fresh, part))

    def derive_attributes(self) -> None:
        """Lets `reset` work its attributes out again, after a change of the settings that they may follow from."""
        self._move_attributes()
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            self.env.reset(self.count, torch.Generator(self.device))

    def step(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the rewards, and where episodes have terminated."""
        outcome = self.env.step(self.state, action, self.generator)
        if not (isinstance(outcome, tuple) and len(outcome) == 3):
            returned = f"{len(outcome)} values" if isinstance(outcome, tuple) else f"a {type(outcome).__name__}"
            raise BrokenContract(f"step() returned {returned}, but must return three: state, rewards and terminated")
        state, reward, terminated = outcome
        shape = (self.count,)
        if not (isinstance(terminated, Tensor) and terminated.shape == shape and terminated.dtype == torch.bool):
            raise bad_result("step", terminated, "terminated", f"a tensor of bool with the shape {shape}")

        # All is copied first, since what it returned may be views of the parts.
        reward = tensor_of(reward, shape, "step", "the rewards").clone()
        terminated = terminated.clone()
        new_parts = [part.clone() for part in self._checked(state, "step")]
        for part, new_part in zip(self.parts, new_parts, strict=True):
            part.copy_(new_part)
        return reward, terminated

    def info(self) -> Mapping[str, Any]:
        info = self.env.info(self.state) if hasattr(self.env, "info") else {}
        if not isinstance(info, Mapping):
            raise bad_result("info", info, "its result", "a dict of tensors with a row for each environment")
        return info

    @torch.no_grad()
    def seen_by(self, row: int) -> tuple[Any, dict[str, Any]]:
        """Returns one row's observation and info, as an ordinary environment would give them."""
        info = dict(self.info())
        if hasattr(self.env, "action_mask"):
            info["action_mask"] = self.env.action_mask(self.state)
        return obs_row(self.env.observe(self.state), self.count, "observe", row), info_row(info, self.count, row)

    def check_purity(self, action: Tensor) -> None:
        """Refuses an environment that keeps anything outside its state, which a trace would freeze and a snapshot lose.

        Step it once before this, so that it has filled any cache.
        """
        for method in ("step", "reset", "observe", "action_mask", "info"):
            if getattr(self.env, method, None):
                with self._keeping_attributes():
                    check_pure(self.env, method, partial(self._copied_arguments, method, action))

    def _copied_arguments(self, method: str, action: Tensor) -> tuple[Any, ...]:
        state = copy.deepcopy(self.state)
        generator = torch.Generator(self.device).manual_seed(1)
        arguments = {"step": (state, action.clone(), generator), "reset": (self.count, generator)}
        return arguments.get(method, (state,))

    def _move_attributes(self) -> None:
        """Gives the environment copies, on the GPU, of the tensors and modules that it and its classes hold."""
        if self.device == HOST:
            return
        for name, value in inspect.getmembers_static(self.env):
            if isinstance(value, Tensor):
                setattr(self.env, name, value.to(self.device))
            elif isinstance(value, nn.Module):  # which would move in place, and evaluation's copy may share it
                setattr(self.env, name, copy.deepcopy(value).to(self.device))

    @contextmanager
    def _keeping_attributes(self) -> Iterator[None]:
        """Puts back the tensors that `reset` makes again in attributes, since a kernel is traced again for others."""
        tensors = {name: value for name, value in vars(self.env).items() if isinstance(value, Tensor)}
        yield
        vars(self.env).update(tensors)

    def _checked(self, state: Any, call: str) -> list[Tensor]:
        parts = list(state) if isinstance(state, tuple) else [state]
        if not parts or (self.parts and len(parts) != len(self.parts)):
            wanted_count = len(self.parts) or 1
            raise BrokenContract(
                f"{call}() returned a state of {len(parts)} parts, but the state must have {wanted_count}"
            )
        fields = getattr(state, "_fields", range(len(parts)))
        for field, part, like in zip(fields, parts, self.parts or parts, strict=True):
            name = f"state.{field}" if len(parts) > 1 else "the state"
            if not isinstance(part, Tensor) or part.shape[:1] != (self.count,):
                wanted = f"a tensor with a row for each of {self.count} environments, or a named tuple of such tensors"
                raise bad_result(call, part, name, wanted)
            if self.device != HOST and part.is_cpu:
                raise bad_result(
                    call,
                    part,
                    name,
                    "on the GPU, because meta.on_gpu includes env. Make tensors with device=generator.device",
                )
            if part.shape != like.shape or part.dtype != like.dtype:
                wanted = f"{str(like.dtype).removeprefix('torch.')} with the shape {tuple(like.shape)}"
                raise bad_result(call, part, name, f"{wanted}, as in the first state that reset() returned")
        return parts


class TensorView(gym.Env[Any, Any]):
    """A batch of one, as an ordinary environment."""

    def __init__(self, env: TensorEnv, render_mode: str | None = None) -> None:
        self.batch = TensorEnvState(env, 1)
        self.render_mode = render_mode
        self.length = 0
        self.observation_space = env.observation_space
        self.action_space = env.action_space

    @torch.no_grad()
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.batch.generator.manual_seed(int(self.np_random.integers(2**31)))
        self.batch.derive_attributes()
        self.batch.restart()
        self.length = 0
        return self.batch.seen_by(0)

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        row = torch.tensor(np.asarray(action), dtype=action_dtype(self.action_space))
        reward, terminated = self.batch.step(row.reshape(1, *self.action_space.shape or ()))
        self.length += 1
        obs, info = self.batch.seen_by(0)
        return obs, float(reward[0]), bool(terminated[0]), self.length >= (self.batch.env.max_t or np.inf), info

    def render(self) -> Any:
        return self.batch.env.render(self.batch.state) if hasattr(self.batch.env, "render") else None

    def get_state(self) -> Any:
        return [part.clone() for part in self.batch.parts], self.batch.generator.get_state(), self.length

    def set_state(self, state: Any) -> None:
        parts, generator_state, self.length = state
        for part, saved in zip(self.batch.parts, parts, strict=True):
            part.copy_(saved)
        self.batch.generator.set_state(generator_state)


def tensor_of(value: Any, shape: tuple[int, ...], call: str, what: str) -> Tensor:
    if not isinstance(value, Tensor) or value.shape != shape or value.is_complex():
        raise bad_result(call, value, what, f"a tensor with the shape {shape}")
    return value


def action_dtype(space: gym.Space[Any]) -> torch.dtype:
    return torch.float32 if np.issubdtype(space.dtype, np.floating) else torch.int64
