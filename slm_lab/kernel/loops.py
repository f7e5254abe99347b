"""C++ loops over strided views, with every size and stride a literal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from slm_lab.kernel.trace import AtenCall, Ref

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
_SIMD = '_Pragma("omp simd{}") '
_UNROLL = "UNROLL "
_NARROW = 4  # an innermost loop this short is unrolled, and the one around it takes the vector's lanes
_LEAST_CHUNK = 1 << 17  # multiply-adds, or work that takes as long, which is worth handing to another thread
_VECTOR_STEP = 256  # a vectorised loop is cut at multiples of this, so that only its end is left to narrower code
_MANY_ROWS = 32  # a loop this long is cut in preference to those inside it


@dataclass(frozen=True)
class Split:
    """The form of a loop that threads can share. Its body does the share of `chunk`, as cpp/chunks.hpp defines it."""

    body: str
    work: int  # in multiply-adds
    most_chunks: int
    per_thread: int  # the most chunks for each thread; with several, the others can take over from a slow one


def split_of(body: str, work: int, pieces: int, per_thread: int = 4) -> Split | None:
    """Returns the split of a loop that can be cut into so many pieces, or None if it is too small to gain."""
    most_chunks = min(pieces, work // _LEAST_CHUNK)
    return Split(body, work, most_chunks, per_thread) if most_chunks > 1 else None


@dataclass(frozen=True)
class Loop:
    """The body of a C++ function over pointers p0, p1, ... to `refs`. It writes to the first `writes` of them."""

    body: str
    refs: tuple[Ref, ...]
    writes: int = 1
    split: Split | None = None  # which runs in place of `body`, for any count of threads

    @property
    def pointer_count(self) -> int:
        """How many pointers the function takes. A split loop's last is to the threads."""
        return len(self.refs) + bool(self.split)

    def source(self) -> str:
        pointers = "".join(f"auto p{i} = ({C_TYPES[ref.dtype]}*) p[{i}]; " for i, ref in enumerate(self.refs))
        if not self.split:
            return f"(void** p) {{ {pointers}{self.body} return 0; }}"
        body = f"Chunk chunk = {{index, count, thread}}; {pointers}{self.split.body}"
        function = f"[](void** p, long index, long count, long thread) {{ {body} }}"
        arguments = f"(Threads*) p[{len(self.refs)}], p, {self.split.most_chunks}, {self.split.per_thread}"
        return f"(void** p) {{ return in_chunks({arguments}, {function}); }}"


@dataclass(frozen=True)
class Formula:
    """An elementwise expression for `refs[0]`, in which {1}, {2}, ... stand for the other refs, of the same shape."""

    expression: str
    refs: tuple[Ref, ...]
    vectorises: bool = True
    writes = 1


Instruction = Loop | Formula | AtenCall
Loops = list[Loop | Formula]


def literal(number: float) -> str:
    if not isinstance(number, float) or math.isfinite(number):
        return repr(number).lower()
    if math.isnan(number):
        return "NAN_"
    return "INF" if number > 0 else "-INF"


def cast(value: str, dtype: torch.dtype) -> str:
    return f"((int) (({value}) != 0))" if dtype == torch.bool else f"(({C_TYPES[dtype]}) ({value}))"


def copy(out: Ref, source: Ref) -> Formula:
    return Formula("{1}", (out, source.broadcast(out.shape)))


def fill(out: Ref, value: str) -> Formula:
    return Formula(value, (out,))


def elementwise(statement: str, refs: Sequence[Ref], simd: bool = True, writes: int = 1, work: int = 0) -> Loop:
    """Returns a loop that runs `statement` at every position of the refs, whose elements are `{0}`, `{1}`, ...

    `work` is the cost of one position, in multiply-adds. Give it only if the positions may be done in any order.
    """
    sizes, heads, elements = _nest(refs, order_by=0)
    constants = ""
    if heads and simd:
        vector_loop = -1
        if len(sizes) > 1 and sizes[-1] <= _NARROW and sizes[-2] >= 16:
            heads[-1] = _UNROLL + heads[-1]
            vector_loop = -2
        # Left to itself, a compiler fills a whole vector with bytes, and so does four vectors of floats at a time.
        has_bytes = any(ref.dtype.itemsize < 4 for ref in refs) and sizes[vector_loop] >= 16
        heads[vector_loop] = _SIMD.format(" simdlen(16)" if has_bytes else "") + heads[vector_loop]
        for i in range(writes, len(refs)):
            if elements[i] == f"p{i}[0]":
                constants += f"auto c{i} = p{i}[0]; "
                elements[i] = f"c{i}"
    body = constants + "".join(heads) + f"{{ {statement.format(*elements)} }}"
    steps = [_VECTOR_STEP if "simd" in head or head == heads[-1] else 1 for head in heads]
    return Loop(body, tuple(refs), writes, _split_nest(body, sizes, steps, work * math.prod(sizes)))


def fold(statement: str, out: Ref, source: Ref, simd_operator: str | None) -> Loop:
    """Returns a loop that folds `source` into `out`, which holds the start and has stride 0 where it reduces."""
    sizes, heads, (total, item) = _nest([out, source], order_by=1)
    *outer, inner = heads or [""]
    if f"i{len(outer)}*" in total:  # the innermost loop runs along the output
        body = f"{_SIMD.format('')}{inner}{{ {statement.format(total, item)} }}"
    else:
        pragma = ""
        if outer and sizes[-1] <= _NARROW and f"i{len(outer) - 1}*" in total:
            outer[-1] = _SIMD.format("") + outer[-1]
            pragma = _UNROLL
        elif simd_operator and inner:
            pragma = _SIMD.format(f" reduction({simd_operator}:total)")
        body = f"{{ auto total = {total}; {pragma}{inner}{{ {statement.format('total', item)} }} {total} = total; }}"
    body = "".join(outer) + body
    has_separate_totals = bool(outer) and "i0*" in total and "simd" not in outer[0]
    split = _split_nest(body, sizes[:1], [1], 3 * source.numel) if has_separate_totals else None
    return Loop(body, (out, source), split=split)


def _split_nest(body: str, sizes: list[int], steps: list[int], work: int) -> Split | None:
    """Returns the split of nested loops, of which one is cut at multiples of its step: the outermost that is long."""
    if not sizes:
        return None
    pieces = [size // step for size, step in zip(sizes, steps, strict=True)]
    level = max(range(len(sizes)), key=lambda level: min(pieces[level], _MANY_ROWS))
    span = f"Span span = chunk.of({sizes[level]}, {steps[level]}); long first = span.first, last = span.last; "
    cut = body.replace(_head(level, 0, sizes[level]), _head(level, "first", "last"))
    return split_of(span + cut, work, pieces[level])


def _head(level: int, first: int | str, last: int | str) -> str:
    return f"for (long i{level} = {first}; i{level} < {last}; i{level}++) "


def memory_order(ref: Ref) -> list[int]:
    """Returns the dimensions that are longer than 1, with the longest stride first."""
    dims = [dim for dim, size in enumerate(ref.shape) if size > 1]
    return sorted(dims, key=lambda dim: -ref.strides[dim])


def _nest(refs: Sequence[Ref], order_by: int) -> tuple[list[int], list[str], list[str]]:
    """Nests loops in the memory order of `refs[order_by]`, and merges adjacent dimensions.

    Returns each loop's size, each loop's `for` head, and the C++ for each ref's element.
    """
    merged: list[tuple[int, list[int]]] = []
    for dim in memory_order(refs[order_by]):
        size = refs[0].shape[dim]
        strides = [ref.strides[dim] for ref in refs]
        if merged and merged[-1][1] == [stride * size for stride in strides]:
            size *= merged.pop()[0]
        merged.append((size, strides))
    sizes = [size for size, _ in merged]
    heads = [_head(level, 0, size) for level, size in enumerate(sizes)]
    elements = []
    for r in range(len(refs)):
        terms = [f"i{d}*{strides[r]}" for d, (_, strides) in enumerate(merged) if strides[r]]
        elements.append(f"p{r}[{' + '.join(terms) or 0}]")
    return sizes, heads, elements
