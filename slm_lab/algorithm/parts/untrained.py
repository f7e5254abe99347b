"""Weights that nothing trains, and tensors that nothing saves: mistakes that would otherwise pass in silence."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.constraints.channel import CostCritic


def untrained_notices(algorithm: Algorithm) -> list[str]:
    """Returns notices, and refuses nothing, since a net may be left at its random start on purpose."""
    attributes = vars(algorithm) | dict(algorithm.named_parameters(recurse=False)) | dict(algorithm.named_children())
    attributes = dict(algorithm.trained) | attributes  # so that a net is called by its own name
    of_channels = [child.optimizer for child in algorithm.children() if isinstance(child, CostCritic)]
    settled: set[Tensor] = {weight for each in (*algorithm.optimizers, *of_channels) for weight in each.trained}
    for value in attributes.values():
        if isinstance(value, torch.optim.Optimizer):
            settled.update(weight for group in value.param_groups for weight in group["params"])
    notices = []
    for name, value in attributes.items():
        untrained = set(_weights_in(value)) - settled
        if untrained and name not in ("_modules", "_parameters"):
            settled |= untrained
            notices.append(
                f"agent.algorithm: self.{name} has weights that nothing trains. Pass their module to add_optimizer, "
                "or call requires_grad_(False) on it if they are meant to stay as they are."
            )
        elif type(value) is Tensor:
            notices.append(
                f"agent.algorithm: self.{name} is a plain tensor, which checkpoints leave out. If it changes, "
                "register it with register_buffer, or a resumed run will differ."
            )
    return notices


def _weights_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor) and value.requires_grad and value.is_leaf:
        yield value
    elif isinstance(value, nn.Module):
        yield from _weights_in(list(value.parameters()))
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _weights_in(item)
