"""What a session on a GPU sets while it works, and what it says when the GPU is full."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from slm_lab.lib.errors import RunError
from slm_lab.process.failures import is_from_a_full_gpu


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turns off cuDNN's TF32, under which a policy would be scored on coarser numbers than it ships with."""
    if device.type != "cuda" or not _cudnn_has_its_default():
        yield
        return
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = True


def _cudnn_has_its_default() -> bool:
    try:
        return bool(torch.backends.cudnn.allow_tf32)
    except RuntimeError:  # the user's code has chosen for each kind of layer, through `fp32_precision`
        return False


@contextmanager
def explaining_a_full_gpu() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_from_a_full_gpu(error):
            raise
        keys = "agent.memory.batch_size or agent.algorithm.minibatch_size, env.num_envs, or --workers"
        raise RunError(f"the GPU is out of memory. Lower {keys}. The last checkpoint is kept.") from error
