"""Turn each recorded operation into C++ loops. One that has no loop here stays a call into PyTorch."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from slm_lab.kernel.indexing import indexing
from slm_lab.kernel.loops import C_TYPES, Formula, Loop, cast, copy, each, fill, fold
from slm_lab.kernel.pointwise import POINTWISE, literal, pointwise
from slm_lab.kernel.products import Code, Convolution, Products
from slm_lab.kernel.trace import Ref, Step, named_arguments

# name -> (starting value, statement, OpenMP reduction operator)
FOLDS = {
    "sum": ("0", "{0} += {1};", "+"),
    "amax": ("-INF", "{0} = ({1} > {0}) | ({1} != {1}) ? {1} : {0};", None),
    "amin": ("INF", "{0} = ({1} < {0}) | ({1} != {1}) ? {1} : {0};", None),
    "any": ("0", "{0} |= {1} != 0;", None),
    "all": ("1", "{0} &= {1} != 0;", None),
}
_MAX_FOLD = 1 << 14  # terms in one running total; a longer sum needs PyTorch's pairwise order to stay accurate


def lower(steps: Iterable[Step]) -> list[Loop | Formula | Step]:
    products = Products()
    code: list[Loop | Formula | Step] = []
    for step in steps:
        loops = _loops(step, products)
        code += [step] if loops is None else loops
        products.writes.update(ref.buffer for ref in (step.refs if loops is None else step.results) if ref)
    return code


def _loops(step: Step, products: Products) -> Code | None:
    if step.op.namespace != "aten" or any(argument.is_out for argument in step.op._schema.arguments):
        return None
    name, given = step.op.overloadpacket.__name__.strip("_"), named_arguments(step.op, step.args, step.kwargs)
    if name == "convolution_backward" and Convolution.suits(given):
        return _convolution_gradients(given, *step.results)
    out = step.results[0]
    if len(step.results) > 1 or out is None or any(ref.dtype not in C_TYPES for ref in step.refs):
        return None
    if not out.numel or name in ("empty", "empty_like", "new_empty", "new_empty_strided"):
        return []
    if name == "bitwise_not" and out.dtype == torch.bool:
        name = "logical_not"
    if name in POINTWISE:
        return [formula] if (formula := pointwise(name, out, given)) else None
    if name == "cat":
        return _cat(out, **given)
    if name == "arange":
        value = cast(f"{literal(given.get('start', 0))} + i * {literal(given.get('step', 1))}", out.dtype)
        whole = all(isinstance(given.get(key, 0), int) for key in ("start", "step"))
        counting = Loop(f"for (long i = 0; i < {out.numel}; i++) p0[i] = {value};", (out,))
        return [counting] if whole or out.dtype.is_floating_point else None
    if not all(ref.numel for ref in step.refs):
        return None
    if name in FOLDS:
        return _fold(name, out, given["self"], given.get("dim")) if _can_fold(name, out, given) else None
    if name == "argmax" and given["dim"] is not None and given["self"].shape:
        return _argmax(out, given["self"], given["dim"])
    if "index" in given or "indices" in given:
        return [loop] if (loop := indexing(step.op.overloadpacket.__name__, out, given)) else None
    if out.dtype == torch.float32 and not step.op._schema.is_mutable:
        if name == "mm":
            return products.loops(out, given["self"], given["mat2"], None)
        if name == "addmm" and given["alpha"] == given["beta"] == 1:
            return products.loops(out, given["mat1"], given["mat2"], given["self"])
        if name == "bmm":
            return products.batched(out, given["self"], given["mat2"], None)
        if name == "baddbmm" and given["alpha"] == given["beta"] == 1:
            return products.batched(out, given["batch1"], given["batch2"], given["self"])
        if name == "convolution" and Convolution.suits(given):
            return Convolution(given).output(out, given["bias"])
    return None


def _convolution_gradients(given: dict[str, Any], *results: Ref | None) -> Code:
    convolution, gradient = Convolution(given), given["grad_output"]
    images, weight, bias = (ref if wanted else None for ref, wanted in zip(results, given["output_mask"], strict=True))
    per_image = Ref.fresh(gradient.shape[:2], gradient.dtype)  # two short sums are more accurate than one long one
    return [
        *(convolution.image_gradient(images, gradient) if images else []),
        *(convolution.weight_gradient(weight, gradient) if weight else []),
        *(_fold("sum", per_image, gradient, [2, 3]) + _fold("sum", bias, per_image, [0]) if bias else []),
    ]


def _cat(out: Ref, tensors: list[Ref], dim: int) -> Code:
    dim %= len(out.shape)
    loops: Code = []
    start = 0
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


def _can_fold(name: str, out: Ref, given: dict[str, Any]) -> bool:
    source = given["self"]
    if name in ("any", "all"):
        return given.get("dim") != []
    if out.dtype.is_floating_point:
        return bool(source.numel <= _MAX_FOLD * out.numel)
    return not source.dtype.is_floating_point and (name != "sum" or out.dtype != torch.bool)


def _fold(name: str, out: Ref, source: Ref, dims: list[int] | int | None) -> Code:
    rank, dims = len(source.shape), [dims] if isinstance(dims, int) else dims
    reduced = {dim % rank for dim in dims} if dims and rank else set(range(rank))
    start, statement, operator = FOLDS[name]
    spread, first = _spread(out, source, reduced), source
    if "INF" in start and not out.dtype.is_floating_point:  # whole numbers have none, so they start from an element
        for dim in reduced:
            first = first.narrow(dim, 0, 1)
        return [copy(replace(spread, shape=first.shape), first), fold(statement, spread, source, operator)]
    return [fill(out, start), fold(statement, spread, source, operator)]


def _argmax(out: Ref, source: Ref, dim: int) -> Code:
    dim %= len(source.shape)
    statement = f"{{0}} = argmax<{source.shape[dim]}, {source.strides[dim]}>(&{{1}});"
    return [each(statement, [_spread(out, source, {dim}).narrow(dim, 0, 1), source.narrow(dim, 0, 1)], simd=False)]
