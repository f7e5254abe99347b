"""Record the tensor operations of a plain PyTorch function, forward and backward.

The function may close over modules, call autograd and update tensors in place. Tensors are recorded by
where they live, not by value, so a replay reads whatever they hold at that time. Python numbers and
branches are frozen.
"""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Self
from weakref import ReferenceType, WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from slm_lab.kernel.decompose import DECOMPOSITIONS, one_hot

aten = torch.ops.aten
VALUE_READERS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)  # these make no ATen call
_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_LARGE_TABLE = 1 << 22  # bytes
_UNDECLARED_VIEWS = (aten._unsafe_view.default, aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default)


class TraceError(Exception):
    """The function does something that a fixed list of operations cannot repeat."""


@dataclass(eq=False)
class Buffer:
    """One block of memory. `storage` is set where it outlives the call: weights, optimiser state, settings."""

    nbytes: int
    storage: torch.UntypedStorage | None = None


@dataclass(frozen=True)
class Ref:
    """A strided view of a buffer. Views are never operations: they only make new refs."""

    buffer: Buffer
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def fresh(cls, shape: Sequence[int], dtype: torch.dtype) -> Self:
        strides = tuple(prod(shape[i + 1 :]) for i in range(len(shape)))
        return cls(Buffer(prod(shape) * dtype.itemsize), dtype, tuple(shape), strides)

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def contiguous(self) -> bool:
        return all(size == 1 or self.strides[i] == prod(self.shape[i + 1 :]) for i, size in enumerate(self.shape))

    @property
    def transposed(self) -> Self:
        return self.permute((1, 0))

    def permute(self, dims: Sequence[int]) -> Self:
        return replace(self, shape=tuple(self.shape[d] for d in dims), strides=tuple(self.strides[d] for d in dims))

    def broadcast(self, shape: tuple[int, ...]) -> Self:
        kept = tuple(stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(kept)) + kept)

    def narrow(self, dim: int, start: int, length: int) -> Self:
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[dim])


@dataclass(frozen=True)
class AtenCall:
    """One ATen call, with refs in place of tensors."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Ref | None]

    @cached_property
    def refs(self) -> list[Ref]:
        return find_nested(Ref, (self.args, self.kwargs, self.results))

    @property
    def writes(self) -> int:
        """The number of refs written. Nothing is known of what a call does, so it counts as writing to all."""
        return len(self.refs)


@dataclass(frozen=True)
class Trace:
    inputs: list[Ref]
    calls: list[AtenCall]
    outputs: list[Ref]
    captured: list[tuple[ReferenceType[Tensor], int]]  # tensors from outside, such as weights, and their addresses


def trace(function: Callable[..., Sequence[Tensor]], args: Sequence[Tensor]) -> Trace:
    """Runs `function(*args)` once on copies, leaving every real tensor and generator as it was."""
    copies = [arg.detach().clone(memory_format=torch.contiguous_format) for arg in args]
    recorder = _Recorder(copies)
    inputs = [recorder.ref(copy, temporary=True) for copy in copies]
    try:
        with _RefuseReads(), recorder:
            outputs = function(*copies)
    finally:
        for generator, state in reversed(recorder.generator_states):
            generator.set_state(state)
    for ref, copy in zip(inputs, copies, strict=True):
        if ref.buffer in recorder.written or recorder.ref(copy) != ref:
            raise TraceError("it changes one of its arguments in place")
    for output in outputs:
        recorder.note_use(output)
    return Trace(inputs, recorder.calls, [recorder.ref(output) for output in outputs], recorder.captured)


def is_lazy(tensor: Tensor) -> bool:
    """Returns whether a flag on the tensor says that its values are not what its memory holds."""
    return tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()


def map_nested(function: Callable[[Any], Any], kind: type, nest: Any) -> Any:
    """Applies `function` to each instance of `kind` inside lists, tuples and dicts."""
    if isinstance(nest, kind):
        return function(nest)
    if isinstance(nest, list | tuple):
        return type(nest)(map_nested(function, kind, item) for item in nest)
    if isinstance(nest, dict):
        return {name: map_nested(function, kind, item) for name, item in nest.items()}
    return nest


def find_nested(kind: type, nest: Any) -> list[Any]:
    """Returns the instances of `kind` inside lists, tuples and dicts."""
    instances: list[Any] = []
    map_nested(instances.append, kind, nest)
    return instances


def as_list(result: Any) -> list[Any]:
    """Returns a function's results as a list, whether it gave a tuple, a list, one value or None."""
    if isinstance(result, tuple | list):
        return list(result)
    return [] if result is None else [result]


def named_arguments(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns every argument of an ATen call, under its name in the schema."""
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


class _RefuseReads(TorchFunctionMode):
    """Refuses the ways of reading a tensor that make no ATen call, and whose result a trace would freeze."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.one_hot:
            func = one_hot
        is_read = func in VALUE_READERS
        if func in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
            is_read = any(find_nested(Tensor, arg) for arg in args if isinstance(arg, list | tuple))
        if is_read:
            raise TraceError(f"it reads a tensor's values into Python, through {func.__name__}{user_location()}")
        return func(*args, **(kwargs or {}))


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which costs a second at start-up


class _Recorder(DispatchMode):
    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.known = WeakValueDictionary({id(tensor): tensor for tensor in arguments})
        self.captured: list[tuple[ReferenceType[Tensor], int]] = []
        self.calls: list[AtenCall] = []
        self.buffers: WeakKeyDictionary[torch.UntypedStorage, Buffer] = WeakKeyDictionary()
        self.stand_ins: dict[Buffer, torch.UntypedStorage] = {}
        self.written: set[Buffer] = set()
        self.generator_states: list[tuple[torch.Generator, Tensor]] = []

    def ref(self, tensor: Tensor, temporary: bool = False) -> Ref:
        if not tensor.is_cpu or tensor.layout != torch.strided:
            raise TraceError("it uses a tensor that is sparse or not on the CPU")
        if is_lazy(tensor):
            raise TraceError("it uses a lazy conjugate, negative or zero, as gradients of complex numbers and sgn do")
        storage = tensor.untyped_storage()
        if storage not in self.buffers:
            self.buffers[storage] = Buffer(storage.nbytes(), None if temporary else storage)
        elif self.buffers[storage].nbytes != storage.nbytes():
            raise TraceError("it resizes a tensor")
        offset = int(tensor.storage_offset())
        return Ref(self.buffers[storage], tensor.dtype, tuple(tensor.shape), tensor.stride(), offset)

    def note_use(self, tensor: Tensor) -> None:
        """Remembers the address of a tensor from outside the function, so that a program can tell if it moves."""
        if id(tensor) not in self.known and self.ref(tensor).buffer.storage is not None:
            self.known[id(tensor)] = tensor
            if not getattr(tensor, "stays_put", False):
                self.captured.append((ReferenceType(tensor), tensor.data_ptr()))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is aten.lift_fresh.default:
            op = aten.clone.default  # a literal may be changed in place, so each call needs its own
        else:
            map_nested(self.note_use, Tensor, (args, kwargs))
        result = self._record(op, args, kwargs or {})
        map_nested(lambda made: self.known.setdefault(id(made), made), Tensor, result)
        return result

    def _record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op.is_view and op.has_kernel_for_dispatch_key(_COMPOSITE):
            # `reshape`, `contiguous` and `to` may copy. They arrive whole where autograd is bypassed.
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        if op.is_view or op in _UNDECLARED_VIEWS or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if op in DECOMPOSITIONS:
            with self:
                result = DECOMPOSITIONS[op](*args, **kwargs)
            if result is not NotImplemented:
                return result
        if reads_values(op, args):
            raise TraceError(f"what it does next depends on a tensor's value, through {op}{user_location()}")
        if torch.Tag.nondeterministic_seeded in op.tags:
            generators = find_nested(torch.Generator, (args, kwargs))
            generator = generators[0] if generators else torch.default_generator
            self.generator_states.append((generator, generator.get_state()))

        ref_args, ref_kwargs = map_nested(self.ref, Tensor, (args, kwargs))
        self.written.update(ref.buffer for ref in written_refs(op, ref_args, ref_kwargs))
        if op in (aten.index_select.default, aten.index_copy_.default):
            table = ref_args[0].buffer
            if table.storage is not None and table.nbytes > _LARGE_TABLE and table not in self.stand_ins:
                # A large table, such as a replay, is traced on zeros: unlike a copy, they take no memory until written.
                self.stand_ins[table] = torch.from_numpy(np.zeros(table.nbytes, np.uint8)).untyped_storage()
        safe_args, safe_kwargs = map_nested(self._stand_in, Tensor, (args, kwargs))
        result = op(*safe_args, **safe_kwargs)
        for real, safe in zip((*args, *kwargs.values()), (*safe_args, *safe_kwargs.values()), strict=True):
            if result is safe:
                result = real  # written in place
                if isinstance(real, Tensor) and real.shape != safe.shape:
                    raise TraceError("it resizes a tensor")
        results = result if isinstance(result, list | tuple) else [result]
        refs = [self.ref(item, temporary=True) if isinstance(item, Tensor) else None for item in results]
        self.calls.append(AtenCall(op, ref_args, ref_kwargs, refs))
        return result

    def _stand_in(self, tensor: Tensor) -> Tensor:
        """Returns the same view of a private copy, so that tracing an update does not apply the update."""
        ref = self.ref(tensor)
        if ref.buffer.storage is None:
            return tensor
        if ref.buffer not in self.stand_ins:
            self.stand_ins[ref.buffer] = ref.buffer.storage.clone()
        return torch.empty(0, dtype=ref.dtype).set_(self.stand_ins[ref.buffer], ref.offset, ref.shape, ref.strides)


def user_location() -> str:
    """Returns, for a message, the innermost running line that is outside PyTorch, NumPy and this package."""
    libraries = tuple(str(Path(file).parent) for file in (torch.__file__, np.__file__, __file__))
    frames = [frame for frame in traceback.extract_stack() if frame.name != "__torch_dispatch__"]
    frame = next(frame for frame in reversed(frames) if not frame.filename.startswith(libraries))
    return f" ({Path(frame.filename).name}, line {frame.lineno})"


def written_refs(op: Any, args: Any, kwargs: Any) -> list[Ref]:
    arguments = named_arguments(op, args, kwargs)
    names = [argument.name for argument in op._schema.arguments if argument.is_write]
    if op is aten.native_batch_norm.default and arguments["training"]:  # its schema does not say so
        names = ["running_mean", "running_var"]
    return find_nested(Ref, [arguments[name] for name in names])


def reads_values(op: Any, args: Any) -> bool:
    """Returns whether the call's result, or its shape, has to be read from a tensor's values."""
    if op is aten.index.Tensor:  # a fixed shape, unless an index is a mask
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    return torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags
