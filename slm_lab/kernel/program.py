"""A trace made runnable: its loops compiled, its temporaries laid out in one block of memory."""

import ctypes
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from slm_lab.kernel.build import build
from slm_lab.kernel.loops import C_TYPES, Loop, copy
from slm_lab.kernel.lower import lower, refs_of
from slm_lab.kernel.trace import Buffer, Ref, Step, Trace, TraceError, is_lazy, map_nested
from slm_lab.lib.arithmetic import ceil_div

_ALIGNMENT = 64  # every address keeps its place in a vector register, so sums repeat bit for bit
_REFILLS: dict[Any, Callable[..., Tensor]] = {
    torch.ops.aten.rand.generator: Tensor.uniform_,
    torch.ops.aten.randn.generator: Tensor.normal_,
}


class Program:
    """The caller passes contiguous CPU tensors of the traced shapes and dtypes."""

    def __init__(self, trace: Trace, pack: Callable[[list[Tensor]], Any]) -> None:
        self._pack = pack
        if unknown := {ref.dtype for ref in trace.inputs + trace.outputs} - C_TYPES.keys():
            raise TraceError(f"it takes or returns {unknown.pop()} tensors")
        given = [Ref.fresh(ref.shape, ref.dtype) for ref in trace.inputs]
        returned = [Ref.fresh(ref.shape, ref.dtype) for ref in trace.outputs]
        code = _without_dead_loops(
            [
                *(copy(ref, source) for ref, source in zip(trace.inputs, given, strict=True) if ref.numel),
                *lower(trace.steps),
                *(copy(ref, source) for ref, source in zip(returned, trace.outputs, strict=True) if ref.numel),
            ],
            wanted={ref.buffer for ref in returned},
        )
        self._callers = {ref.buffer: i for i, ref in enumerate(given + returned)}
        self._offsets, size = _lay_out(code, skip=set(self._callers))
        self._arena = torch.zeros(size, dtype=torch.uint8)
        self._blanks = [torch.empty(ref.shape, dtype=ref.dtype) for ref in returned]
        self._code = code  # keeps the storages that the loops point into alive
        self._watched: list[Callable[[], Any]] = [tensor for tensor, _ in trace.reached]
        self._addresses = [address for _, address in trace.reached]
        self.torch_calls = [str(item.op) for item in code if isinstance(item, Step)]

        sources = {item: item.source() for item in code if isinstance(item, Loop)}
        functions = sorted(set(sources.values()))
        self._library = build(functions)
        addresses = {
            text: ctypes.cast(self._library[f"loop{i}"], ctypes.c_void_p).value for i, text in enumerate(functions)
        }
        self._slots: list[tuple[ctypes.Array[ctypes.c_void_p], int, int]] = []  # where a caller's pointer goes
        self._stages: list[Callable[[], object]] = []
        for compiled, items in groupby(code, key=lambda item: isinstance(item, Loop)):
            if compiled:
                self._add_loops([(addresses[sources[item]], item) for item in items if isinstance(item, Loop)])
            else:
                self._stages += [self._torch_call(item) for item in items if isinstance(item, Step)]

    def __call__(self, args: Sequence[Tensor]) -> Any:
        if args and any(map(is_lazy, args)):
            args = list(map(Tensor.clone, args))
        outputs = list(map(torch.empty_like, self._blanks))
        tensors = [*args, *outputs]
        for table, position, index in self._slots:
            table[position] = tensors[index].data_ptr()
        for stage in self._stages:
            if stage():
                raise IndexError("an index is out of range in a compiled kernel")
        return self._pack(outputs)

    def is_stale(self) -> bool:
        """Whether a tensor that the function reached has moved, as with `share_memory_` or `.data = `, or is gone."""
        try:
            return list(map(Tensor.data_ptr, map(operator.call, self._watched))) != self._addresses
        except TypeError:  # a dead reference gives None
            return True

    def _add_loops(self, loops: list[tuple[int | None, Loop]]) -> None:
        table = (ctypes.c_void_p * (sum(2 + len(loop.refs) for _, loop in loops) + 1))()
        position = 0
        for function, loop in loops:
            table[position], table[position + 1] = function, len(loop.refs)
            position += 2
            for ref in loop.refs:
                if ref.buffer in self._callers:
                    self._slots.append((table, position, self._callers[ref.buffer]))
                else:
                    storage, start = self._place(ref)
                    table[position] = storage.data_ptr() + start * ref.dtype.itemsize
                position += 1
        self._stages.append(partial(self._library.run, table))

    def _torch_call(self, step: Step) -> Callable[[], None]:
        args, kwargs, results = map_nested(self._view, Ref, (step.args, step.kwargs, step.results))

        def refill() -> None:
            _REFILLS[step.op](results[0], generator=kwargs["generator"])

        def call() -> None:
            values = step.op(*args, **kwargs)
            for result, value in zip(results, values if isinstance(values, list | tuple) else [values], strict=True):
                if result is not None:
                    result.copy_(value)

        return refill if step.op in _REFILLS else call

    def _place(self, ref: Ref) -> tuple[torch.UntypedStorage, int]:
        if ref.buffer.storage is not None:
            return ref.buffer.storage, ref.offset
        return self._arena.untyped_storage(), self._offsets[ref.buffer] // ref.dtype.itemsize + ref.offset

    def _view(self, ref: Ref) -> Tensor:
        return torch.empty(0, dtype=ref.dtype).set_(*self._place(ref), ref.shape, ref.strides)


def _buffers(item: Loop | Step) -> list[Buffer]:
    return [ref.buffer for ref in (item.refs if isinstance(item, Loop) else refs_of(item))]


def _without_dead_loops(code: list[Loop | Step], wanted: set[Buffer]) -> list[Loop | Step]:
    """Drop loops whose result nothing reads. Calls into PyTorch all stay, since some have hidden effects."""
    kept = []
    for item in reversed(code):
        buffers = _buffers(item)
        if isinstance(item, Step) or buffers[0].storage is not None or buffers[0] in wanted:
            wanted.update(buffers)
            kept.append(item)
    return kept[::-1]


def _lay_out(code: list[Loop | Step], skip: set[Buffer]) -> tuple[dict[Buffer, int], int]:
    """An offset for each temporary, and their extent. The space last freed is reused first, being in cache."""
    uses = [[b for b in dict.fromkeys(_buffers(item)) if b.storage is None and b not in skip] for item in code]
    last_use = {buffer: i for i, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    free: defaultdict[int, list[int]] = defaultdict(list)
    end = 0
    for i, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in offsets:
                continue
            if free[buffer.nbytes]:
                offsets[buffer] = free[buffer.nbytes].pop()
            else:
                offsets[buffer] = end
                end += ceil_div(buffer.nbytes, _ALIGNMENT) * _ALIGNMENT
        for buffer in buffers:
            if last_use[buffer] == i:
                free[buffer.nbytes].append(offsets[buffer])
    return offsets, end
