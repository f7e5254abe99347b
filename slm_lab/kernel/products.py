"""Loops for matrix products, and for convolutions as products of patches. None means that PyTorch does it better."""

from collections import Counter
from typing import Any

import torch

from slm_lab.kernel.loops import Loop, copy, fill
from slm_lab.kernel.trace import Buffer, Ref

_MAX_PANEL = 1 << 18  # floats of a right-hand matrix that stay in the cache
_PANEL_WIDTH = 64  # a larger one is taken this many columns at a time
_PATCHES = 96  # that a convolution copies out and multiplies at a time
_CHANNELS_LAST = (0, 2, 3, 1)


class Products:
    """An unroll multiplies by one transposed matrix at every step, so its copy is kept until the matrix is written."""

    def __init__(self) -> None:
        self.writes: Counter[Buffer] = Counter()
        self._packed: dict[tuple[Ref, int], Ref] = {}

    def loops(self, out: Ref, left: Ref, right: Ref, bias: Ref | None) -> list[Loop] | None:
        (rows, depth), columns = left.shape, right.shape[1]
        if depth * min(columns, _PANEL_WIDTH) > _MAX_PANEL or (out.strides[1] != 1 and columns > 1):
            return None
        add = bias is not None
        loops = [] if bias is None else [copy(out, bias)]
        if left.strides[1] == right.strides[0] == 1 and min(rows, columns) <= 4 and depth >= 16:
            sizes = f"{rows}, {columns}, {depth}, {out.strides[0]}, {add:d}, {left.strides[0]}, {right.strides[1]}"
            return [*loops, Loop(f"dot_products<{sizes}>(p0, p1, p2);", (out, left, right))]
        if right.numel > _MAX_PANEL:
            for start in range(0, columns, _PANEL_WIDTH):
                part, panel = (ref.narrow(1, start, min(_PANEL_WIDTH, columns - start)) for ref in (out, right))
                packed = Ref.fresh(panel.shape, panel.dtype)
                loops += [_pack(packed, panel), _product(part, left, packed, add)]
            return loops
        if right.strides[1] != 1 and columns > 1:
            key = (right, self.writes[right.buffer])
            if key not in self._packed:
                self._packed[key] = Ref.fresh(right.shape, right.dtype)
                loops.append(_pack(self._packed[key], right))
            right = self._packed[key]
        return [*loops, _product(out, left, right, add)]


def _pack(packed: Ref, matrix: Ref) -> Loop:
    if matrix.strides[0] != 1:
        return copy(packed, matrix)
    return Loop(f"transpose<{matrix.shape[0]}, {matrix.shape[1]}, {matrix.strides[1]}>(p0, p1);", (packed, matrix))


def _product(out: Ref, left: Ref, right: Ref, add: bool) -> Loop:
    sizes = (*out.shape, left.shape[1], out.strides[0], int(add), *left.strides, right.strides[0])
    return Loop(f"Product<{', '.join(map(str, sizes))}>::run(p0, p1, p2);", (out, left, right))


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

    def output(self, out: Ref, bias: Ref | None) -> list[Loop]:
        operands = self.images.permute(_CHANNELS_LAST), self.weight.permute((2, 3, 1, 0))
        return self._added_to(out, bias, "output", *operands)

    def image_gradient(self, out: Ref, gradient: Ref) -> list[Loop]:
        operands = gradient.permute(_CHANNELS_LAST), self.weight.permute(_CHANNELS_LAST)
        return self._added_to(out, None, "image_gradient", *operands)

    def weight_gradient(self, out: Ref, gradient: Ref) -> list[Loop]:
        operands = gradient.permute(_CHANNELS_LAST), self.images.permute(_CHANNELS_LAST)
        return self._added_to(out, None, "weight_gradient", *operands)

    def _added_to(self, out: Ref, start: Ref | None, function: str, *operands: Ref) -> list[Loop]:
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
