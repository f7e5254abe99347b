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
        self.weight = _stack([layer.weight for layer in layers])
        self.bias = _stack([layer.bias for layer in layers])

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.layer_norm(hidden, hidden.shape[-1:], eps=self.eps) * self.weight + self.bias


class _Spread(nn.Module):
    def __init__(self, members: int) -> None:
        super().__init__()
        self.members = members

    def forward(self, rows: Tensor) -> Tensor:
        return rows.expand(self.members, *rows.shape)


class Scale(nn.Module):
    """Multiplies each feature by a learned number. Stored at a smaller size, `held_as`, it learns faster."""

    def __init__(self, width: int, start: float, held_as: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((width,), held_as))
        self.factor = start / held_as

    def forward(self, hidden: Tensor) -> Tensor:
        weight = self.weight * self.factor
        if weight.dim() == 3 and hidden.dim() > 3:  # stacked weights [members, 1, F], for [members, T, B, F]
            weight = weight[:, None]
        return hidden * weight


def as_one(nets: Sequence[Net]) -> Net:
    """Returns the first net, with its trunk and head replaced by those of all the nets, stacked."""
    first = nets[0]
    first.body.trunk = nn.Sequential(_Spread(len(nets)), _stacked([net.body.trunk for net in nets]))
    first.head = _stacked([net.head for net in nets])
    return first


def _stacked(modules: Sequence[Any]) -> nn.Module:
    first = modules[0]
    if _is_plain_layer(first, nn.Linear):
        return StackedLinear(modules)
    if _is_plain_layer(first, nn.LayerNorm) and first.bias is not None and len(first.normalized_shape) == 1:
        return _StackedNorm(modules)
    if isinstance(first, Scale):
        first.weight = _stack([module.weight for module in modules])
    elif [*first.parameters(recurse=False), *first.buffers(recurse=False)]:
        kind = type(first).__name__
        raise SpecError("", f"an ensemble cannot have a {kind} layer. Use layer_norm, or SAC with two critics.")
    for name, _ in list(first.named_children()):
        setattr(first, name, _stacked([module.get_submodule(name) for module in modules]))
    return first


def _is_plain_layer(layer: nn.Module, kind: type[nn.Module]) -> bool:
    return type(layer).forward is kind.forward and layer.state_dict().keys() <= {"weight", "bias"}


def _stack(vectors: Sequence[Tensor]) -> nn.Parameter:
    return nn.Parameter(torch.stack([vector.detach() for vector in vectors])[:, None])
