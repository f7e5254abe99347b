"""Running a policy on a fixed number of environments at once."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Generator, Tensor

from slm_lab.kernel import Compiler
from slm_lab.lib.batch import blank_batch, staying
from slm_lab.lib.mirror import Mirror
from slm_lab.lib.seeds import restore_stream
from slm_lab.lib.spaces import Spaces
from slm_lab.policy.base import Policy, Seen
from slm_lab.policy.edges import ActionDecoder, Rows, library_of, pushed, restarted


class Held(NamedTuple):
    """What an actor holds for each of its rows."""

    frames: Rows  # the newest, as a call gives them
    obs: Rows  # stacked
    mask: Rows
    first: Rows
    state: Rows
    action: Rows
    log_prob: Rows
    decoded: Rows  # the action, in the environment's units


class Actor:
    """Holds the stacked frames, the policy's state and its latest decision, in host memory that never moves.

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
        self.rows, self.state_size = state.shape
        self.decode = ActionDecoder(spaces.action)
        self._env_dtype = spaces.action.env_dtype
        self._gpu = device if device and device.type == "cuda" else None
        row = blank_batch(spaces, self.state_size, 1, self.rows).map(lambda field: torch.from_numpy(field[0]))
        frames = row.obs[:, : spaces.obs.frame_size].clone()
        decoded = torch.zeros(self.rows, *spaces.action.env_shape, dtype=self.decode.dtype)
        tensors = (frames, row.obs, row.mask, row.first, row.state, row.action, row.log_prob, decoded)
        # Pinned memory lets a step on a GPU synchronise only once.
        self.tensors = Held._make(staying(tensor.pin_memory() if self._gpu else tensor) for tensor in tensors)
        self.arrays = Held._make(tensor.numpy() for tensor in self.tensors)
        compiler = compiler or Compiler()
        self.held = self.tensors if compiler.enabled else self.arrays  # what a step works on
        # Compiled loops take in a whole step. A CUDA graph can hold only the part that is on the GPU.
        self._step = compiler(self._see_and_act) if compiler.enabled else self._see_and_act
        self._run_policy = self._decide if compiler.enabled else compiler(self._decide)

    def __call__(self, frames: Any, first: Any, mask: np.ndarray) -> Any:
        """Takes what each row sees now and whether its episode has just started. Returns the environment's actions."""
        self.arrays.frames[:] = frames
        self.arrays.first[:] = first
        self.arrays.mask[:] = mask
        self._step()
        return self.arrays.decoded.astype(self._env_dtype)

    def working_on(self, mirror: Mirror) -> Self:
        """Returns a twin whose `see` and `act` work on the mirror's copies of this actor's arrays, and never wait."""
        twin = copy.copy(self)
        twin.tensors = twin.held = Held._make(map(mirror, self.arrays))
        twin.decode = ActionDecoder(self.decode.space, mirror.device)
        twin._gpu = None
        twin._run_policy = twin._decide
        return twin

    def peek(self, frames: np.ndarray, first: bool) -> tuple[Tensor, Tensor]:
        """Returns the stacked observations and the state that a call with these frames would act on."""
        obs = restarted(pushed(self.arrays.obs, frames), frames, np.full(self.rows, first))
        return torch.from_numpy(obs), torch.zeros_like(self.tensors.state) if first else self.tensors.state.clone()

    def start(self, frames: np.ndarray) -> None:
        """Starts an episode in every row."""
        self.arrays.first[:] = True
        self.arrays.obs[:] = restarted(self.arrays.obs, frames, self.arrays.first)
        self.arrays.state[:] = 0

    def see(self, next_obs: Rows, start_frames: Rows) -> None:
        """Makes `next_obs` the current observation. Rows that are `first` start a new episode from `start_frames`."""
        held = self.held
        held.obs[:] = restarted(next_obs, start_frames, held.first)
        if self.state_size:
            held.state[:] = library_of(held.state).where(held.first[:, None], 0, held.state)

    def act(self) -> None:
        """Fills `action`, `log_prob` and `decoded` from `obs` and `mask`, and moves `state` on."""
        self._run_policy()
        if self._gpu:
            torch.cuda.synchronize(self._gpu)
        self.held.decoded[:] = self.decode(self.held.action)

    def state_dict(self) -> dict[str, Any]:
        generator = self.generator.get_state() if self.generator else None
        earlier_frames = self.arrays.obs[:, : -self.arrays.frames.shape[1]]  # the environments save the newest
        return {"earlier_frames": earlier_frames, "state": self.arrays.state, "generator": generator}

    def restore(self, state: dict[str, Any], frames: np.ndarray, first: np.ndarray) -> None:
        self.arrays.obs[:] = np.concatenate([state["earlier_frames"], frames], 1)
        self.arrays.first[:] = first
        self.arrays.state[:] = state["state"]
        if self.generator:
            restore_stream(self.generator, state["generator"])

    def _see_and_act(self) -> None:
        self.see(pushed(self.held.obs, self.held.frames), self.held.frames)
        self.act()

    def _decide(self) -> None:
        tensors = self.tensors
        inputs = (tensors.obs, tensors.mask, tensors.state)
        obs, mask, state = [tensor.to(self._gpu, non_blocking=True) for tensor in inputs] if self._gpu else inputs
        decision = self.policy.act(obs, mask, state, self.generator)
        for tensor, result in zip((tensors.action, tensors.log_prob, tensors.state), decision, strict=True):
            tensor.copy_(result.detach() if result.requires_grad else result, non_blocking=bool(self._gpu))


class RawActor:
    """Used instead of an `Actor` for a policy that takes the environment's raw observations."""

    def __init__(self, policy: Policy, state: list[Any]) -> None:
        self.policy = policy
        self.rows = len(state)
        self.state = state

    def __call__(self, observations: list[Any], first: Any, mask: np.ndarray, infos: list[Any]) -> Any:
        seen = list(map(Seen, observations, infos, first))
        actions, _, self.state = self.policy.act(seen, torch.from_numpy(mask), self.state, None)
        return actions


def make_actor(
    policy: Policy,
    spaces: Spaces,
    rows: int,
    generator: Generator | None = None,
    compiler: Compiler | None = None,
    device: torch.device | None = None,
) -> Actor | RawActor:
    """Returns the right type of actor for a policy, with `rows` episodes at their start."""
    state = policy.initial_state(rows)
    return RawActor(policy, state) if policy.takes_raw else Actor(policy, spaces, state, generator, compiler, device)
