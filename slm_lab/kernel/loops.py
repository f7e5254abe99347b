"""C++ loops over strided views, with every size and stride a literal."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from slm_lab.kernel.trace import Ref

C_TYPES = {torch.float32: "float", torch.int64: "long long", torch.bool: "bool", torch.uint8: "unsigned char"}
_SIMD = '_Pragma("omp simd{}") '


@dataclass(frozen=True)
class Loop:
    """The body of a C++ function over pointers p0, p1, ... to `refs`. Its result goes to the first."""

    body: str
    refs: tuple[Ref, ...]

    def source(self) -> str:
        pointers = "".join(f"auto p{i} = ({C_TYPES[ref.dtype]}*) p[{i}]; " for i, ref in enumerate(self.refs))
        return f"(void** p) {{ {pointers}{self.body} return 0; }}"


def each(statement: str, refs: Sequence[Ref], simd: bool = True) -> Loop:
    """Run `statement` at every position of refs of one shape; `{0}`, `{1}`, ... stand for their elements."""
    heads, elements = _nest(refs, order_by=0)
    if heads and simd:
        heads[-1] = _SIMD.format("") + heads[-1]
    return Loop("".join(heads) + f"{{ {statement.format(*elements)} }}", tuple(refs))


def copy(out: Ref, source: Ref) -> Loop:
    return each(f"{{0}} = ({C_TYPES[out.dtype]}) {{1}};", [out, source.broadcast(out.shape)])


def fill(out: Ref, value: str) -> Loop:
    return each(f"{{0}} = {value};", [out])


def fold(statement: str, out: Ref, source: Ref, simd_operator: str | None) -> Loop:
    """Fold `source` into `out`, which has stride 0 along the reduced dimensions and holds the starting value."""
    heads, (total, item) = _nest([out, source], order_by=1)
    *outer, inner = heads or [""]
    if f"i{len(outer)}*" in total:  # the innermost loop runs along the output
        body = f"{_SIMD.format('')}{inner}{{ {statement.format(total, item)} }}"
    else:
        pragma = _SIMD.format(f" reduction({simd_operator}:total)") if simd_operator and inner else ""
        body = f"{{ auto total = {total}; {pragma}{inner}{{ {statement.format('total', item)} }} {total} = total; }}"
    return Loop("".join(outer) + body, (out, source))


def _nest(refs: Sequence[Ref], order_by: int) -> tuple[list[str], list[str]]:
    """Loop heads in the memory order of one ref, with adjacent dimensions merged, and each ref's element."""
    shape = refs[0].shape
    dims = sorted((d for d, size in enumerate(shape) if size > 1), key=lambda d: -refs[order_by].strides[d])
    merged: list[tuple[int, list[int]]] = []
    for dim in dims:
        size, strides = shape[dim], [ref.strides[dim] for ref in refs]
        if merged and merged[-1][1] == [stride * size for stride in strides]:
            size *= merged.pop()[0]
        merged.append((size, strides))
    heads = [f"for (long i{d} = 0; i{d} < {size}; i{d}++) " for d, (size, _) in enumerate(merged)]
    terms = [[f"i{d}*{strides[r]}" for d, (_, strides) in enumerate(merged) if strides[r]] for r in range(len(refs))]
    return heads, [f"p{r}[{' + '.join(parts) or 0}]" for r, parts in enumerate(terms)]
