"""Nets of one shape as a single net, in which each layer is one batched product.

They share the first one's encoder and core, which an MLP does not have. Outputs are [members, T, B, ...].
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from slm_lab.lib.errors import SpecError
from slm_lab.net.net import Net


class StackedLinear(nn.Module):
    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([layer.weight.detach().t() for layer in layers]))  # [members, in, out]
        self.bias = None if layers[0].bias is None else _stack([layer.bias for layer in layers])

    def forward(self, hidden: Tensor) -> Tensor:
        rows = hidden.flatten(1, -2)
        output = rows.bmm(self.weight) if self.bias is None else torch.baddbmm(self.bias, rows, self.weight)
        return output.unflatten(1, hidden.shape[1:-1])


class _StackedNorm(nn.Module):
    def __init__(self, layers: Sequence[nn.LayerNorm]) -> None:
        super().__init__()
        self.eps = layers[0].eps
        self.weight, self.bias = (_stack([getattr(layer, name) for layer in layers]) for name in ("weight", "bias"))

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.layer_norm(hidden, hidden.shape[-1:], eps=self.eps) * self.weight + self.bias


class _Spread(nn.Module):
    def __init__(self, members: int) -> None:
        super().__init__()
        self.members = members

    def forward(self, rows: Tensor) -> Tensor:
        return rows.expand(self.members, *rows.shape)


class Scale(nn.Module):
    """Multiplies each feature by a learned number. One that is held smaller than it acts learns faster."""

    def __init__(self, width: int, start: float, held_as: float) -> None:
        super().__init__()
        self.weight, self.factor = nn.Parameter(torch.full((width,), held_as)), start / held_as

    def forward(self, hidden: Tensor) -> Tensor:
        weight = self.weight * self.factor
        return hidden * (weight[:, None] if weight.dim() == 3 < hidden.dim() else weight)  # stacked, over [T, B]


def as_one(nets: Sequence[Net]) -> Net:
    """The first net, changed."""
    first = nets[0]
    first.body.trunk = nn.Sequential(_Spread(len(nets)), _stacked([net.body.trunk for net in nets]))
    first.head = _stacked([net.head for net in nets])
    return first


def _stacked(modules: Sequence[Any]) -> nn.Module:
    first = modules[0]
    if type(first) is nn.Linear:
        return StackedLinear(modules)
    if type(first) is nn.LayerNorm and first.bias is not None and len(first.normalized_shape) == 1:
        return _StackedNorm(modules)
    if isinstance(first, Scale):
        first.weight = _stack([module.weight for module in modules])
    elif [*first.parameters(recurse=False), *first.buffers(recurse=False)]:
        raise SpecError(
            "",
            f"an ensemble cannot have a {type(first).__name__} layer. Use layer_norm, or SAC with two critics.",
        )
    for name, _ in list(first.named_children()):
        setattr(first, name, _stacked([module.get_submodule(name) for module in modules]))
    return first


def _stack(vectors: Sequence[Tensor]) -> nn.Parameter:
    return nn.Parameter(torch.stack([vector.detach() for vector in vectors])[:, None])
