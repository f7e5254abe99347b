"""Loops that read or write at positions which a tensor holds. Each returns 1 for a position out of range."""

from dataclasses import replace
from typing import Any

import torch

from slm_lab.kernel.loops import Loop, cast, elementwise, literal
from slm_lab.kernel.trace import Ref

# {0} is the result's element, {1} the source's, and AT the offset that the index gives.
_READ = "{0} = (&{1})[AT];"
_WRITE = "(&{0})[AT] = {1};"
_ADD = "(&{0})[AT] += {1};"


def indexing(name: str, out: Ref, arguments: dict[str, Any]) -> Loop | None:
    """Returns an indexing operation's loop, or None where PyTorch must do it. An in-place `name` ends in `_`."""
    can_add = out.dtype != torch.bool  # flags are stored as bytes, which must stay 0 or 1
    if name in ("index", "index_put_"):
        return _advanced(out, arguments) if can_add or not arguments.get("accumulate") else None
    operands = [arguments.get(key) for key in ("self", "index", "src", "source")]
    if any(isinstance(operand, Ref) and not operand.shape for operand in operands):
        return None
    match name:
        case "gather":
            return _along(_READ, out, arguments["self"], arguments["index"], arguments["dim"], table=1)
        case "index_select":
            return _rows(_READ, out, arguments["self"], arguments["index"], arguments["dim"], table=1)
        case "index_copy_":
            return _rows(_WRITE, out, arguments["source"], arguments["index"], arguments["dim"], table=0)
        case "scatter_add_" if can_add:
            return _along(_ADD, out, arguments["src"], arguments["index"], arguments["dim"], table=0)
        case "scatter_" if "reduce" not in arguments and "src" in arguments:
            return _along(_WRITE, out, arguments["src"], arguments["index"], arguments["dim"], table=0)
        case "scatter_" if "reduce" not in arguments:
            statement = _WRITE.replace("{1}", cast(literal(arguments["value"]), out.dtype))
            return _along(statement, out, arguments["index"], arguments["index"], arguments["dim"], table=0)
    return None


def _along(statement: str, out: Ref, source: Ref, index: Ref, dim: int, table: int) -> Loop:
    """Returns a loop in which the index addresses `dim` of `out` if `table` is 0, or of `source` if it is 1."""
    refs = [out, source]
    strides = list(refs[table].strides)
    check = f"if ({{2}} < 0 || {{2}} >= {refs[table].shape[dim]}) return 1; "
    statement = check + statement.replace("AT", f"{{2}} * {strides[dim]}")
    strides[dim] = 0
    refs[table] = replace(refs[table], strides=tuple(strides))
    return elementwise(statement, [replace(ref, shape=index.shape) for ref in (*refs, index)], simd=False)


def _rows(statement: str, out: Ref, source: Ref, index: Ref, dim: int, table: int) -> Loop:
    """Returns the loop of `_along` for an index of one dimension, which picks whole slices."""
    dim %= len(out.shape)
    if dim == 0 and out.contiguous and source.contiguous:  # then each row is copied whole
        row_size = out.numel // out.shape[0]
        pointers = ["&{0}", "&{1}"]
        pointers[table] += " + AT"
        statement = f"__builtin_memcpy({pointers[0]}, {pointers[1]}, {row_size * out.dtype.itemsize});"
        out = replace(out, shape=out.shape[:1], strides=(row_size,))
        source = replace(source, shape=source.shape[:1], strides=(row_size,))
    shape = out.shape if table else source.shape
    strides = tuple(index.strides[0] if d == dim else 0 for d in range(len(shape)))
    return _along(statement, out, source, replace(index, shape=shape, strides=strides), dim, table)


def _advanced(out: Ref, arguments: dict[str, Any]) -> Loop | None:
    """Returns the loop of x[i, j] or x[:, i], where integer tensors, perhaps negative, index adjacent dimensions."""
    table = arguments["self"]
    values = arguments.get("values")
    first = next(dim for dim, index in enumerate(arguments["indices"]) if index is not None)
    indices = arguments["indices"][first:]
    end = first + len(indices)
    if not all(index is not None and index.dtype in (torch.int64, torch.int32) for index in indices):
        return None
    index_shape = tuple(torch.broadcast_shapes(*(index.shape for index in indices)))
    shape = (*table.shape[:first], *index_shape, *table.shape[end:])
    if values and (values.dtype != out.dtype or len(values.shape) > len(shape)):
        return None
    checks = ""
    terms = []
    for i, (size, stride) in enumerate(zip(table.shape[first:end], table.strides[first:end], strict=True), 2):
        checks += f"if ({{{i}}} < -{size} || {{{i}}} >= {size}) return 1; "
        terms.append(f"({{{i}}} < 0 ? {{{i}}} + {size} : {{{i}}}) * {stride}L")
    indices = [_with_trailing_dims(index, len(table.shape) - end).broadcast(shape) for index in indices]
    table = replace(table, shape=shape, strides=(*table.strides[:first], *[0] * len(index_shape), *table.strides[end:]))
    if values:
        statement = _ADD if arguments["accumulate"] else _WRITE
        refs = [table, values.broadcast(shape), *indices]
    else:
        statement = _READ
        refs = [out, table, *indices]
    return elementwise(checks + statement.replace("AT", " + ".join(terms)), refs, simd=False)


def _with_trailing_dims(ref: Ref, count: int) -> Ref:
    return replace(ref, shape=ref.shape + (1,) * count, strides=ref.strides + (0,) * count)
