"""Loops that read or write at positions which a tensor holds. Each returns 1 for a position out of range."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from slm_lab.kernel.loops import Loop, cast, each
from slm_lab.kernel.pointwise import literal
from slm_lab.kernel.trace import Ref

_READ, _WRITE, _ADD = "{0} = (&{1})[AT];", "(&{0})[AT] = {1};", "(&{0})[AT] += {1};"


def indexing(name: str, out: Ref, given: dict[str, Any]) -> Loop | None:
    """`name` keeps the underscore of an operation in place. None where PyTorch must do it."""
    adds = out.dtype != torch.bool  # flags are stored as bytes, which must stay 0 or 1
    if name in ("index", "index_put_"):
        return _advanced(out, given) if adds or not given.get("accumulate") else None
    if not all(given[key].shape for key in ("self", "index", "src", "source") if isinstance(given.get(key), Ref)):
        return None
    match name:
        case "gather":
            return _along(_READ, out, given["self"], given["index"], given["dim"], table=1)
        case "index_select":
            return _rows(_READ, out, given["self"], given["index"], given["dim"], table=1)
        case "index_copy_":
            return _rows(_WRITE, out, given["source"], given["index"], given["dim"], table=0)
        case "scatter_add_" if adds:
            return _along(_ADD, out, given["src"], given["index"], given["dim"], table=0)
        case "scatter_" if "reduce" not in given and "src" in given:
            return _along(_WRITE, out, given["src"], given["index"], given["dim"], table=0)
        case "scatter_" if "reduce" not in given:
            statement = _WRITE.replace("{1}", cast(literal(given["value"]), out.dtype))
            return _along(statement, out, given["index"], given["index"], given["dim"], table=0)
    return None


def _along(statement: str, out: Ref, source: Ref, index: Ref, dim: int, table: int) -> Loop:
    """Along `dim`, ref number `table` is addressed by the index instead of by position."""
    refs = [out, source]
    size, strides = refs[table].shape[dim], list(refs[table].strides)
    statement = f"if ({{2}} < 0 || {{2}} >= {size}) return 1; " + statement.replace("AT", f"{{2}} * {strides[dim]}")
    strides[dim] = 0
    refs[table] = replace(refs[table], strides=tuple(strides))
    return each(statement, [replace(ref, shape=index.shape) for ref in (*refs, index)], simd=False)


def _rows(statement: str, out: Ref, source: Ref, index: Ref, dim: int, table: int) -> Loop:
    dim %= len(out.shape)
    if dim == 0 and out.contiguous and source.contiguous:  # then each row is copied whole
        row, ends = out.numel // out.shape[0], ["&{0}", "&{1}"]
        ends[table] += " + AT"
        statement = f"__builtin_memcpy({ends[0]}, {ends[1]}, {row * out.dtype.itemsize});"
        out, source = (replace(ref, shape=ref.shape[:1], strides=(row,)) for ref in (out, source))
    shape = (out, source)[1 - table].shape
    strides = tuple(index.strides[0] if d == dim else 0 for d in range(len(shape)))
    return _along(statement, out, source, replace(index, shape=shape, strides=strides), dim, table)


def _advanced(out: Ref, given: dict[str, Any]) -> Loop | None:
    """x[i, j] or x[:, i], with tensors of whole numbers for adjacent dimensions. They may count from the end."""
    table, positions = given["self"], given["indices"]
    first = next(d for d, index in enumerate(positions) if index is not None)
    indices, end = positions[first:], len(positions)
    if not all(index is not None and index.dtype in (torch.int64, torch.int32) for index in indices):
        return None
    if "values" in given and given["values"].dtype != out.dtype:
        return None
    middle, after = tuple(torch.broadcast_shapes(*(index.shape for index in indices))), table.shape[end:]
    shape = (*table.shape[:first], *middle, *after)
    checks, terms = "", []
    for i, (size, stride) in enumerate(zip(table.shape[first:end], table.strides[first:end], strict=True), 2):
        checks += f"if ({{{i}}} < -{size} || {{{i}}} >= {size}) return 1; "
        terms.append(f"({{{i}}} < 0 ? {{{i}}} + {size} : {{{i}}}) * {stride}L")
    table = replace(table, shape=shape, strides=(*table.strides[:first], *[0] * len(middle), *table.strides[end:]))
    spread = [_before(index, after).broadcast(shape) for index in indices]
    if "values" not in given:
        return each(checks + _READ.replace("AT", " + ".join(terms)), [out, table, *spread], simd=False)
    if len(given["values"].shape) > len(shape):
        return None
    statement = (_ADD if given["accumulate"] else _WRITE).replace("AT", " + ".join(terms))
    return each(checks + statement, [table, given["values"].broadcast(shape), *spread], simd=False)


def _before(ref: Ref, dims: Sequence[int]) -> Ref:
    return replace(ref, shape=(*ref.shape, *[1] * len(dims)), strides=(*ref.strides, *[0] * len(dims)))
