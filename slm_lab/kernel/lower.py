"""Turn each recorded operation into C++ loops. One that has no loop here stays a call into PyTorch."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from slm_lab.kernel.indexing import indexing
from slm_lab.kernel.loops import C_TYPES, Instruction, Loop, Loops, cast, copy, elementwise, fill, fold, literal
from slm_lab.kernel.pointwise import POINTWISE, pointwise
from slm_lab.kernel.products import Convolution, Products
from slm_lab.kernel.trace import AtenCall, Ref, find_nested, named_arguments

# name -> (starting value, statement, OpenMP reduction operator)
FOLDS = {
    "sum": ("0", "{0} += {1};", "+"),
    "amax": ("-INF", "{0} = ({1} > {0}) | ({1} != {1}) ? {1} : {0};", None),
    "amin": ("INF", "{0} = ({1} < {0}) | ({1} != {1}) ? {1} : {0};", None),
    "any": ("0", "{0} |= {1} != 0;", None),
    "all": ("1", "{0} &= {1} != 0;", None),
}
_MAX_FOLD = 1 << 14  # terms in one running total; a longer sum needs PyTorch's pairwise order to stay accurate


def lower(calls: Iterable[AtenCall], threads: int) -> list[Instruction]:
    products = Products()
    code: list[Instruction] = []
    for call in calls:
        loops = _loops(call, products, threads)
        code += [call] if loops is None else loops
        written = call.refs if loops is None else call.results
        products.writes.update(ref.buffer for ref in written if ref)
    return code


def _loops(call: AtenCall, products: Products, threads: int) -> Loops | None:
    """Returns the loops that do what the call does, or None where PyTorch must do it."""
    if call.op.namespace != "aten" or any(argument.is_out for argument in call.op._schema.arguments):
        return None
    name = call.op.overloadpacket.__name__.strip("_")
    arguments = named_arguments(call.op, call.args, call.kwargs)
    if name == "convolution_backward" and Convolution.suits(arguments):
        return _convolution_gradients(arguments, threads, *call.results)
    out = call.results[0]
    if len(call.results) > 1 or out is None or any(ref.dtype not in C_TYPES for ref in call.refs):
        return None
    if not out.numel or name in ("empty", "empty_like", "new_empty", "new_empty_strided"):
        return []
    if name == "bitwise_not" and out.dtype == torch.bool:
        name = "logical_not"
    if name in POINTWISE:
        return pointwise(name, out, arguments)
    if name == "cat":
        return _cat(out, **arguments)
    if name == "arange":
        return _arange(out, arguments.get("start", 0), arguments.get("step", 1))
    if not all(ref.numel for ref in call.refs):
        return None
    if name in FOLDS:
        return _fold(name, out, arguments["self"], arguments.get("dim")) if _can_fold(name, out, arguments) else None
    if name == "argmax" and arguments["dim"] is not None and arguments["self"].shape:
        return _argmax(out, arguments["self"], arguments["dim"])
    if "index" in arguments or "indices" in arguments:
        loop = indexing(call.op.overloadpacket.__name__, out, arguments)
        return [loop] if loop else None
    if out.dtype != torch.float32 or call.op._schema.is_mutable:
        return None
    if name in ("mm", "addmm", "bmm", "baddbmm") and arguments.get("alpha", 1) == arguments.get("beta", 1) == 1:
        *bias, left, right = find_nested(Ref, call.args)
        product = products.loops if len(out.shape) == 2 else products.batched
        return product(out, left, right, *bias)
    if name == "convolution" and Convolution.suits(arguments):
        return Convolution(arguments, threads).output(out, arguments["bias"])
    return None


def _convolution_gradients(arguments: dict[str, Any], threads: int, *results: Ref | None) -> Loops:
    convolution = Convolution(arguments, threads)
    gradient = arguments["grad_output"]
    images, weight, bias = results
    wants_images, wants_weight, wants_bias = arguments["output_mask"]
    loops: Loops = []
    if images and wants_images:
        loops += convolution.image_gradient(images, gradient)
    if weight and wants_weight:
        loops += convolution.weight_gradient(weight, gradient)
    if bias and wants_bias:
        per_image = Ref.fresh(gradient.shape[:2], gradient.dtype)  # two short sums are more accurate than one long one
        loops += _fold("sum", per_image, gradient, [2, 3]) + _fold("sum", bias, per_image, [0])
    return loops


def _arange(out: Ref, start: float, step: float) -> Loops | None:
    if not out.dtype.is_floating_point and not (isinstance(start, int) and isinstance(step, int)):
        return None
    value = cast(f"{literal(start)} + i * {literal(step)}", out.dtype)
    return [Loop(f"for (long i = 0; i < {out.numel}; i++) p0[i] = {value};", (out,))]


def _cat(out: Ref, tensors: list[Ref], dim: int) -> Loops:
    dim %= len(out.shape)
    loops: Loops = []
    start = 0
    for part in tensors:
        if part.numel:
            loops.append(copy(out.narrow(dim, start, part.shape[dim]), part))
            start += part.shape[dim]
    return loops


def _spread(out: Ref, source: Ref, dims: set[int]) -> Ref:
    """Returns `out`, the result of reducing `dims`, viewed in the shape of its source."""
    kept = [d for d in range(len(source.shape)) if d not in dims or len(out.shape) == len(source.shape)]
    strides = dict(zip(kept, out.strides, strict=True)) | dict.fromkeys(dims, 0)
    return replace(out, shape=source.shape, strides=tuple(strides[d] for d in range(len(source.shape))))


def _can_fold(name: str, out: Ref, arguments: dict[str, Any]) -> bool:
    source = arguments["self"]
    if name in ("any", "all"):
        return arguments.get("dim") != []
    if out.dtype.is_floating_point:
        return bool(source.numel <= _MAX_FOLD * out.numel)
    return not source.dtype.is_floating_point and (name != "sum" or out.dtype != torch.bool)


def _fold(name: str, out: Ref, source: Ref, dims: list[int] | int | None) -> Loops:
    rank = len(source.shape)
    if isinstance(dims, int):
        dims = [dims]
    reduced = {dim % rank for dim in dims} if dims and rank else set(range(rank))
    start, statement, operator = FOLDS[name]
    spread = _spread(out, source, reduced)
    initialise = fill(out, start)
    if "INF" in start and not out.dtype.is_floating_point:  # integers have no infinity, so start from an element
        first = source
        for dim in reduced:
            first = first.narrow(dim, 0, 1)
        initialise = copy(replace(spread, shape=first.shape), first)
    return [initialise, fold(statement, spread, source, operator)]


def _argmax(out: Ref, source: Ref, dim: int) -> Loops:
    dim %= len(source.shape)
    statement = f"{{0}} = argmax<{source.shape[dim]}, {source.strides[dim]}>(&{{1}});"
    refs = [_spread(out, source, {dim}).narrow(dim, 0, 1), source.narrow(dim, 0, 1)]
    return [elementwise(statement, refs, simd=False)]
