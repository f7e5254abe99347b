"""Turn each traced operation into statements of C. Every value is a float: a flag is 0 or 1, and an index is whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import Formatter
from typing import Any, NamedTuple

import numpy as np
import torch

from slm_lab.kernel.trace import AtenCall, Ref, find_nested, named_arguments

LARGEST_INTEGER = 2**24  # up to which float32 holds every integer
_DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.bool)  # others wrap around, or round more


class NotExpressible(Exception):
    """The policy does something that the C file cannot. The message says what."""


class Reduction(NamedTuple):
    """How the inner loops fold values into `total`. `{item}` is the statement's expression, and `{place}` counts."""

    start: str
    step: str
    result: str = "total"


class Lookup(NamedTuple):
    """Moves the first operand along a dimension, by the index that another operand holds."""

    operand: int
    size: int
    stride: int


@dataclass(frozen=True)
class Statement:
    """Sets each element of `out` to an expression, in which {0}, {1}, ... stand for the operands' elements.

    The operands have the shape of `out`, and after that the `inner` dimensions, which are reduced.
    """

    name: str
    out: Ref
    expression: str
    operands: tuple[Ref, ...] = ()
    inner: tuple[int, ...] = ()
    reduction: Reduction | None = None
    lookups: tuple[Lookup, ...] = ()


_FUNCTIONS = (
    *("acos", "asin", "atan", "ceil", "cos", "cosh", "erf", "exp", "exp2", "expm1", "floor"),
    *("log", "log10", "log1p", "log2", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
)
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# Fields are the argument names of the ATen schema. Comparisons are ordered so that NaN passes through.
_POINTWISE = {
    **{name: f"{name}f({{self}})" for name in _FUNCTIONS},
    **{name: f"{{self}} {symbol} {{other}} ? 1.0f : 0.0f" for name, symbol in _RELATIONS.items()},
    "abs": "fabsf({self})",
    "add": "{self} + {alpha} * {other}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "atan2": "atan2f({self}, {other})",
    "celu": "{self} > 0.0f ? {self} : {alpha} * expm1f({self} / {alpha})",
    "clamp": "{self} < {min} ? {min} : {self} > {max} ? {max} : {self}",
    "clamp_max": "{self} > {max} ? {max} : {self}",
    "clamp_min": "{self} < {min} ? {min} : {self}",
    "div": "{self} / {other}",
    "elu": "{scale} * ({self} > 0.0f ? {self} : {alpha} * expm1f({self} * {input_scale}))",
    "fill": "{value}",
    "gelu": "0.5f * {self} * (1.0f + erff({self} * 0.70710678f))",
    "gelu_tanh": "0.5f * {self} * (1.0f + tanhf(0.79788456f * {self} * (1.0f + 0.044715f * {self} * {self})))",
    "hardsigmoid": "{self} < -3.0f ? 0.0f : {self} > 3.0f ? 1.0f : {self} / 6.0f + 0.5f",
    "hardswish": "{self} < -3.0f ? 0.0f : {self} > 3.0f ? {self} : {self} * ({self} + 3.0f) / 6.0f",
    "hardtanh": "{self} < {min_val} ? {min_val} : {self} > {max_val} ? {max_val} : {self}",
    "isnan": "{self} != {self} ? 1.0f : 0.0f",
    "leaky_relu": "{self} > 0.0f ? {self} : {self} * {negative_slope}",
    "lerp": "{self} + {weight} * ({end} - {self})",
    "logical_and": "{self} != 0.0f && {other} != 0.0f ? 1.0f : 0.0f",
    "logical_not": "{self} == 0.0f ? 1.0f : 0.0f",
    "logical_or": "{self} != 0.0f || {other} != 0.0f ? 1.0f : 0.0f",
    "masked_fill": "{mask} != 0.0f ? {value} : {self}",
    "maximum": "{self} < {other} || {other} != {other} ? {other} : {self}",
    "minimum": "{self} > {other} || {other} != {other} ? {other} : {self}",
    "mish": "{self} * tanhf(log1pf(expf({self})))",
    "mul": "{self} * {other}",
    "neg": "-{self}",
    "pow": "powf({self}, {exponent})",
    "prelu_kernel": "{self} > 0.0f ? {self} : {self} * {weight}",
    "reciprocal": "1.0f / {self}",
    "relu": "{self} < 0.0f ? 0.0f : {self}",
    "round": "rintf({self})",
    "rsqrt": "1.0f / sqrtf({self})",
    "rsub": "{other} - {alpha} * {self}",
    "sigmoid": "1.0f / (1.0f + expf(-{self}))",
    "sign": "{self} > 0.0f ? 1.0f : {self} < 0.0f ? -1.0f : 0.0f",
    "silu": "{self} / (1.0f + expf(-{self}))",
    "softplus": "{self} * {beta} > {threshold} ? {self} : log1pf(expf({self} * {beta})) / {beta}",
    "square": "{self} * {self}",
    "sub": "{self} - {alpha} * {other}",
    "where": "{condition} != 0.0f ? {self} : {other}",
    "zero": "0.0f",
}
_ON_FLAGS = {"add": "logical_or", **{f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "not")}}
_SUM = Reduction("total = 0.0f;", "total += {item};")
_LARGEST = Reduction("total = -INFINITY;", "if ({item} > total || {item} != {item}) total = {item};")
_SMALLEST = Reduction("total = INFINITY;", "if ({item} < total || {item} != {item}) total = {item};")
_REDUCTIONS = {
    "sum": _SUM,
    "amax": _LARGEST,
    "max": _LARGEST,
    "amin": _SMALLEST,
    "min": _SMALLEST,
    "any": Reduction("total = 0.0f;", "if ({item} != 0.0f) total = 1.0f;"),
    "all": Reduction("total = 1.0f;", "if ({item} == 0.0f) total = 0.0f;"),
    "argmax": Reduction(
        "total = -INFINITY; best = 0.0f;",
        "if ({item} > total || {item} != {item}) {{ total = {item}; best = (float) {place}; }}",
        "total != total ? total : best",  # the best of scores that hold a NaN is no action
    ),
}


def literal(number: float) -> str:
    """Returns the shortest C constant that is this number as a float."""
    if math.isnan(number):
        return "NAN"
    if math.isinf(number):
        return "INFINITY" if number > 0 else "-INFINITY"
    if abs(number) > 3.4028235e38 or (not isinstance(number, float) and abs(number) > LARGEST_INTEGER):
        raise NotExpressible(f"it uses the number {number!r}, which float32 cannot hold")
    return f"{np.float32(number)!s}f"


def operation_name(call: AtenCall) -> str:
    """Returns a name that an operation shares with its in-place form."""
    return str(call.op.overloadpacket.__name__.strip("_"))


def lower(call: AtenCall) -> list[Statement]:
    """Returns the statements that do what the call does."""
    name = operation_name(call)
    statements = None
    out = call.results[0] if len(call.results) == 1 else None
    has_out_argument = any(argument.is_out for argument in call.op._schema.arguments)
    if out and call.op.namespace == "aten" and not has_out_argument:
        if out.dtype not in _DTYPES:
            raise NotExpressible(f"it computes in {out.dtype}, and the C file has only float32")
        statements = _statements(name, out, named_arguments(call.op, call.args, call.kwargs))
    if statements is None and torch.Tag.nondeterministic_seeded in call.op.tags:
        raise NotExpressible(f"it draws random numbers as it acts, with {call.op.overloadpacket}")
    if statements is None:
        raise NotExpressible(
            f"it uses the operation {call.op.overloadpacket}, which the C export does not support with these arguments"
        )
    return [statement for statement in statements if statement.out.numel]


def copy(out: Ref, source: Ref, name: str = "copy") -> Statement:
    """Returns a copy, which converts as PyTorch does."""
    expression = "{0}"
    if out.dtype == torch.bool and source.dtype != torch.bool:
        expression = "{0} != 0.0f ? 1.0f : 0.0f"
    elif source.dtype.is_floating_point and not out.dtype.is_floating_point:
        expression = "truncf({0})"
    return Statement(name, out, expression, (source.broadcast(out.shape),))


def _statements(name: str, out: Ref, arguments: dict[str, Any]) -> list[Statement] | None:
    source: Any = arguments.get("self")
    match name:
        case "clone" | "to_copy" | "copy":
            return [copy(out, arguments.get("src", source))]
        case "cat":
            return _concatenation(out, arguments["tensors"], arguments["dim"])
        case "constant_pad_nd":
            return _padding(out, source, arguments["pad"], arguments["value"])
        case "flip":
            return [copy(out, _flipped(source, arguments["dims"]))]
        case "mm" | "bmm" | "addmm" | "baddbmm" if arguments.get("alpha", 1) == arguments.get("beta", 1) == 1:
            *bias, left, right = find_nested(Ref, arguments)
            return [_product(out, left, right, *bias)]
        case "convolution" if not (arguments["transposed"] or any(arguments["padding"])):
            return [_convolution(out, arguments)]
        case "gather" if source.shape and out.shape:
            return [_gather(out, source, arguments["dim"], arguments["index"])]
        case "embedding":
            return _indexing(out, arguments["weight"], [arguments["indices"]])
        case "index_select" if source.shape:
            index = arguments["index"].broadcast((arguments["index"].numel,))
            return _indexing(out, source, [None] * (arguments["dim"] % len(source.shape)) + [index])
        case "index":
            return _indexing(out, source, arguments["indices"])
    if name in _REDUCTIONS and "other" not in arguments:
        return _reduction(name, out, source, arguments.get("dim"))
    return _pointwise(name, out, arguments)


def _pointwise(name: str, out: Ref, arguments: dict[str, Any]) -> list[Statement] | None:
    if out.dtype == torch.bool:
        name = _ON_FLAGS.get(name, name)
    if name == "clamp" and None in (arguments["min"], arguments["max"]):
        name = "clamp_max" if arguments["min"] is None else "clamp_min"
    elif name == "gelu" and arguments["approximate"] == "tanh":
        name = "gelu_tanh"
    elif name == "pow" and arguments["exponent"] == 2:
        name = "square"
    if name not in _POINTWISE or arguments.get("rounding_mode") or arguments.get("decimals"):
        return None
    template = _POINTWISE[name]
    if arguments.get("alpha") == 1:
        template = template.replace("{alpha} * ", "")
    operands: list[Ref] = []
    fields = {}
    for field in dict.fromkeys(field for _, field, _, _ in Formatter().parse(template) if field):
        value = arguments[field]
        if isinstance(value, Ref):
            fields[field] = f"{{{len(operands)}}}"
            operands.append(value.broadcast(out.shape))
        else:
            fields[field] = literal(float(value) if out.dtype.is_floating_point else value)
    return [Statement(name, out, template.format(**fields), tuple(operands))]


def _concatenation(out: Ref, parts: list[Ref], dim: int) -> list[Statement]:
    dim %= len(out.shape)
    statements = []
    start = 0
    for part in parts:
        if part.numel:
            statements.append(copy(out.narrow(dim, start, part.shape[dim]), part, "cat"))
            start += part.shape[dim]
    return statements


def _padding(out: Ref, source: Ref, ends: list[int], value: float) -> list[Statement] | None:
    if min(ends) < 0:
        return None
    middle = out
    for dim, before in zip(reversed(range(len(out.shape))), ends[::2], strict=False):
        middle = middle.narrow(dim, before, source.shape[dim])
    return [Statement("pad", out, literal(value)), copy(middle, source)]


def _flipped(source: Ref, dims: list[int]) -> Ref:
    strides = list(source.strides)
    offset = source.offset
    for dim in dims if strides else ():
        offset += (source.shape[dim] - 1) * strides[dim]
        strides[dim] *= -1
    return replace(source, strides=tuple(strides), offset=offset)


def _reduction(name: str, out: Ref, source: Ref, dims: list[int] | int | None) -> list[Statement] | None:
    rank = len(source.shape)
    if isinstance(dims, int):
        dims = [dims]
    reduced = sorted({dim % rank for dim in dims}) if dims and rank else list(range(rank))
    if name == "argmax" and len(reduced) > 1 and not source.contiguous:  # only one loop can count the places
        return None
    if name == "sum" and source.dtype.is_floating_point and not out.dtype.is_floating_point:
        return None
    kept = [dim for dim in range(rank) if dim not in reduced]
    if len(out.shape) == rank:
        out = out.permute(kept)
    inner = tuple(source.shape[dim] for dim in reduced)
    return [Statement(name, out, "{0}", (source.permute(kept + reduced),), inner, _REDUCTIONS[name])]


def _spread(ref: Ref, shape: tuple[int, ...], strides: Sequence[int]) -> Ref:
    return replace(ref, shape=shape, strides=tuple(strides))


def _sum_of_products(name: str, out: Ref, left: Ref, right: Ref, bias: Ref | None) -> Statement:
    """Returns a sum over the dimensions that `left` and `right` have beyond those of `out` and `bias`."""
    inner = left.shape[len(out.shape) :]
    if bias is None:
        return Statement(name, out, "{0} * {1}", (left, right), inner, _SUM)
    bias = _spread(bias, left.shape, bias.strides + (0,) * len(inner))
    return Statement(name, out, "{0} * {1}", (left, right, bias), inner, _SUM._replace(result="total + {2}"))


def _product(out: Ref, left: Ref, right: Ref, bias: Ref | None = None) -> Statement:
    shape = (*out.shape, left.shape[-1])  # batch, row, column, term
    left = _spread(left, shape, (*left.strides[:-1], 0, left.strides[-1]))
    right = _spread(right, shape, (*right.strides[:-2], 0, right.strides[-1], right.strides[-2]))
    return _sum_of_products("matrix product", out, left, right, bias and bias.broadcast(out.shape))


def _convolution(out: Ref, arguments: dict[str, Any]) -> Statement:
    """Loops over images, groups, a group's outputs and positions, and within those its inputs and the kernel."""
    images: Ref = arguments["input"]
    weight: Ref = arguments["weight"]
    bias: Ref | None = arguments["bias"]
    outputs = weight.shape[0] // arguments["groups"]
    inputs = weight.shape[1]
    image_stride, channel_stride, *side_strides = images.strides
    steps = np.multiply(side_strides, arguments["stride"]).tolist()
    gaps = np.multiply(side_strides, arguments["dilation"]).tolist()
    anywhere = [0] * len(side_strides)

    outer = (out.shape[0], arguments["groups"], outputs, *out.shape[2:])
    shape = (*outer, *weight.shape[1:])
    out = _spread(out, outer, (out.strides[0], outputs * out.strides[1], *out.strides[1:]))
    images = _spread(images, shape, (image_stride, inputs * channel_stride, 0, *steps, channel_stride, *gaps))
    weight = _spread(weight, shape, (0, outputs * weight.strides[0], weight.strides[0], *anywhere, *weight.strides[1:]))
    if bias:
        bias = _spread(bias, outer, (0, outputs * bias.strides[0], bias.strides[0], *anywhere))
    return _sum_of_products("convolution", out, images, weight, bias)


def _gather(out: Ref, table: Ref, dim: int, index: Ref) -> Statement:
    lookup = Lookup(1, table.shape[dim], table.strides[dim])
    strides = list(table.strides)
    strides[dim] = 0
    return Statement("gather", out, "{0}", (_spread(table, out.shape, strides), index), lookups=(lookup,))


def _indexing(out: Ref, table: Ref, indices: list[Ref | None]) -> list[Statement] | None:
    """Returns x[i, j] or x[:, i], where tensors of integers index adjacent dimensions."""
    given = [index for index in indices if index]
    first = indices.index(given[0])
    end = first + len(given)
    if None in indices[first:end]:
        return None
    trailing = len(table.shape) - end
    index_rank = len(out.shape) - first - trailing
    operands = [_spread(table, out.shape, (*table.strides[:first], *[0] * index_rank, *table.strides[end:]))]
    lookups = []
    for dim, index in enumerate(given, first):
        lookups.append(Lookup(len(operands), table.shape[dim], table.strides[dim]))
        index = _spread(index, index.shape + (1,) * trailing, index.strides + (0,) * trailing)
        operands.append(index.broadcast(out.shape))
    return [Statement("index", out, "{0}", tuple(operands), lookups=tuple(lookups))]
