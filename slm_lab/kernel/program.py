"""A trace made runnable: its loops compiled, its temporaries laid out in one block of memory."""

import ctypes
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from slm_lab.kernel.build import build
from slm_lab.kernel.draws import draw_of, with_draws
from slm_lab.kernel.loops import C_TYPES, Loop, copy
from slm_lab.kernel.lower import lower
from slm_lab.kernel.passes import Item, fused, hoisted, without_dead_loops
from slm_lab.kernel.trace import Buffer, Ref, Step, Trace, TraceError, is_lazy, map_nested
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.process.machine import release_freed_memory

_ALIGNMENT = 64  # every address keeps its place in a vector register, so sums repeat bit for bit
_LARGE_ARENA = 1 << 24  # bytes
_REFILLS: dict[Any, Callable[..., Tensor]] = {
    torch.ops.aten.rand.generator: Tensor.uniform_,
    torch.ops.aten.randn.generator: Tensor.normal_,
}
_BAD_INDEX = 'an index is out of range in a compiled kernel. With "compile": false in meta, the error shows where.'
Use = Literal["call", "each", "repeat", "step"]
Table = ctypes.Array[ctypes.c_void_p]


class Program:
    """The caller passes contiguous CPU tensors of the traced shapes and dtypes.

    Its `use` names the method that runs it. With no arguments or results, that may be `repeat`, or `step` between
    `begin` and `end`, during which nothing else may draw from its generators or move its tensors.
    """

    def __init__(self, trace: Trace, pack: Callable[[list[Tensor]], Any], use: Use = "call") -> None:
        self._pack = pack
        if unknown := {ref.dtype for ref in trace.inputs + trace.outputs} - (C_TYPES.keys() - {torch.float64}):
            raise TraceError(f"it takes or returns {unknown.pop()} tensors")
        given = [Ref.fresh(ref.shape, ref.dtype) for ref in trace.inputs]
        returned = [Ref.fresh(ref.shape, ref.dtype) for ref in trace.outputs]
        items: list[Item] = [
            *(copy(ref, source) for ref, source in zip(trace.inputs, given, strict=True) if ref.numel),
            *lower(trace.steps),
            *(copy(ref, source) for ref, source in zip(returned, trace.outputs, strict=True) if ref.numel),
        ]
        drawing, states = with_draws(items) if use != "call" else (items, {})
        if use == "step" and torch.default_generator in states:  # anyone may draw from it between two steps
            drawing, states = items, {}
        items = _draws_first(drawing)
        self._generators = list(states)
        self._callers = {ref.buffer: i for i, ref in enumerate([*given, *returned, *states.values()])}
        items = without_dead_loops(items, wanted=set(self._callers))
        first, items = hoisted(items, varying=set(self._callers)) if use in ("each", "repeat") else ([], items)
        lasting = [ref.buffer for item in first for ref in item.refs[: item.writes]]
        once, code = fused(first, set(lasting)), fused(items, {*self._callers, *lasting})
        self._offsets, size = _lay_out(once + code, skip=set(self._callers), lasting=set(lasting))
        if size > _LARGE_ARENA:
            release_freed_memory()  # tracing has just used as much
        self._arena = torch.zeros(size, dtype=torch.uint8)
        self._blanks = [torch.empty(ref.shape, dtype=ref.dtype) for ref in returned]
        self._once, self._code = once, code  # these keep the storages that the loops point into alive
        self._watched: list[Callable[[], Any]] = [tensor for tensor, _ in trace.reached]
        self._addresses = [address for _, address in trace.reached]
        self.torch_calls = [str(item.op) for item in code if isinstance(item, Step)]
        self.obstacles = [str(item.op) for item in code if isinstance(item, Step) and not draw_of(item)]  # to one call
        self._link([ref.buffer.nbytes for ref in given])

    def __call__(self, args: Sequence[Tensor]) -> Any:
        outputs = list(map(torch.empty_like, self._blanks))
        if self._slots:
            self._point_at([*args, *outputs])
        self.step()
        return self._pack(outputs)

    def again(self) -> Any:
        """Call it with the same tensors as last time, which have not moved."""
        outputs = list(map(torch.empty_like, self._blanks))
        for table, position, index in self._result_slots:
            table[position] = outputs[index].data_ptr()
        self.step()
        return self._pack(outputs)

    def begin(self, *tensors: Tensor) -> None:
        self._states = [generator.get_state() for generator in self._generators]
        self._point_at([*tensors, *self._states])

    def step(self) -> None:
        for stage in self._stages:
            if stage():
                raise IndexError(_BAD_INDEX)

    def end(self) -> None:
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.set_state(state)

    def each(self, stacked: Sequence[Tensor], limit: float | None) -> tuple[int, Any]:
        """Run on each row of the arguments, until its float32 result is above `limit`. Returns as `in_turn`."""
        if self.torch_calls:
            self._do_what_is_done_once()
            return in_turn(lambda *row: self(row), zip(*stacked, strict=True), limit)
        outputs = list(map(torch.empty_like, self._blanks))
        watched = None if limit is None else outputs[0].data_ptr()
        return self._in_one_call(len(stacked[0]), [*stacked, *outputs], watched, limit), self._pack(outputs)

    def repeat(self, times: int, watched: np.ndarray, limit: float | None) -> int:
        """Run so many times, or until a float32 that it writes is above `limit`. Returns the runs."""
        if self.torch_calls:
            self._do_what_is_done_once()
            return in_turn(lambda: self.step() or watched, [()] * times, limit)[0]  # type: ignore[func-returns-value]
        return self._in_one_call(times, [], None if limit is None else watched.ctypes.data, limit)

    def _in_one_call(self, times: int, tensors: list[Tensor], watched: int | None, limit: float | None) -> int:
        self._do_what_is_done_once()
        self.begin(*tensors)
        done = self._repeat(times, self._moves, watched, limit or 0.0)
        self.end()
        if done < 0:
            raise IndexError(_BAD_INDEX)
        return int(done)

    def _do_what_is_done_once(self) -> None:
        if self._once and self._library.run(self._prologue):
            raise IndexError(_BAD_INDEX)

    def is_stale(self) -> bool:
        """Whether a tensor that the function reached has moved, as with `share_memory_` or `.data = `, or is gone."""
        try:
            return list(map(Tensor.data_ptr, map(operator.call, self._watched))) != self._addresses
        except TypeError:  # a dead reference gives None
            return True

    def _point_at(self, tensors: list[Tensor]) -> None:
        self._clones = {index: tensors[index].clone() for index in self._read if is_lazy(tensors[index])}
        for table, position, index in self._slots:
            table[position] = self._clones.get(index, tensors[index]).data_ptr()

    def _link(self, argument_bytes: list[int]) -> None:
        sources = {id(item): item.source() for item in self._once + self._code if isinstance(item, Loop)}
        functions = sorted(set(sources.values()))
        self._library = library = build(functions)
        addresses = {text: ctypes.cast(library[f"loop{i}"], ctypes.c_void_p).value for i, text in enumerate(functions)}
        self._slots: list[tuple[Table, int, int]] = []  # where a caller's pointer goes
        self._stages: list[Callable[[], object]] = []

        def table_of(items: Any) -> Table:
            return self._table([(addresses[sources[id(loop)]], loop) for loop in items])

        table = self._prologue = table_of(self._once)
        for compiled, items in groupby(self._code, key=lambda item: isinstance(item, Loop)):
            if compiled:
                self._stages.append(partial(library.run, table := table_of(items)))
            else:
                self._stages += [self._torch_call(item) for item in items if isinstance(item, Step)]
        self._read = sorted({index for *_, index in self._slots if index < len(argument_bytes)})
        self._result_slots = [
            (table, at, i - len(argument_bytes)) for table, at, i in self._slots if i not in self._read
        ]
        moves = [n for _, position, i in self._slots if i in self._read for n in (position, argument_bytes[i])]
        self._moves = (ctypes.c_long * (len(moves) + 1))(*moves)
        library.repeat.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_double]
        library.repeat.restype = ctypes.c_long
        self._repeat = partial(library.repeat, table)

    def _table(self, loops: list[tuple[int | None, Loop]]) -> Table:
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
        return table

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


def in_turn(step: Callable[..., Any], arguments: Iterable[Sequence[Any]], stop_above: float | None) -> tuple[int, Any]:
    """As `each`, with a call from Python for each tuple of arguments."""
    done, result = 0, None
    for row in arguments:
        done, result = done + 1, step(*row)
        if stop_above is not None and float(result) > stop_above:
            break
    return done, result


def _draws_first(code: list[Item]) -> list[Item]:
    """Where its only calls into PyTorch are plain draws, which read nothing, all its loops can follow as one call."""
    calls: list[Item] = [item for item in code if isinstance(item, Step)]
    if all(isinstance(call, Step) and call.op in _REFILLS for call in calls):
        return calls + [item for item in code if not isinstance(item, Step)]
    return code


def _lay_out(code: list[Loop | Step], skip: set[Buffer], lasting: set[Buffer]) -> tuple[dict[Buffer, int], int]:
    """An offset for each temporary, and their extent. The space last freed is reused first, being in cache."""
    every = (dict.fromkeys(ref.buffer for ref in item.refs) for item in code)
    uses = [[buffer for buffer in buffers if buffer.storage is None and buffer not in skip] for buffers in every]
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
            if last_use[buffer] == i and buffer not in lasting:
                free[buffer.nbytes].append(offsets[buffer])
    return offsets, end
