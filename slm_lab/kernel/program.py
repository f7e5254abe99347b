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
from slm_lab.kernel.draws import draw_body, lower_draws
from slm_lab.kernel.loops import C_TYPES, Instruction, Loop, copy
from slm_lab.kernel.lower import lower
from slm_lab.kernel.passes import drop_dead_loops, fuse, hoist, unsplit_if_small, written_buffers
from slm_lab.kernel.threads import ThreadPool
from slm_lab.kernel.trace import AtenCall, Buffer, Ref, Trace, TraceError, as_list, is_lazy, map_nested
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
    """Runs a trace. The caller passes contiguous CPU tensors of the traced shapes and dtypes.

    `use` names the method that will run the program. With no arguments or results, that may be `repeat`, or `step`
    between `begin` and `end`, during which nothing else may draw from its generators or move its tensors.
    """

    def __init__(self, trace: Trace, pack: Callable[[list[Tensor]], Any], pool: ThreadPool, use: Use = "call") -> None:
        self._pack = pack
        self._pool = pool
        unsupported = {ref.dtype for ref in trace.inputs + trace.outputs} - C_TYPES.keys()
        if unsupported:
            raise TraceError(f"it takes or returns {unsupported.pop()} tensors")
        if any(ref.dtype == torch.float64 for ref in trace.outputs):  # `each` reads a result as float32
            raise TraceError("it returns torch.float64 tensors")
        arguments = [Ref.fresh(ref.shape, ref.dtype) for ref in trace.inputs]
        results = [Ref.fresh(ref.shape, ref.dtype) for ref in trace.outputs]
        code: list[Instruction] = [
            *(copy(ref, source) for ref, source in zip(trace.inputs, arguments, strict=True) if ref.numel),
            *lower(trace.calls, pool.count),
            *(copy(ref, source) for ref, source in zip(results, trace.outputs, strict=True) if ref.numel),
        ]
        states: dict[torch.Generator, Ref] = {}
        if use != "call":
            lowered, states = lower_draws(code)
            if use == "step" and torch.default_generator in states:  # anyone may draw from it between two steps
                states = {}
            else:
                code = lowered
        self._generators = list(states)
        # The buffers that a caller supplies for each run, and their positions in the list that `_point_at` takes.
        self._supplied = {ref.buffer: i for i, ref in enumerate([*arguments, *results, *states.values()])}
        supplied = set(self._supplied)

        if all(item.op in _REFILLS for item in code if isinstance(item, AtenCall)):
            code.sort(key=lambda item: not isinstance(item, AtenCall))  # draws read nothing, so they can all go first
        code = drop_dead_loops(code, wanted=supplied)
        once: list[Instruction] = []
        if use in ("each", "repeat"):
            once, code = hoist(code, varying=supplied)
        lasting = {buffer for item in once for buffer in written_buffers(item)}
        # These two keep the storages that the loops point into alive.
        self._once = unsplit_if_small(fuse(once, lasting))
        self._code = unsplit_if_small(fuse(code, supplied | lasting))

        self._offsets, size = _lay_out(self._once + self._code, skip=supplied, lasting=lasting)
        if size > _LARGE_ARENA:
            release_freed_memory()  # tracing has just used as much
        self._arena = torch.zeros(size, dtype=torch.uint8)
        self._blanks = [torch.empty(ref.shape, dtype=ref.dtype) for ref in results]
        self._captured: list[Callable[[], Any]] = [weak_tensor for weak_tensor, _ in trace.captured]
        self._addresses = [address for _, address in trace.captured]
        calls = [item for item in self._code if isinstance(item, AtenCall)]
        self.torch_calls = [str(call.op) for call in calls]
        self.obstacles = [str(call.op) for call in calls if not draw_body(call)]  # to running without Python
        self._link()
        self._index_slots([ref.buffer.nbytes for ref in arguments])

    def __call__(self, args: Sequence[Tensor]) -> Any:
        outputs = list(map(torch.empty_like, self._blanks))
        if self._slots:
            self._point_at([*args, *outputs])
        self.step()
        return self._pack(outputs)

    def again(self) -> Any:
        """Calls the program with the same arguments as last time, which must not have moved."""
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
        """Runs on each row of the arguments, until the float32 result is above `limit`. Returns what `in_turn` does."""
        self._run_prologue()
        if self.torch_calls:
            return in_turn(lambda *row: self(row), zip(*stacked, strict=True), limit)
        outputs = list(map(torch.empty_like, self._blanks))
        watched = None if limit is None else outputs[0].data_ptr()
        return self._in_one_call(len(stacked[0]), [*stacked, *outputs], watched, limit), self._pack(outputs)

    def repeat(self, times: int, watched: np.ndarray, limit: float | None) -> int:
        """Runs `times` times, or until `watched`, a float32 that the program writes, is above `limit`.

        Returns the number of runs.
        """
        self._run_prologue()
        if not self.torch_calls:
            return self._in_one_call(times, [], None if limit is None else watched.ctypes.data, limit)
        for done in range(1, times + 1):
            self.step()
            if limit is not None and float(watched) > limit:
                return done
        return times

    def _in_one_call(self, times: int, tensors: list[Tensor], watched: int | None, limit: float | None) -> int:
        self.begin(*tensors)
        done = self._repeat(times, self._moves, watched, limit or 0.0)
        self.end()
        if done < 0:
            raise IndexError(_BAD_INDEX)
        return int(done)

    def _run_prologue(self) -> None:
        if self._once and self._library.run(self._prologue):
            raise IndexError(_BAD_INDEX)

    def is_stale(self) -> bool:
        """Returns whether a tensor that the function uses is gone, or has moved, as with `share_memory_`."""
        try:
            return list(map(Tensor.data_ptr, map(operator.call, self._captured))) != self._addresses
        except TypeError:  # a dead reference gives None
            return True

    def _point_at(self, tensors: list[Tensor]) -> None:
        self._clones = {index: tensors[index].clone() for index in self._read_arguments if is_lazy(tensors[index])}
        for table, position, index in self._slots:
            table[position] = self._clones.get(index, tensors[index]).data_ptr()

    def _link(self) -> None:
        """Builds the loops, and makes the stages of a run: each is a table of loops, or one call into PyTorch."""
        functions = sorted({item.source() for item in self._once + self._code if isinstance(item, Loop)})
        library = self._library = build(functions)
        library.repeat.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_double]
        library.repeat.restype = ctypes.c_long
        addresses = {text: ctypes.cast(library[f"loop{i}"], ctypes.c_void_p).value for i, text in enumerate(functions)}
        self._slots: list[tuple[Table, int, int]] = []  # a table, a position in it, and the supplied tensor for it
        self._stages: list[Callable[[], object]] = []
        table = self._prologue = self._table(self._once, addresses)
        for is_compiled, items in groupby(self._code, key=lambda item: isinstance(item, Loop)):
            if is_compiled:
                table = self._table(list(items), addresses)
                self._stages.append(partial(library.run, table))
            else:
                self._stages += [self._torch_call(item) for item in items if isinstance(item, AtenCall)]
        self._repeat = partial(library.repeat, table)  # used only where this table is the whole program

    def _index_slots(self, argument_bytes: list[int]) -> None:
        """Sorts the slots into those of results, and those of arguments, which `each` moves on by a row at a time."""
        count = len(argument_bytes)
        self._read_arguments = sorted({index for _, _, index in self._slots if index < count})
        self._result_slots: list[tuple[Table, int, int]] = []
        moves = []
        for table, position, index in self._slots:
            if index < count:
                moves += [position, argument_bytes[index]]
            else:
                self._result_slots.append((table, position, index - count))
        self._moves = (ctypes.c_long * (len(moves) + 1))(*moves)

    def _table(self, loops: list[Any], addresses: dict[str, int | None]) -> Table:
        """Returns what cpp/run.hpp reads: each loop's function, number of pointers and pointers, and then a zero."""
        table = (ctypes.c_void_p * (sum(2 + loop.pointer_count for loop in loops) + 1))()
        position = 0
        for loop in loops:
            table[position] = addresses[loop.source()]
            table[position + 1] = loop.pointer_count
            position += 2
            for ref in loop.refs:
                if ref.buffer in self._supplied:
                    self._slots.append((table, position, self._supplied[ref.buffer]))
                else:
                    storage, start = self._place(ref)
                    table[position] = storage.data_ptr() + start * ref.dtype.itemsize
                position += 1
            if loop.split:
                table[position] = self._pool.address
                position += 1
        return table

    def _torch_call(self, call: AtenCall) -> Callable[[], None]:
        args, kwargs, results = map_nested(self._view, Ref, (call.args, call.kwargs, call.results))

        def refill() -> None:
            _REFILLS[call.op](results[0], generator=kwargs["generator"])

        def run() -> None:
            for result, value in zip(results, as_list(call.op(*args, **kwargs)), strict=False):
                if result is not None:
                    result.copy_(value)

        return refill if call.op in _REFILLS else run

    def _place(self, ref: Ref) -> tuple[torch.UntypedStorage, int]:
        if ref.buffer.storage is not None:
            return ref.buffer.storage, ref.offset
        return self._arena.untyped_storage(), self._offsets[ref.buffer] // ref.dtype.itemsize + ref.offset

    def _view(self, ref: Ref) -> Tensor:
        return torch.empty(0, dtype=ref.dtype).set_(*self._place(ref), ref.shape, ref.strides)


def in_turn(step: Callable[..., Any], arguments: Iterable[Sequence[Any]], stop_above: float | None) -> tuple[int, Any]:
    """Does what `each` does, with a call from Python for each tuple of arguments."""
    done = 0
    result = None
    for row in arguments:
        result = step(*row)
        done += 1
        if stop_above is not None and float(result) > stop_above:
            break
    return done, result


def _lay_out(code: list[Loop | AtenCall], skip: set[Buffer], lasting: set[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Returns each temporary's offset, and the total size. The space last freed is reused first, being in cache."""
    uses = []
    for item in code:
        buffers = dict.fromkeys(ref.buffer for ref in item.refs)
        uses.append([buffer for buffer in buffers if buffer.storage is None and buffer not in skip])
    last_use = {buffer: i for i, used in enumerate(uses) for buffer in used}
    offsets: dict[Buffer, int] = {}
    free: defaultdict[int, list[int]] = defaultdict(list)
    end = 0
    for i, used in enumerate(uses):
        for buffer in used:
            if buffer in offsets:
                continue
            if free[buffer.nbytes]:
                offsets[buffer] = free[buffer.nbytes].pop()
            else:
                offsets[buffer] = end
                end += ceil_div(buffer.nbytes, _ALIGNMENT) * _ALIGNMENT
        for buffer in used:
            if last_use[buffer] == i and buffer not in lasting:
                free[buffer.nbytes].append(offsets[buffer])
    return offsets, end
