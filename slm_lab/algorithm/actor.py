"""An algorithm's policy, stepped for a fixed number of environments."""

from typing import Any

import numpy as np
import torch

from slm_lab.algorithm.base import Algorithm
from slm_lab.lib.batch import blank_batch
from slm_lab.lib.seeds import restore_stream


class Actor:
    """Holds the nets' state and the arrays that the acting kernel reads and writes, so that a step allocates nothing.

    It explores with a generator, and is greedy without one.
    """

    def __init__(self, algorithm: Algorithm, num_envs: int, generator: torch.Generator | None) -> None:
        self.algorithm, self.generator = algorithm, generator
        row = blank_batch(algorithm.setup.spaces, algorithm.state_size, 1, num_envs)
        self._on_cuda = algorithm.setup.device.type == "cuda"
        self._tensors = row.map(lambda field: torch.tensor(field[0]))
        if self._on_cuda:  # so that copies need not wait, and a step synchronises once
            self._tensors = self._tensors.map(torch.Tensor.pin_memory)
        self.obs, self.mask = self._tensors.obs.numpy(), self._tensors.mask.numpy()
        self.state: np.ndarray = self._tensors.state.numpy()
        self.action, self.log_prob = self._tensors.action.numpy(), self._tensors.log_prob.numpy()
        self._step = algorithm.setup.compiler(self._act)

    def __call__(self, obs: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Actions, in an array that the next call overwrites."""
        self.obs[:] = obs
        if mask.size:
            self.mask[:] = mask
        self._step()
        if self._on_cuda:
            torch.cuda.synchronize(self.algorithm.setup.device)
        return self.action

    def _act(self) -> None:
        held, device = self._tensors, self.algorithm.setup.device
        obs, mask, state = (one.to(device, non_blocking=self._on_cuda) for one in (held.obs, held.mask, held.state))
        results = self.algorithm.act(obs, mask, state, self.generator)
        for tensor, result in zip((held.action, held.log_prob, held.state), results, strict=True):
            tensor.copy_(result, non_blocking=self._on_cuda)

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.state, "generator": self.generator.get_state() if self.generator else None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state[:] = state["state"]
        if self.generator:
            restore_stream(self.generator, state["generator"])
