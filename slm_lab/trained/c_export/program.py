"""From a trace to the statements that must run at each step, their constants, and their places on the stack."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor

from slm_lab.kernel.trace import AtenCall, Buffer, Ref, Trace, as_list, find_nested, map_nested, written_refs
from slm_lab.trained.c_export.operations import NotExpressible, Statement, copy, lower, operation_name

FLOAT_BYTES = 4
_MOST_WEIGHTS = 5_000_000
_MOST_SCRATCH = 1_000_000  # floats, which is half of a usual computer's stack
_OTHER_LOCALS = 256  # bytes allowed for loop counters and saved registers


@dataclass(frozen=True)
class Program:
    inputs: list[Ref]
    statements: list[Statement]
    outputs: list[Ref]
    constants: dict[Buffer, np.ndarray]
    places: dict[Buffer, int]  # of every other buffer, in one array of floats on the stack
    scratch_size: int  # of that array

    @property
    def weight_bytes(self) -> int:
        return FLOAT_BYTES * sum(values.size for values in self.constants.values() if values.size > 1)

    @property
    def stack_bytes(self) -> int:
        return FLOAT_BYTES * self.scratch_size + _OTHER_LOCALS


class _Refused(NamedTuple):
    """A call that has no C. That matters only if its results are used."""

    outs: list[Ref]
    error: NotExpressible


def make_program(trace: Trace) -> Program:
    folder = _ConstantFolder(trace.inputs)
    for call in trace.calls:
        folder.add(call)
    outputs = [folder.operand(ref) for ref in trace.outputs]
    statements = _needed(folder.steps, outputs)

    uses = [[statement.out, *statement.operands] for statement in statements] + [outputs]
    buffers = dict.fromkeys(ref.buffer for refs in uses for ref in refs)
    constants = {buffer: folder.constants[buffer] for buffer in buffers if buffer in folder.constants}
    places, scratch_size = _lay_out(uses, {*constants, *(ref.buffer for ref in trace.inputs)})
    weights = sum(values.size for values in constants.values())
    if weights > _MOST_WEIGHTS:
        raise NotExpressible(f"it has {weights:,} weights, and the limit is {_MOST_WEIGHTS:,}")
    if scratch_size > _MOST_SCRATCH:
        raise NotExpressible(f"it needs {scratch_size:,} numbers on the stack, and the limit is {_MOST_SCRATCH:,}")
    return Program(trace.inputs, statements, outputs, constants, places, scratch_size)


class _ConstantFolder:
    """Runs the calls that do not depend on the inputs, and turns the others into statements."""

    def __init__(self, inputs: list[Ref]) -> None:
        self.steps: list[Statement | _Refused] = []
        self.constants: dict[Buffer, np.ndarray] = {}
        self._varying = {ref.buffer: ref.dtype for ref in inputs}
        self._storages: dict[Buffer, torch.UntypedStorage] = {}  # what the calls that were run have made
        self._by_content: dict[tuple[str, bytes], Buffer] = {}

    def add(self, call: AtenCall) -> None:
        written = written_refs(call.op, call.args, call.kwargs)
        if any(ref.buffer.storage is not None for ref in written):
            raise NotExpressible(
                "it changes one of its own tensors when it acts, but the C function keeps only `state`"
            )
        name = operation_name(call)
        reads = find_nested(Ref, (call.args, call.kwargs))
        takes_only_a_shape = name.endswith("_like") or name.startswith("new_")
        is_constant = takes_only_a_shape or not any(ref.buffer in self._varying for ref in reads)
        if is_constant and torch.Tag.nondeterministic_seeded not in call.op.tags:
            self._run(call, is_blank="empty" in name)
            return
        for ref in written:
            self._move_to_the_stack(ref)
        outs = written + [ref for ref in call.results if ref]
        for ref in outs:
            self._varying.setdefault(ref.buffer, ref.dtype)
        try:
            args, kwargs = map_nested(self.operand, Ref, (call.args, call.kwargs))
            self.steps += lower(AtenCall(call.op, args, kwargs, call.results))
        except NotExpressible as error:
            self.steps.append(_Refused(outs, error))

    def operand(self, ref: Ref) -> Ref:
        """Returns the ref itself if it varies, or else a view of a constant that holds just its present values."""
        if ref.buffer in self._varying:
            if ref.dtype != self._varying[ref.buffer]:
                raise NotExpressible(f"it reads the bits of a tensor as {ref.dtype}")
            return ref
        if ref.dtype.is_complex:
            raise NotExpressible(f"it computes in {ref.dtype}, and the C file has only float32")
        order = sorted(range(len(ref.shape)), key=lambda dim: -ref.strides[dim])
        tensor = self._tensor(ref).permute(order)
        values = (tensor.double() if ref.dtype.is_floating_point else tensor.long()).numpy()
        for dim in range(values.ndim):
            first = values.take([0], dim) if values.size else values
            if (values == first).all():
                values = first
        values = values.copy()  # which is contiguous
        content = (values.dtype.name, values.tobytes())
        buffer = self._by_content.setdefault(content, Buffer(values.size * ref.dtype.itemsize))
        self.constants[buffer] = values.ravel() if values.size else np.zeros(1)
        stored = replace(Ref.fresh(values.shape, ref.dtype), buffer=buffer)
        return stored.permute(np.argsort(order).tolist()).broadcast(ref.shape)

    def _run(self, call: AtenCall, is_blank: bool) -> None:
        args, kwargs = map_nested(self._tensor, Ref, (call.args, call.kwargs))
        for ref, result in zip(call.results, as_list(call.op(*args, **kwargs)), strict=False):
            if ref and not is_blank:
                self._tensor(ref).copy_(result)

    def _tensor(self, ref: Ref) -> Tensor:
        storage = ref.buffer.storage
        if storage is None:
            if ref.buffer not in self._storages:
                self._storages[ref.buffer] = torch.zeros(ref.buffer.nbytes, dtype=torch.uint8).untyped_storage()
            storage = self._storages[ref.buffer]
        return torch.empty(0, dtype=ref.dtype).set_(storage, ref.offset, ref.shape, ref.strides)

    def _move_to_the_stack(self, ref: Ref) -> None:
        """Copies a constant that is about to be changed in place by something that varies."""
        if ref.buffer not in self._varying:
            whole = Ref(ref.buffer, ref.dtype, (_length(ref),), (1,))
            self.steps.append(copy(whole, self.operand(whole)))


def _length(ref: Ref) -> int:
    """Returns the number of elements in the ref's whole buffer."""
    return ref.buffer.nbytes // ref.dtype.itemsize


def _needed(steps: list[Statement | _Refused], outputs: list[Ref]) -> list[Statement]:
    """Returns the statements that the outputs depend on. Log-probabilities and a Gaussian's spread fall away."""
    wanted: dict[Buffer, np.ndarray] = {}

    def flags(ref: Ref) -> np.ndarray:
        whole = wanted.setdefault(ref.buffer, np.zeros(ref.buffer.nbytes, bool))
        return as_strided(whole[ref.offset :], ref.shape, ref.strides)

    for ref in outputs:
        flags(ref)[...] = True
    needed = []
    for step in reversed(steps):
        if isinstance(step, _Refused):
            if any(flags(ref).any() for ref in step.outs):
                raise step.error
        elif flags(step.out).any():
            needed.append(step)
            flags(step.out)[...] = False
            for ref in step.operands:
                flags(ref)[...] = True
            if step.lookups:
                wanted[step.operands[0].buffer][:] = True
    return needed[::-1]


def _lay_out(uses: list[list[Ref]], elsewhere: set[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Places the buffers, largest first, so that none overlaps another that is in use at the same time."""
    lengths: dict[Buffer, int] = {}
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    for time, refs in enumerate(uses):
        for ref in refs:
            if ref.buffer not in elsewhere:
                lengths[ref.buffer] = _length(ref)
                first_use.setdefault(ref.buffer, time)
                last_use[ref.buffer] = time
    places: dict[Buffer, int] = {}
    for buffer in sorted(lengths, key=lambda buffer: -lengths[buffer]):
        place = 0
        for other in sorted(places, key=places.__getitem__):
            is_concurrent = first_use[other] <= last_use[buffer] and first_use[buffer] <= last_use[other]
            if is_concurrent and places[other] < place + lengths[buffer]:
                place = max(place, places[other] + lengths[other])
        places[buffer] = place
    return places, max(place + lengths[buffer] for buffer, place in places.items())
