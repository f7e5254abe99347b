"""Operations written in terms of simpler ones that operations.py has loops for. kernel/decompose.py has more.

A decomposition returns NotImplemented for arguments that it cannot serve.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from slm_lab.kernel.trace import DispatchMode

aten = torch.ops.aten


def _subtract(x: Tensor, other: Any, alpha: float = 1) -> Any:
    """Subtracts a float64 number as two float32 ones, so that a large mean keeps its last digits."""
    if not isinstance(other, Tensor) or other.dtype != torch.float64 or alpha != 1:
        return NotImplemented
    high = aten._to_copy(other, dtype=torch.float32)
    return x - high - (other - high)


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, training: bool, _momentum: float, eps: float
) -> Any:
    if training:
        return NotImplemented
    by_channel = [-1] + [1] * (x.dim() - 2)
    y = (x - mean.view(by_channel)) * (variance + eps).rsqrt().view(by_channel)
    return _by_channel(y, weight, bias), x.new_zeros(0), x.new_zeros(0)


def _group_norm(
    x: Tensor, weight: Any, bias: Any, rows: int, _channels: int, _area: int, groups: int, eps: float
) -> Any:
    grouped = x.reshape(rows, groups, -1)
    y, mean, scale = aten.native_layer_norm(grouped, grouped.shape[-1:], None, None, eps)
    return _by_channel(y.view(x.shape), weight, bias), mean.view(rows, groups), scale.view(rows, groups)


def _by_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    shape = [-1] + [1] * (x.dim() - 2)
    if weight is not None:
        x = x * weight.view(shape)
    return x if bias is None else x + bias.view(shape)


def _variance(x: Tensor, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    centred = x - x.mean(dim, keepdim=True)
    total = (centred * centred).sum(dim, keepdim)
    return total / (x.numel() // total.numel() - (1 if correction is None else correction))


def _padded(x: Tensor, padding: list[int], value: float) -> Tensor:
    """Pads both ends of each of the last dimensions."""
    ends = [size for size in reversed(padding) for _ in range(2)]
    return aten.constant_pad_nd(x, ends, value) if any(padding) else x


def _convolution(x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, *rest: Any) -> Any:
    is_transposed = rest[0]
    if is_transposed or not any(padding):
        return NotImplemented
    padding = _for_each_side(padding, x.dim() - 2)
    return aten.convolution(_padded(x, padding, 0), weight, bias, stride, [0] * len(padding), dilation, *rest)


def _windows(x: Tensor, size: list[int], stride: list[int], padding: list[int], value: float) -> Tensor:
    """Returns images [..., H, W] as the windows of a pooling layer: [..., rows, columns, height, width]."""
    x = _padded(x, _for_each_side(padding, 2), value)
    sides = (x.dim() - 2, x.dim() - 1)
    for dim, length, step in zip(sides, _for_each_side(size, 2), _for_each_side(stride or size, 2), strict=True):
        x = x.unfold(dim, length, step)
    return x


def _for_each_side(sizes: Any, sides: int) -> list[int]:
    return list(sizes) * (sides // len(sizes))


def _max_pool(
    x: Tensor, size: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil_mode: bool = False
) -> Any:
    if ceil_mode or max(dilation) > 1:
        return NotImplemented
    # The places of the maxima come from the operation itself, so a net that uses them is refused.
    _, places = aten.max_pool2d_with_indices(x, size, stride, padding)
    return _windows(x, size, stride, padding, -math.inf).amax((-2, -1)), places


def _average_pool(x: Tensor, size: Any, stride: Any = (), padding: Any = (0,), *options: Any) -> Any:
    return NotImplemented if options else _windows(x, size, stride, padding, 0).mean((-2, -1))


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.avg_pool2d.default: _average_pool,
    aten.convolution.default: _convolution,
    aten.max_pool2d_with_indices.default: _max_pool,
    aten.native_batch_norm.default: _batch_norm,
    aten.native_group_norm.default: _group_norm,
    aten.std.correction: lambda *args, **kwargs: _variance(*args, **kwargs).sqrt(),
    aten.sub.Tensor: _subtract,
    aten.var.correction: _variance,
}


class Decomposing(DispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = _DECOMPOSITIONS[op](*args, **kwargs) if op in _DECOMPOSITIONS else NotImplemented
        return op(*args, **kwargs) if result is NotImplemented else result
