"""Loops for matrix products, and for convolutions as products of patches. None means that PyTorch does it better."""

from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from slm_lab.kernel.loops import Formula, Loop, copy, fill
from slm_lab.kernel.trace import Buffer, Ref

_MAX_PANEL = 1 << 18  # floats of a right-hand matrix that stay in the cache
_PANEL_WIDTH = 64  # a larger one is taken this many columns at a time
_PATCHES = 96  # that a convolution copies out and multiplies at a time
_CHANNELS_LAST = (0, 2, 3, 1)
_DEPTH = 128  # of a long sum over a batch, that is taken at a time
_FEW_MATRICES = 20
Code = list[Loop | Formula]


class Products:
    """An unroll multiplies by one transposed matrix at every step, so its copy is kept until the matrix is written."""

    def __init__(self) -> None:
        self.writes: Counter[Buffer] = Counter()
        self._packed: dict[tuple[Ref, int], Ref] = {}

    def loops(self, out: Ref, left: Ref, right: Ref, bias: Ref | None) -> Code | None:
        (rows, depth), columns = left.shape, right.shape[1]
        over_a_batch = bias is None and left.strides[0] == right.strides[1] == out.strides[1] == 1
        if over_a_batch and depth > 2 * _DEPTH and columns >= 16 and out.numel <= _MAX_PANEL:
            return _in_pieces(out, left, right)
        if depth * min(columns, _PANEL_WIDTH) > _MAX_PANEL or (out.strides[1] != 1 and columns > 1):
            return None
        if left.strides[1] == right.strides[0] == 1 and min(rows, columns) <= 4 and depth >= 16:
            return [*([] if bias is None else [copy(out, bias)]), _dot_products(out, left, right, bias is not None)]
        if columns < 16 <= rows and left.strides[0] == 1 and bias is None:  # turned over, it fills the vectors
            turned = Ref.fresh((columns, rows), out.dtype)
            product = self.loops(turned, right.permute((1, 0)), left.permute((1, 0)), None)
            return product and [*product, copy(out, turned.permute((1, 0)))]
        if bias is not None and bias.broadcast(out.shape).strides == (0, 1) and right.numel <= _MAX_PANEL:
            loops: Code = []
            start = "BIAS"
        else:
            loops, start = ([], "ZERO") if bias is None else ([copy(out, bias)], "OWN")
        if right.numel > _MAX_PANEL:
            for first in range(0, columns, _PANEL_WIDTH):
                part, panel = (ref.narrow(1, first, min(_PANEL_WIDTH, columns - first)) for ref in (out, right))
                packed = Ref.fresh(panel.shape, panel.dtype)
                loops += [_pack(packed, panel), _product(part, left, packed, start)]
            return loops
        if right.strides[1] != 1 and columns > 1:
            key = (right, self.writes[right.buffer])
            if key not in self._packed:
                self._packed[key] = Ref.fresh(right.shape, right.dtype)
                loops.append(_pack(self._packed[key], right))
            right = self._packed[key]
        return [*loops, _product(out, left, right, start, bias)]

    def batched(self, out: Ref, left: Ref, right: Ref, bias: Ref | None) -> Code | None:
        """A few large matrices each get the loops that suit them. Many small ones share one."""
        if (count := out.shape[0]) <= _FEW_MATRICES:
            parts = [
                self.loops(
                    _matrix(out, i), _matrix(left, i), _matrix(right, i), bias and _matrix(bias.broadcast(out.shape), i)
                )
                for i in range(count)
            ]
            return None if None in parts else [loop for part in parts for loop in part or ()]
        if bias or not out.contiguous or right.numel > count * _MAX_PANEL:
            return None
        dense = right if right.strides[2] == 1 else Ref.fresh(right.shape, right.dtype)
        refs = (out, left, dense)
        product = _product(_matrix(out, 0), _matrix(left, 0), _matrix(dense, 0), "ZERO").body.partition("(")[0]
        starts = ", ".join(f"p{i} + m * {ref.strides[0]}" for i, ref in enumerate(refs))
        loop = Loop(f"for (long m = 0; m < {count}; m++) {product}({starts}, p2);", refs)
        return [loop] if dense is right else [copy(dense, right), loop]


def _matrix(batch: Ref, index: int) -> Ref:
    return replace(batch.narrow(0, index, 1), shape=batch.shape[1:], strides=batch.strides[1:])


def _pack(packed: Ref, matrix: Ref) -> Loop | Formula:
    if matrix.strides[0] != 1:
        return copy(packed, matrix)
    return Loop(f"transpose<{matrix.shape[0]}, {matrix.shape[1]}, {matrix.strides[1]}>(p0, p1);", (packed, matrix))


def _product(out: Ref, left: Ref, right: Ref, start: str, bias: Ref | None = None) -> Loop:
    sizes = (*out.shape, left.shape[1], out.strides[0], start, *left.strides, right.strides[0])
    refs = (out, left, right, bias if bias and start == "BIAS" else right)
    return Loop(f"Product<{', '.join(map(str, sizes))}>::run(p0, p1, p2, p3);", refs)


def _in_pieces(out: Ref, left: Ref, right: Ref) -> Code:
    """A weight's gradient, a few rows of the batch at a time, so that they stay in the cache."""
    pieces = [(first, min(_DEPTH, left.shape[1] - first)) for first in range(0, left.shape[1], _DEPTH)]
    return [_product(out, left.narrow(1, *one), right.narrow(0, *one), "OWN" if one[0] else "ZERO") for one in pieces]


def _dot_products(out: Ref, left: Ref, right: Ref, add: bool) -> Loop:
    many, few = left, right.permute((1, 0))
    if many.shape[0] < few.shape[0]:
        out, many, few = out.permute((1, 0)), few, many
    sizes = (*out.shape, many.shape[1], int(add), many.strides[0], few.strides[0], *out.strides)
    return Loop(f"DotProducts<{', '.join(map(str, sizes))}>::run(p0, p1, p2);", (out, many, few))


class Convolution:
    """The loops of one plain two-dimensional convolution, from the arguments of its forward or backward ATen call."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.images, self.weight = given["input"], given["weight"]
        steps = [given[name][axis] for name in ("stride", "padding", "dilation") for axis in (0, -1)]
        self.sizes = [*self.images.shape, self.weight.shape[0], *self.weight.shape[2:], *steps]

    @staticmethod
    def suits(given: dict[str, Any]) -> bool:
        images, weight = given["input"], given["weight"]
        plain = len(images.shape) == 4 and given["groups"] == 1 and not given["transposed"]
        return plain and images.dtype == torch.float32 and images.numel > 0 and weight.numel <= _MAX_PANEL

    def output(self, out: Ref, bias: Ref | None) -> Code:
        operands = self.images.permute(_CHANNELS_LAST), self.weight.permute((2, 3, 1, 0))
        return self._added_to(out, bias, "output", *operands)

    def image_gradient(self, out: Ref, gradient: Ref) -> Code:
        operands = gradient.permute(_CHANNELS_LAST), self.weight.permute(_CHANNELS_LAST)
        return self._added_to(out, None, "image_gradient", *operands)

    def weight_gradient(self, out: Ref, gradient: Ref) -> Code:
        operands = gradient.permute(_CHANNELS_LAST), self.images.permute(_CHANNELS_LAST)
        return self._added_to(out, None, "weight_gradient", *operands)

    def _added_to(self, out: Ref, start: Ref | None, function: str, *operands: Ref) -> Code:
        """The C++ functions add to their result, and take everything contiguous, so the rest is copied."""
        out = out.permute(_CHANNELS_LAST)
        result, *dense = (ref if ref.contiguous else Ref.fresh(ref.shape, ref.dtype) for ref in (out, *operands))
        patches = Ref.fresh((_PATCHES, *self.weight.shape[1:]), out.dtype)
        call = f"Convolution<{', '.join(map(str, self.sizes))}, {_PATCHES}>::{function}(p0, p1, p2, p3);"
        return [
            *(copy(own, ref) for own, ref in zip(dense, operands, strict=True) if own is not ref),
            fill(result, "0") if start is None else copy(result, start),
            Loop(call, (result, *dense, patches)),
            *([] if result is out else [copy(out, result)]),
        ]
