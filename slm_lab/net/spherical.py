"""SimbaV2's layers, which keep features and weights on the unit sphere (Lee et al. 2025)."""

import math

import torch
from torch import Tensor, nn

from slm_lab.lib.actions import ActionSpace
from slm_lab.net import distributions
from slm_lab.net.ensemble import Scale, StackedLinear
from slm_lab.net.heads import PolicyHead
from slm_lab.net.keys import NetKeys


def unit(x: Tensor) -> Tensor:
    return x * (x * x).sum(-1, keepdim=True).clamp_min(1e-16).rsqrt()


@torch.no_grad()
def project(module: nn.Module) -> None:
    """Scales each unit's incoming weights to a norm of 1. In both kinds of layer they lie along dimension 1."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | StackedLinear):
            layer.weight.mul_(layer.weight.square().sum(1, keepdim=True).clamp_min(1e-16).rsqrt())


def _linear(inputs: int, outputs: int, bias: bool = False) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.orthogonal_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    project(layer)
    return layer


class Embedding(nn.Module):
    """Maps inputs onto the sphere. A constant joins each input first, so that its length is not lost."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.layer = nn.Sequential(_linear(inputs + 1, width), Scale(width, math.sqrt(2 / width), math.sqrt(2 / width)))

    def forward(self, x: Tensor) -> Tensor:
        return unit(self.layer(unit(torch.cat([x, torch.full_like(x[..., :1], 3)], -1))))


class Block(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        size = math.sqrt(2 / width) / 2
        self.up = nn.Sequential(_linear(width, 4 * width), Scale(4 * width, size, size))
        self.down = _linear(4 * width, width)
        self.step = Scale(width, 1 / (blocks + 1), 1 / math.sqrt(width))

    def forward(self, hidden: Tensor) -> Tensor:
        target = unit(self.down(self.up(hidden).relu() + 1e-8))
        return unit(hidden + self.step(target - hidden))


def spherical_trunk(inputs: int, width: int, blocks: int) -> nn.Module:
    return nn.Sequential(Embedding(inputs, width), *(Block(width, blocks) for _ in range(blocks)))


class SphericalHead(nn.Module):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(_linear(width, width), Scale(width, 1.0, 1.0))
        self.output = _linear(width, outputs, bias=True)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.output(self.hidden(hidden))


class SphericalPolicy(PolicyHead):
    def __init__(self, keys: NetKeys, width: int, space: ActionSpace) -> None:
        super().__init__(keys, width, space, "Normal")
        del self.layer
        self.mean = SphericalHead(width, space.size)
        self.spread = SphericalHead(width, space.size)

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.cat([self.mean(hidden), 6 * self.spread(hidden).tanh() - 4], -1)

    def distribution(self, output: Tensor, mask: Tensor) -> distributions.Distribution:
        return distributions.Normal(*output.chunk(2, -1))
