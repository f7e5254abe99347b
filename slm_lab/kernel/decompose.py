"""Common ATen operations written in terms of simpler ones that lower.py has loops for.

A decomposition returns NotImplemented for arguments that it leaves to PyTorch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_SMALL_MATRIX = 64  # elements; a batch of these is multiplied element by element


def _below_largest(x: Tensor, dim: int) -> Tensor:
    x = x.contiguous()  # as PyTorch's result is, so a caller may view it
    return x - x.amax(dim, keepdim=True) if x.numel() else x


def _log_softmax(x: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    shifted = _below_largest(x, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _softmax(x: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    weights = _below_largest(x, dim).exp()
    return weights / weights.sum(dim, keepdim=True)


def _mean(x: Tensor, dim: list[int] | None = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // max(total.numel(), 1))


def _layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    x = x.contiguous()
    dims = list(range(-len(shape), 0))
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    scale = ((centred * centred).mean(dims, keepdim=True) + eps).rsqrt()
    y = centred * scale
    if weight is not None:
        y = y * weight
    if bias is not None:
        y = y + bias
    return y, mean, scale


def _layer_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], mean: Tensor, scale: Tensor, weight: Any, _bias: Any, wanted: list[bool]
) -> tuple[Tensor | None, ...]:
    normal = (x - mean) * scale
    dims = list(range(-len(shape), 0))
    inner = grad if weight is None else grad * weight
    along = inner.mean(dims, keepdim=True) + normal * (inner * normal).mean(dims, keepdim=True)
    x_grad = (inner - along) * scale
    gradients = (x_grad, (grad * normal).reshape(-1, *shape).sum(0), grad.reshape(-1, *shape).sum(0))
    return tuple(gradient if is_wanted else None for gradient, is_wanted in zip(gradients, wanted, strict=True))


def _view_backward(view: Any, grad: Tensor, shape: list[int], *position: int) -> Tensor:
    whole = grad.new_zeros(shape)
    view(whole, *position).copy_(grad)
    return whole


def _on_a_copy(in_place: Any, base: Tensor, *args: Any) -> Tensor:
    return in_place(base.clone(memory_format=torch.contiguous_format), *args)


def _index_put(base: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
    """Decomposes `x[mask] = number`, and no other assignment."""
    mask = indices[0]
    if len(indices) > 1 or mask is None or mask.dtype != torch.bool or values.dim() or accumulate:
        return NotImplemented
    return base.masked_fill_(mask.view(*mask.shape, *[1] * (base.dim() - mask.dim())), values)


def _extreme(value: Any, index: Any, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return NotImplemented if x.dtype == torch.bool else (value(x, dim, keepdim), index(x, dim, keepdim))


def _argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    reversed_order = -x if x.is_floating_point() else -1 - x.long()
    return reversed_order.argmax(dim, keepdim)


def _norm(x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if order not in (1, 2) or dtype or not x.is_floating_point():
        return NotImplemented
    return x.abs().sum(dim, keepdim) if order == 1 else (x * x).sum(dim, keepdim).sqrt()


def _repeat(x: Tensor, times: list[int]) -> Tensor:
    sizes = [1] * (len(times) - x.dim()) + list(x.shape)
    pairs = list(zip(times, sizes, strict=True))
    spread = x.reshape([n for size in sizes for n in (1, size)]).expand([n for pair in pairs for n in pair])
    return spread.clone(memory_format=torch.contiguous_format).view([count * size for count, size in pairs])


def _roll(x: Tensor, shifts: list[int], dims: Any = ()) -> Any:
    if not (dims and x.numel()):
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        x = torch.cat(x.tensor_split([-shift % x.shape[dim]], dim)[::-1], dim)
    return x


def _small_products(left: Tensor, right: Tensor) -> Any:
    if max(left.shape[1], right.shape[2]) * left.shape[2] > _SMALL_MATRIX or not left.is_floating_point():
        return NotImplemented
    return (left.unsqueeze(-1) * right.unsqueeze(1)).sum(2).contiguous()


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """Replaces PyTorch's `one_hot`, which reads the indices into Python to check them. Here the scatter checks."""
    if num_classes < 1 or input.dtype != torch.int64:
        return aten.one_hot(input, num_classes)
    index = input.unsqueeze(-1)
    return input.new_zeros((*input.shape, num_classes)).scatter_add_(-1, index, torch.ones_like(index))


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._log_softmax.default: _log_softmax,
    aten._log_softmax_backward_data.default: lambda grad, y, dim, _: grad - y.exp() * grad.sum(dim, keepdim=True),
    aten._softmax.default: _softmax,
    aten._softmax_backward_data.default: lambda grad, y, dim, _: y * (grad - (grad * y).sum(dim, keepdim=True)),
    aten.argmin.default: _argmin,
    aten.bmm.default: _small_products,
    aten.index_put_.default: _index_put,
    aten.linalg_vector_norm.default: _norm,
    aten.max.dim: partial(_extreme, Tensor.amax, Tensor.argmax),
    aten.min.dim: partial(_extreme, Tensor.amin, Tensor.argmin),
    aten.mv.default: lambda matrix, vector: matrix.mm(vector[:, None])[:, 0],
    aten.repeat.default: _repeat,
    aten.roll.default: _roll,
    aten.scatter.src: partial(_on_a_copy, Tensor.scatter_),
    aten.scatter.value: partial(_on_a_copy, Tensor.scatter_),
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.native_layer_norm.default: _layer_norm,
    aten.native_layer_norm_backward.default: _layer_norm_backward,
    aten.scatter_add.default: partial(_on_a_copy, Tensor.scatter_add_),
    aten.select_backward.default: partial(_view_backward, aten.select.int),
    aten.slice_backward.default: partial(_view_backward, aten.slice.Tensor),
    aten.stack.default: lambda tensors, dim=0: torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim),
}
