"""A policy at work on a fixed number of episodes, side by side."""

from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from slm_lab.kernel import Compiler
from slm_lab.lib.batch import blank_batch, staying
from slm_lab.lib.seeds import restore_stream
from slm_lab.lib.spaces import Spaces
from slm_lab.policy.base import Policy
from slm_lab.policy.edges import ActionDecoder, pushed, restarted


class Actor:
    """Holds the stacked frames, the policy's state and its latest decision, in host tensors that never move.

    It samples with a generator, and is greedy without one. `state` is [rows, H], and zero where an episode starts.
    """

    def __init__(
        self,
        policy: Policy,
        spaces: Spaces,
        state: Tensor,
        generator: Generator | None,
        compiler: Compiler | None = None,
        device: torch.device | None = None,
    ) -> None:
        self.policy = policy
        self.generator = generator
        self.rows, state_size = state.shape
        self._env_dtype = spaces.action.env_dtype
        self._gpu = device if device and device.type == "cuda" else None
        row = blank_batch(spaces, state_size, 1, self.rows).map(lambda field: self._hold(torch.from_numpy(field[0])))
        self.obs = row.obs
        self.mask = row.mask
        self.first = row.first
        self.state = row.state
        self.action = row.action
        self.log_prob = row.log_prob
        self.decode = ActionDecoder(spaces.action)
        self.decoded = self._hold(torch.zeros(self.rows, *spaces.action.env_shape, dtype=self.decode.dtype))
        self._frames = self._hold(self.obs[:, : spaces.obs.frame_size].clone())
        self._arrays = [tensor.numpy() for tensor in (self._frames, self.first, self.mask, self.decoded)]
        compiler = compiler or Compiler()
        # Compiled loops take in a whole step. A CUDA graph can hold only the part that is on the GPU.
        self._step = compiler(self._see_and_act) if compiler.enabled else self._see_and_act
        self._run_policy = self._decide if compiler.enabled else compiler(self._decide)

    def __call__(self, frames: Any, first: Any, mask: np.ndarray) -> Any:
        """Takes what each row sees now and whether its episode has just started. Returns the environment's actions."""
        held_frames, held_first, held_mask, decoded = self._arrays
        held_frames[:] = frames
        held_first[:] = first
        held_mask[:] = mask
        self._step()
        return decoded.astype(self._env_dtype)

    def see(self, next_obs: Tensor, start_frames: Tensor) -> None:
        """Goes on to `next_obs`, except in the rows that are `first`, which start afresh from `start_frames`."""
        self.obs.copy_(next_obs if next_obs is start_frames else restarted(next_obs, start_frames, self.first))
        if self.state.numel():
            self.state.masked_fill_(self.first[:, None], 0)

    def act(self) -> None:
        """Fills `action`, `log_prob` and `decoded` from `obs` and `mask`, and moves `state` on."""
        self._run_policy()
        if self._gpu:
            torch.cuda.synchronize(self._gpu)
        self.decoded.copy_(self.decode(self.action))

    def state_dict(self) -> dict[str, Any]:
        generator = self.generator.get_state() if self.generator else None
        earlier_frames = self.obs.numpy()[:, : -self._frames.shape[1]]  # the newest are the environments' to save
        return {"earlier_frames": earlier_frames, "state": self.state.numpy(), "generator": generator}

    def restore(self, state: dict[str, Any], frames: np.ndarray, first: np.ndarray) -> None:
        self.obs.numpy()[:] = np.concatenate([state["earlier_frames"], frames], 1)
        self.first.numpy()[:] = first
        self.state.numpy()[:] = state["state"]
        if self.generator:
            restore_stream(self.generator, state["generator"])

    def _see_and_act(self) -> None:
        self.see(pushed(self.obs, self._frames), self._frames)
        self.act()

    def _decide(self) -> None:
        obs, mask, state = self.obs, self.mask, self.state
        if self._gpu:
            obs, mask, state = (tensor.to(self._gpu, non_blocking=True) for tensor in (obs, mask, state))
        decision = self.policy.act(obs, mask, state, self.generator)
        for held, result in zip((self.action, self.log_prob, self.state), decision, strict=True):
            held.copy_(result.detach() if result.requires_grad else result, non_blocking=bool(self._gpu))

    def _hold(self, tensor: Tensor) -> Tensor:
        return staying(tensor.pin_memory() if self._gpu else tensor)  # pinned, so that a step synchronises once


class RawActor:
    """Stands for an `Actor` where the policy takes the environment's own observations."""

    def __init__(self, policy: Policy, state: Tensor) -> None:
        self.policy = policy
        self.rows = len(state)
        self.state = state

    def __call__(self, observations: list[Any], first: Any, mask: np.ndarray) -> Any:
        actions, _, self.state = self.policy.act(observations, torch.from_numpy(mask), self.state, None)
        return actions


def make_actor(
    policy: Policy,
    spaces: Spaces,
    rows: int,
    generator: Generator | None = None,
    compiler: Compiler | None = None,
    device: torch.device | None = None,
) -> Actor | RawActor:
    state = policy.initial_state(rows)
    return RawActor(policy, state) if policy.takes_raw else Actor(policy, spaces, state, generator, compiler, device)
