"""Target nets."""

import copy

import torch
from torch import nn

from slm_lab.net.net import Net
from slm_lab.net.optimizer import Optimizer, fixed_tensors, point_into


class Target(nn.Module):
    """A copy of a net that starts equal to it and follows it, batch-norm statistics included."""

    def __init__(self, online: Net, optimizer: Optimizer) -> None:
        super().__init__()
        self.net = copy.deepcopy(online)
        self._weights = point_into(optimizer.weights.clone(), [p for p in self.net.parameters() if p.requires_grad])
        self._followed = (optimizer, list(zip(fixed_tensors(self.net), fixed_tensors(online), strict=True)))
        self.net.requires_grad_(False)

    @torch.no_grad()
    def follow(self, share: float) -> None:
        """Move `share` of the way to the online net."""
        optimizer, buffers = self._followed
        for own, theirs in [(self._weights, optimizer.weights), *buffers]:
            if share < 1 and own.is_floating_point():
                own.lerp_(theirs, share)
            else:
                own.copy_(theirs)


def reset_targets(module: nn.Module) -> None:
    """Make each target in it equal to its online net."""
    for target in module.modules():
        if isinstance(target, Target):
            target.follow(1.0)
