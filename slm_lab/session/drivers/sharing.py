"""Weights in memory that several processes see."""

import fcntl
import os
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.parts.targets import reset_targets
from slm_lab.process.shared_memory import map_parts

Mode = Literal["shared", "synced"]


def share(fd: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Returns shared tensors like these. The first process to ask gives them their values."""
    fcntl.lockf(fd, fcntl.LOCK_EX)
    try:
        first = os.fstat(fd).st_size == 0
        parts = map_parts(fd, [tensor.nbytes for tensor in tensors])
        pairs = zip(parts, tensors, strict=True)
        shared = [torch.frombuffer(part, dtype=like.dtype).view(like.shape) for part, like in pairs]
        if first:
            copy_all(shared, tensors)
        return shared
    finally:
        fcntl.lockf(fd, fcntl.LOCK_UN)


def copy_all(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for destination, source in zip(destinations, sources, strict=True):
        destination.copy_(source)


def train_together(algorithm: Algorithm, fd: int, mode: Mode) -> None:
    """Joins the processes that train one model, without a lock. Optimiser statistics are shared; gradients are not.

    `shared` computes on the shared weights themselves. `synced` computes on a private copy, steps the shared
    weights, and then copies them back.
    """
    weights = [optimizer.weights for optimizer in algorithm.optimizers]
    buffers = [*algorithm.acting_tensors()[len(weights) :], *algorithm.optimizer_states.buffers()]
    shared = share(fd, weights + buffers)
    for optimizer, master in zip(algorithm.optimizers, shared, strict=False):
        optimizer.step_on(master, keep_copy=mode == "synced")
    for buffer, common in zip(buffers, shared[len(weights) :], strict=True):
        buffer.data = common
    reset_targets(algorithm)
