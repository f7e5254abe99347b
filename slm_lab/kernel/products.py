"""Loops for matrix products, and for convolutions as products of patches. None means that PyTorch does it better."""

from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from slm_lab.kernel.loops import Formula, Loop, Loops, Split, copy, fill, split_of
from slm_lab.kernel.trace import Buffer, Ref

_MAX_PANEL = 1 << 18  # floats of a right-hand matrix that stay in the cache
_PANEL_WIDTH = 64  # a larger one is taken this many columns at a time
_PATCHES = 96  # that a convolution copies out and multiplies at a time
_CHANNELS_LAST = (0, 2, 3, 1)
_DEPTH = 128  # of a long sum over a batch, that is taken at a time
_FEW_MATRICES = 20  # a batch of up to this many gets separate loops for each
_TILE_ROWS = 6  # with the next, the commonest tile of cpp/products.hpp
_TILE_COLUMNS = 16
_MOVE = 6  # multiply-adds that take as long as reading and writing a number


class Products:
    """Lowers matrix products. A transposed matrix is packed once until it is written, since an unroll reuses it."""

    def __init__(self) -> None:
        self.writes: Counter[Buffer] = Counter()
        self._packed: dict[tuple[Ref, int], Ref] = {}

    def loops(self, out: Ref, left: Ref, right: Ref, bias: Ref | None = None) -> Loops | None:
        """Returns the loops of `out = left @ right + bias`."""
        rows, depth = left.shape
        columns = right.shape[1]
        over_a_batch = bias is None and left.strides[0] == right.strides[1] == out.strides[1] == 1
        if over_a_batch and depth > 2 * _DEPTH and columns >= 16 and out.numel <= _MAX_PANEL:
            return _in_pieces(out, left, right)
        if depth * min(columns, _PANEL_WIDTH) > _MAX_PANEL or (out.strides[1] != 1 and columns > 1):
            return None
        if left.strides[1] == right.strides[0] == 1 and min(rows, columns) <= 4 and depth >= 16:
            dots = _dot_products(out, left, right, add=bias is not None)
            return [dots] if bias is None else [copy(out, bias), dots]
        if columns < 16 <= rows and left.strides[0] == 1 and bias is None:  # transposed, it fills the vectors
            transposed = Ref.fresh((columns, rows), out.dtype)
            product = self.loops(transposed, right.transposed, left.transposed)
            return product and [*product, copy(out, transposed.transposed)]
        loops: Loops = []
        if bias is None:
            start = "ZERO"  # what each sum starts from, as cpp/products.hpp names it
        elif bias.broadcast(out.shape).strides == (0, 1) and right.numel <= _MAX_PANEL:
            start = "BIAS"
        else:
            start = "OWN"
            loops.append(copy(out, bias))
        if right.numel > _MAX_PANEL:
            for first in range(0, columns, _PANEL_WIDTH):
                width = min(_PANEL_WIDTH, columns - first)
                packed = Ref.fresh((depth, width), right.dtype)
                loops.append(_pack(packed, right.narrow(1, first, width)))
                loops.append(_product(out.narrow(1, first, width), left, packed, start))
            return loops
        if right.strides[1] != 1 and columns > 1:
            key = (right, self.writes[right.buffer])
            if key not in self._packed:
                self._packed[key] = Ref.fresh(right.shape, right.dtype)
                loops.append(_pack(self._packed[key], right))
            right = self._packed[key]
        return [*loops, _product(out, left, right, start, bias)]

    def batched(self, out: Ref, left: Ref, right: Ref, bias: Ref | None = None) -> Loops | None:
        """Returns the loops of a batch of products. A few matrices each get their own loops, and many share one."""
        count = out.shape[0]
        if count <= _FEW_MATRICES:
            parts = []
            for i in range(count):
                bias_matrix = bias and _matrix(bias.broadcast(out.shape), i)
                parts.append(self.loops(_matrix(out, i), _matrix(left, i), _matrix(right, i), bias_matrix))
            return None if None in parts else [loop for part in parts for loop in part or ()]
        if bias or not out.contiguous or right.numel > count * _MAX_PANEL:
            return None
        dense = right if right.strides[2] == 1 else Ref.fresh(right.shape, right.dtype)
        refs = (out, left, dense)
        function = _product_function(_matrix(out, 0), _matrix(left, 0), _matrix(dense, 0), "ZERO")
        pointers = ", ".join(f"p{i} + m * {ref.strides[0]}" for i, ref in enumerate(refs))
        call = f"{function}({pointers}, p2);"
        chunk = f"Span span = chunk.of({count}, 1); for (long m = span.first; m < span.last; m++) {call}"
        split = split_of(chunk, out.numel * (left.shape[2] + _MOVE), count)
        loop = Loop(f"for (long m = 0; m < {count}; m++) {call}", refs, split=split)
        return [loop] if dense is right else [copy(dense, right), loop]


def _template(name: str, *parameters: object) -> str:
    return f"{name}<{', '.join(map(str, parameters))}>"


def _matrix(batch: Ref, index: int) -> Ref:
    return replace(batch.narrow(0, index, 1), shape=batch.shape[1:], strides=batch.strides[1:])


def _pack(packed: Ref, matrix: Ref) -> Loop | Formula:
    if matrix.strides[0] != 1:
        return copy(packed, matrix)
    function = _template("transpose", *matrix.shape, matrix.strides[1])
    rows = matrix.shape[0]
    split = split_of(f"{function}(p0, p1, chunk.of({rows}, 16));", 2 * _MOVE * matrix.numel, rows // 16)
    return Loop(f"{function}(p0, p1);", (packed, matrix), split=split)


def _product_function(out: Ref, left: Ref, right: Ref, start: str) -> str:
    parameters = (*out.shape, left.shape[1], out.strides[0], start, *left.strides, right.strides[0])
    return _template("Product", *parameters) + "::run"


def _product(out: Ref, left: Ref, right: Ref, start: str, bias: Ref | None = None) -> Loop:
    refs = (out, left, right, bias if bias and start == "BIAS" else right)
    function = _product_function(out, left, right, start)
    return Loop(f"{function}(p0, p1, p2, p3);", refs, split=_split_product(function, *out.shape, depth=left.shape[1]))


def _split_product(function: str, *shape: int, depth: int) -> Split | None:
    """Cuts the result, and never a sum. Rows are preferred, since the loops before and after are cut by rows too."""
    rows, columns = shape
    work = rows * columns * (depth + _MOVE)
    if rows // _TILE_ROWS >= min(columns // _TILE_COLUMNS, 16):
        return split_of(f"{function}(p0, p1, p2, p3, chunk.of({rows}, {_TILE_ROWS}));", work, rows // _TILE_ROWS)
    return split_of(f"{function}(p0, p1, p2, p3, Whole(), chunk.of({columns}, STRIP));", work, columns // _TILE_COLUMNS)


def _in_pieces(out: Ref, left: Ref, right: Ref) -> Loops:
    """Sums a weight's gradient over a few rows of the batch at a time, so that the rows stay in the cache."""
    loops: Loops = []
    for first in range(0, left.shape[1], _DEPTH):
        rows = min(_DEPTH, left.shape[1] - first)
        start = "OWN" if first else "ZERO"
        loops.append(_product(out, left.narrow(1, first, rows), right.narrow(0, first, rows), start))
    return loops


def _dot_products(out: Ref, left: Ref, right: Ref, add: bool) -> Loop:
    if left.shape[0] < right.shape[1]:  # the C++ wants the operand with more vectors on the left
        return _dot_products(out.transposed, right.transposed, left.transposed, add)
    parameters = (*out.shape, left.shape[1], int(add), left.strides[0], right.strides[1], *out.strides)
    function = _template("DotProducts", *parameters) + "::run"
    rows = left.shape[0]
    split = split_of(f"{function}(p0, p1, p2, chunk.of({rows}, 16));", 3 * out.numel * left.shape[1], rows // 16)
    return Loop(f"{function}(p0, p1, p2);", (out, left, right.transposed), split=split)


class Convolution:
    """The loops of one plain two-dimensional convolution, from the arguments of its forward or backward ATen call."""

    def __init__(self, arguments: dict[str, Any], threads: int) -> None:
        self.threads = threads
        self.images = arguments["input"]
        self.weight = arguments["weight"]
        steps = [arguments[name][axis] for name in ("stride", "padding", "dilation") for axis in (0, -1)]
        self.sizes = [*self.images.shape, self.weight.shape[0], *self.weight.shape[2:], *steps]

    @staticmethod
    def suits(arguments: dict[str, Any]) -> bool:
        images = arguments["input"]
        plain = len(images.shape) == 4 and arguments["groups"] == 1 and not arguments["transposed"]
        return plain and images.dtype == torch.float32 and images.numel > 0 and arguments["weight"].numel <= _MAX_PANEL

    def output(self, out: Ref, bias: Ref | None) -> Loops:
        return self._loops("output", out, self.images, self.weight.permute((2, 3, 1, 0)), bias)

    def image_gradient(self, out: Ref, gradient: Ref) -> Loops:
        return self._loops("image_gradient", out, gradient, self.weight.permute(_CHANNELS_LAST))

    def weight_gradient(self, out: Ref, gradient: Ref) -> Loops:
        return self._loops("weight_gradient", out, gradient, self.images.permute(_CHANNELS_LAST))

    def _loops(self, function: str, out: Ref, left: Ref, right: Ref, bias: Ref | None = None) -> Loops:
        """Calls a C++ function, which adds to its result and takes only contiguous refs. Other refs are copied."""
        out = out.permute(_CHANNELS_LAST)
        operands = (left.permute(_CHANNELS_LAST), right)
        result, *dense = (ref if ref.contiguous else Ref.fresh(ref.shape, ref.dtype) for ref in (out, *operands))
        patches = Ref.fresh((self.threads, _PATCHES, *self.weight.shape[1:]), out.dtype)
        name = _template("Convolution", *self.sizes, _PATCHES) + f"::{function}"
        outputs = out if function == "output" else left
        split = self._split(function, name, pixels=outputs.numel // self.weight.shape[0])
        loops: Loops = [copy(new, old) for new, old in zip(dense, operands, strict=True) if new is not old]
        loops.append(fill(result, "0") if bias is None else copy(result, bias))
        loops.append(Loop(f"{name}(p0, p1, p2, p3);", (result, *dense, patches), split=split))
        if result is not out:
            loops.append(copy(out, result))
        return loops

    def _split(self, function: str, name: str, pixels: int) -> Split | None:
        """Cuts each function along an axis of its result, so that no sum is shared or reordered."""
        patch = self.weight.numel // self.weight.shape[0]
        work = pixels * self.weight.numel
        call = f"{name}(p0, p1, p2, p3 + thread * {_PATCHES * patch}, chunk.of"
        if function == "output":
            return split_of(f"{call}({pixels}, {_PATCHES}));", work, pixels // _PATCHES)
        if function == "weight_gradient":  # each chunk reads all of the output's gradient, so they are few
            return split_of(f"{call}({patch}, STRIP));", work, patch // _TILE_COLUMNS, per_thread=1)
        images = self.images.shape[0]  # each chunk repeats a product at its edge, so it has several
        return split_of(f"{call}({images}, 1));", work, min(images, pixels // (4 * _PATCHES)))
