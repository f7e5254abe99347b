"""C++ loops over strided views, with every size and stride a literal."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from slm_lab.kernel.trace import Ref

C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "long long",
    torch.int32: "int",
    torch.int16: "short",
    torch.int8: "signed char",
    torch.uint8: "unsigned char",
    torch.bool: "unsigned char",  # compilers seldom vectorise C++'s own bool
}
_SIMD, _UNROLL = '_Pragma("omp simd{}") ', "UNROLL "
_NARROW = 4  # an innermost loop this short is unrolled, and the one around it takes the vector's lanes


@dataclass(frozen=True)
class Loop:
    """The body of a C++ function over pointers p0, p1, ... to `refs`. It writes to the first `writes` of them."""

    body: str
    refs: tuple[Ref, ...]
    writes: int = 1

    def source(self) -> str:
        pointers = "".join(f"auto p{i} = ({C_TYPES[ref.dtype]}*) p[{i}]; " for i, ref in enumerate(self.refs))
        return f"(void** p) {{ {pointers}{self.body} return 0; }}"


@dataclass(frozen=True)
class Formula:
    """Each element of `refs[0]` from the same one of the others, for which {1}, {2}, ... stand. All have one shape."""

    expression: str
    refs: tuple[Ref, ...]
    vectorises: bool = True
    writes = 1


def cast(value: str, dtype: torch.dtype) -> str:
    return f"((int) (({value}) != 0))" if dtype == torch.bool else f"(({C_TYPES[dtype]}) ({value}))"


def copy(out: Ref, source: Ref) -> Formula:
    return Formula("{1}", (out, source.broadcast(out.shape)))


def fill(out: Ref, value: str) -> Formula:
    return Formula(value, (out,))


def each(statement: str, refs: Sequence[Ref], simd: bool = True, writes: int = 1) -> Loop:
    """Run `statement` at every position of refs of one shape; `{0}`, `{1}`, ... stand for their elements."""
    sizes, heads, elements = _nest(refs, order_by=0)
    constants = ""
    if heads and simd:
        narrow = len(sizes) > 1 and sizes[-1] <= _NARROW and sizes[-2] >= 16
        # Left to itself, a compiler fills a whole vector with bytes, and so does four vectors of floats at a time.
        has_bytes = any(ref.dtype.itemsize < 4 for ref in refs) and sizes[-1 - narrow] >= 16
        heads[-1] = (_UNROLL if narrow else "") + heads[-1]
        heads[-1 - narrow] = _SIMD.format(" simdlen(16)" if has_bytes else "") + heads[-1 - narrow]
        for i in (i for i in range(writes, len(refs)) if elements[i] == f"p{i}[0]"):
            constants, elements[i] = f"{constants}auto c{i} = p{i}[0]; ", f"c{i}"
    return Loop(constants + "".join(heads) + f"{{ {statement.format(*elements)} }}", tuple(refs), writes)


def fold(statement: str, out: Ref, source: Ref, simd_operator: str | None) -> Loop:
    """Fold `source` into `out`, which has stride 0 along the reduced dimensions and holds the starting value."""
    sizes, heads, (total, item) = _nest([out, source], order_by=1)
    *outer, inner = heads or [""]
    if f"i{len(outer)}*" in total:  # the innermost loop runs along the output
        body = f"{_SIMD.format('')}{inner}{{ {statement.format(total, item)} }}"
    else:
        pragma = _SIMD.format(f" reduction({simd_operator}:total)") if simd_operator and inner else ""
        if outer and sizes[-1] <= _NARROW and f"i{len(outer) - 1}*" in total:
            outer[-1], pragma = _SIMD.format("") + outer[-1], _UNROLL
        body = f"{{ auto total = {total}; {pragma}{inner}{{ {statement.format('total', item)} }} {total} = total; }}"
    return Loop("".join(outer) + body, (out, source))


def _nest(refs: Sequence[Ref], order_by: int) -> tuple[list[int], list[str], list[str]]:
    """Loops in the memory order of one ref, with adjacent dimensions merged: their sizes, heads and refs' elements."""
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
    return [size for size, _ in merged], heads, [f"p{r}[{' + '.join(parts) or 0}]" for r, parts in enumerate(terms)]
