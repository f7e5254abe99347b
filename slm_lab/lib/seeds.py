"""Random streams, each derived from one seed and a name, so that no two overlap."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from slm_lab.lib.derive import derive


def torch_stream(seed: int, name: str, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, name))


def restore_stream(generator: torch.Generator, state: torch.Tensor) -> None:
    """Sets the generator's state. A state from another kind of device cannot be continued, so it seeds a new one."""
    if state.shape == generator.get_state().shape:
        generator.set_state(state)
    else:
        generator.manual_seed(derive(generator.initial_seed(), zlib.crc32(state.numpy().tobytes())))


class GlobalStreams:
    """A private copy of the global generators of Python, NumPy and torch, which users' code tends to draw from."""

    def __init__(self, seed: int) -> None:
        self.state: dict[str, Any] = {
            "python": random.Random(derive(seed, "python")).getstate(),
            "numpy": np.random.RandomState(derive(seed, "numpy") % 2**32).get_state(legacy=False),
            "torch": torch_stream(seed, "torch", torch.device("cpu")).get_state(),
        }

    @contextmanager
    def active(self) -> Iterator[None]:
        outer = _swap(self.state)
        try:
            yield
        finally:
            self.state = _swap(outer)


def read_globals() -> dict[str, Any]:
    return {"python": random.getstate(), "numpy": np.random.get_state(legacy=False), "torch": torch.get_rng_state()}


def _swap(state: dict[str, Any]) -> dict[str, Any]:
    previous = read_globals()
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    return previous
