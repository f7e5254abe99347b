"""Turn each recorded operation into C++ loops. One that has no loop here stays a call into PyTorch."""

import math
from collections.abc import Iterable
from dataclasses import replace
from string import Formatter
from typing import Any

import torch

from slm_lab.kernel.loops import C_TYPES, Loop, copy, each, fill, fold
from slm_lab.kernel.products import Convolution, Products
from slm_lab.kernel.trace import Ref, Step, map_nested, named_arguments

# Fields are the argument names of the ATen schema. Comparisons are ordered so that NaN passes through.
POINTWISE = {
    "abs": "{self} <= 0 ? 0 - {self} : {self}",
    "add": "{self} + {alpha} * {other}",
    "addcdiv": "{self} + {value} * {tensor1} / {tensor2}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "bitwise_and": "{self} & {other}",
    "bitwise_or": "{self} | {other}",
    "clamp": "at_most(at_least({self}, {min}), {max})",
    "clamp_max": "at_most({self}, {max})",
    "clamp_min": "at_least({self}, {min})",
    "clone": "{self}",
    "copy": "{src}",
    "div": "{self} / {other}",
    "eq": "{self} == {other}",
    "exp": "exponential({self})",
    "expm1": "exponential_minus_one({self})",
    "fill": "{value}",
    "full": "{fill_value}",
    "full_like": "{fill_value}",
    "ge": "{self} >= {other}",
    "gt": "{self} > {other}",
    "isnan": "{self} != {self}",
    "le": "{self} <= {other}",
    "leaky_relu": "{self} > 0 ? {self} : {self} * {negative_slope}",
    "leaky_relu_backward": "{self} > 0 ? {grad_output} : {grad_output} * {negative_slope}",
    "lerp": "interpolate({self}, {end}, {weight})",
    "log": "__builtin_logf({self})",
    "log1p": "__builtin_log1pf({self})",
    "logical_and": "({self} != 0) & ({other} != 0)",
    "logical_not": "{self} == 0",
    "logical_or": "({self} != 0) | ({other} != 0)",
    "lt": "{self} < {other}",
    "masked_fill": "{mask} ? {value} : {self}",
    "maximum": "at_least({self}, {other})",
    "minimum": "at_most({self}, {other})",
    "mul": "{self} * {other}",
    "ne": "{self} != {other}",
    "neg": "-{self}",
    "new_ones": "1",
    "new_zeros": "0",
    "ones": "1",
    "ones_like": "1",
    "pow": "power({self}, {exponent})",
    "reciprocal": "1 / {self}",
    "relu": "{self} < 0 ? 0 : {self}",
    "rsqrt": "1 / __builtin_sqrtf({self})",
    "rsub": "{other} - {alpha} * {self}",
    "scalar_tensor": "{s}",
    "sgn": "({self} > 0) - ({self} < 0)",
    "sigmoid": "logistic({self})",
    "sigmoid_backward": "{grad_output} * {output} * (1 - {output})",
    "sign": "({self} > 0) - ({self} < 0)",
    "silu": "{self} * logistic({self})",
    "silu_backward": "{grad_output} * logistic({self}) * (1 + {self} * (1 - logistic({self})))",
    "softplus": "{self} * {beta} > {threshold} ? {self} : __builtin_log1pf(exponential({self} * {beta})) / {beta}",
    "softplus_backward": "{grad_output} * ({self} * {beta} > {threshold} ? 1 : logistic({self} * {beta}))",
    "sqrt": "__builtin_sqrtf({self})",
    "sub": "{self} - {alpha} * {other}",
    "tanh": "hyperbolic_tangent({self})",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "threshold_backward": "{self} <= {threshold} ? 0 : {grad_output}",
    "to_copy": "{self}",
    "where": "{condition} ? {self} : {other}",
    "zero": "0",
    "zeros": "0",
    "zeros_like": "0",
}
# name -> (starting value, statement, OpenMP reduction operator)
FOLDS = {
    "sum": ("0", "{0} += {1};", "+"),
    "amax": ("-INF", "{0} = {1} > {0} || {1} != {1} ? {1} : {0};", None),
    "amin": ("INF", "{0} = {1} < {0} || {1} != {1} ? {1} : {0};", None),
}
_SCALAR_LIBM = {"log", "log1p", "softplus"}  # PyTorch's vector code wins on more than a few thousand elements
# These work in their operands' type, not in their result's, even in place.
_COMPARISONS = {"clamp_max", "clamp_min", "eq", "ge", "gt", "le", "lt", "ne"}
_COMPARISONS |= {"isnan", "logical_and", "logical_not", "logical_or"}
_MAX_FOLD = 1 << 14  # terms in one running total; a longer sum needs PyTorch's pairwise order to stay accurate
_UNBOUNDED = {"min": -math.inf, "max": math.inf}


def lower(steps: Iterable[Step]) -> list[Loop | Step]:
    products = Products()
    code: list[Loop | Step] = []
    for step in steps:
        loops = _loops(step, products)
        code += [step] if loops is None else loops
        products.writes.update(ref.buffer for ref in (refs_of(step) if loops is None else step.results) if ref)
    return code


def refs_of(step: Step) -> list[Ref]:
    found: list[Ref] = []
    map_nested(found.append, Ref, (step.args, step.kwargs, step.results))
    return found


def _loops(step: Step, products: Products) -> list[Loop] | None:
    if step.op.namespace != "aten" or any(argument.is_out for argument in step.op._schema.arguments):
        return None
    name, given = step.op.overloadpacket.__name__.strip("_"), named_arguments(step.op, step.args, step.kwargs)
    if name == "convolution_backward" and Convolution.suits(given):
        return _convolution_gradients(given, *step.results)
    out = step.results[0]
    if len(step.results) > 1 or out is None or any(ref.dtype not in C_TYPES for ref in refs_of(step)):
        return None
    if not out.numel or name in ("empty", "empty_like", "new_empty", "new_empty_strided"):
        return []
    if name == "bitwise_not" and out.dtype == torch.bool:
        name = "logical_not"
    if name in POINTWISE:
        return _pointwise(name, out, given)
    if name == "cat":
        return _cat(out, **given)
    if name == "arange" and out.dtype == torch.int64:
        start, stride = int(given.get("start", 0)), int(given.get("step", 1))
        return [Loop(f"for (long i = 0; i < {out.numel}; i++) p0[i] = {start} + i * {stride};", (out,))]
    if not all(ref.numel for ref in refs_of(step)):
        return None
    if name in FOLDS and out.dtype == torch.float32 and given["self"].numel <= _MAX_FOLD * out.numel:
        return _fold(name, out, given["self"], given.get("dim"))
    if name == "argmax" and given["dim"] is not None and given["self"].shape:
        return _argmax(out, given["self"], given["dim"])
    if not all(ref.shape for ref in refs_of(step)) and name != "addmm":
        return None
    if name == "gather":
        return _indexed("{0} = (&{1})[AT];", out, given["self"], given["index"], given["dim"], table=1)
    if name == "index_select":
        return _index_select(out, given["self"], given["index"], given["dim"] % len(out.shape))
    if name == "scatter_add":
        return _indexed("(&{0})[AT] += {1};", out, given["src"], given["index"], given["dim"], table=0)
    if out.dtype == torch.float32 and not step.op._schema.is_mutable:
        if name == "mm":
            return products.loops(out, given["self"], given["mat2"], None)
        if name == "addmm" and given["alpha"] == given["beta"] == 1:
            return products.loops(out, given["mat1"], given["mat2"], given["self"])
        if name == "convolution" and Convolution.suits(given):
            return Convolution(given).output(out, given["bias"])
    return None


def _convolution_gradients(given: dict[str, Any], *results: Ref | None) -> list[Loop]:
    convolution, gradient = Convolution(given), given["grad_output"]
    images, weight, bias = (ref if wanted else None for ref, wanted in zip(results, given["output_mask"], strict=True))
    per_image = Ref.fresh(gradient.shape[:2], gradient.dtype)  # two short sums are more accurate than one long one
    return [
        *(convolution.image_gradient(images, gradient) if images else []),
        *(convolution.weight_gradient(weight, gradient) if weight else []),
        *(_fold("sum", per_image, gradient, [2, 3]) + _fold("sum", bias, per_image, [0]) if bias else []),
    ]


def _pointwise(name: str, out: Ref, given: dict[str, Any]) -> list[Loop] | None:
    if given.get("rounding_mode") or (name in _SCALAR_LIBM and out.numel > 2048):
        return None
    if name == "pow" and isinstance(given["exponent"], float) and abs(given["exponent"]) == 0.5:
        name = "sqrt" if given["exponent"] > 0 else "rsqrt"
    fields = dict.fromkeys(field for _, field, _, _ in Formatter().parse(POINTWISE[name]) if field)
    values = {field: _UNBOUNDED[field] if given[field] is None else given[field] for field in fields}
    dtype = _common_dtype(list(values.values())) if name in _COMPARISONS else out.dtype
    if dtype != torch.float32 and name in ("clamp", "pow"):
        return None
    refs, operands = [out], {}
    for field, value in values.items():
        if isinstance(value, Ref):
            operands[field] = f"{{{len(refs)}}}"
            refs.append(value.broadcast(out.shape))
        else:
            operands[field] = repr(value).lower().replace("inf", "INF").replace("nan", "NAN_")
    # Every operand is loaded before any branch, or the compiler would not vectorise the loop.
    loads = "".join(f"auto {field}_ = ({C_TYPES[dtype]}) ({operand}); " for field, operand in operands.items())
    return [each(f"{loads}{{0}} = {POINTWISE[name].format(**{field: f'{field}_' for field in fields})};", refs)]


def _common_dtype(operands: list[Ref | float]) -> torch.dtype:
    """Of one or two operands. A number or a tensor of no dimensions does not widen it: as a byte, 300 is 44."""
    blanks = map_nested(lambda ref: torch.empty(ref.shape, dtype=ref.dtype, device="meta"), Ref, operands)
    return torch.result_type(blanks[0], blanks[-1])


def _cat(out: Ref, tensors: list[Ref], dim: int) -> list[Loop]:
    dim %= len(out.shape)
    loops, start = [], 0
    for part in tensors:
        if part.numel:
            loops.append(copy(out.narrow(dim, start, part.shape[dim]), part))
            start += part.shape[dim]
    return loops


def _spread(out: Ref, source: Ref, dims: set[int]) -> Ref:
    """The result of reducing `dims`, seen in the shape of its source."""
    kept = [d for d in range(len(source.shape)) if d not in dims or len(out.shape) == len(source.shape)]
    strides = dict(zip(kept, out.strides, strict=True)) | dict.fromkeys(dims, 0)
    return replace(out, shape=source.shape, strides=tuple(strides[d] for d in range(len(source.shape))))


def _fold(name: str, out: Ref, source: Ref, dims: list[int] | None) -> list[Loop]:
    rank = len(source.shape)
    reduced = {dim % rank for dim in dims} if dims and rank else set(range(rank))
    start, statement, operator = FOLDS[name]
    return [fill(out, start), fold(statement, _spread(out, source, reduced), source, operator)]


def _argmax(out: Ref, source: Ref, dim: int) -> list[Loop]:
    dim %= len(source.shape)
    statement = f"{{0}} = argmax<{source.shape[dim]}, {source.strides[dim]}>(&{{1}});"
    return [each(statement, [_spread(out, source, {dim}).narrow(dim, 0, 1), source.narrow(dim, 0, 1)], simd=False)]


def _indexed(statement: str, out: Ref, source: Ref, index: Ref, dim: int, table: int) -> list[Loop]:
    """Gather or scatter: along `dim`, ref number `table` is addressed by the index instead of by position."""
    refs = [out, source]
    size, strides = refs[table].shape[dim], list(refs[table].strides)
    statement = f"if ({{2}} < 0 || {{2}} >= {size}) return 1; " + statement.replace("AT", f"{{2}} * {strides[dim]}")
    strides[dim] = 0
    refs[table] = replace(refs[table], strides=tuple(strides))
    return [each(statement, [replace(ref, shape=index.shape) for ref in (*refs, index)], simd=False)]


def _index_select(out: Ref, source: Ref, index: Ref, dim: int) -> list[Loop]:
    statement = "{0} = (&{1})[AT];"
    if dim == 0 and out.contiguous and source.contiguous:  # then each row is copied whole
        row = out.numel // out.shape[0]
        statement = f"__builtin_memcpy(&{{0}}, &{{1}} + AT, {row * out.dtype.itemsize});"
        out, source = (replace(ref, shape=ref.shape[:1], strides=(row,)) for ref in (out, source))
    strides = tuple(index.strides[0] if d == dim else 0 for d in range(len(out.shape)))
    return _indexed(statement, out, source, replace(index, shape=out.shape, strides=strides), dim, table=1)
