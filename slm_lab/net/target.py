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
        self._fixed_pairs = list(zip(fixed_tensors(self.net), fixed_tensors(online), strict=True))
        self._optimizer = (optimizer,)  # in a tuple, so that it is not a submodule
        self.net.requires_grad_(False)

    @torch.no_grad()
    def follow(self, share: float) -> None:
        """Moves `share` of the way to the online net."""
        for target, online in [(self._weights, self._optimizer[0].weights), *self._fixed_pairs]:
            if share < 1 and target.is_floating_point():
                target.lerp_(online, share)
            else:
                target.copy_(online)


def reset_targets(module: nn.Module) -> None:
    """Makes each target inside the module equal to its online net."""
    for target in module.modules():
        if isinstance(target, Target):
            target.follow(1.0)
