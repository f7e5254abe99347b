"""The callable that stands in for a function, and the choice of how it runs."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from slm_lab.kernel.build import BuildError
from slm_lab.kernel.program import Program, Use, in_turn
from slm_lab.kernel.threads import ThreadPool
from slm_lab.kernel.trace import TraceError, as_list, trace
from slm_lab.lib.batch import Batch
from slm_lab.lib.notices import notify

_SIGNATURE = attrgetter("shape", "dtype", "is_cpu")
_MAX_TRACES = 10  # for one set of shapes; a trace takes as long as hundreds of calls
_UNBUILT: Any = object()  # None would mean that the function cannot be compiled
Function = TypeVar("Function", bound=Callable[..., Any])


class Compiler:
    """Makes one session's kernels: `step = compiler(self._step)`.

    A function that cannot be compiled runs as it is, with a one-line notice, unless `strict`.
    Large loops are shared among `threads`, whose count changes no result.
    """

    def __init__(self, enabled: bool = False, strict: bool = False, threads: int = 1) -> None:
        self.enabled = enabled
        self.strict = strict
        self.pool = ThreadPool(threads)
        self.seconds = 0.0  # spent tracing and building
        self._notices: set[str] = set()

    def __call__(self, function: Function) -> Function:
        return cast(Function, Kernel(function, self)) if self.enabled else function

    def notice(self, text: str) -> None:
        """Tells the user why something runs slowly, once for each text."""
        if text not in self._notices:
            self._notices.add(text)
            notify(text)


class Kernel:
    """A function of tensors, or of tuples of them, that returns nothing, a tensor or a tuple of tensors.

    Each new combination of shapes and dtypes is traced and built on first use. The tensors that the function
    reaches in other ways, such as weights, should be changed in place: when one moves or is freed, the function is
    traced again, and one that is swapped for another but kept alive elsewhere goes unnoticed. The function must not
    depend on Python or NumPy values that change, since a trace freezes those.
    """

    def __init__(self, function: Callable[..., Any], compiler: Compiler, name: str | None = None) -> None:
        self.function = function
        self.name = name or getattr(function, "__qualname__", "a function")
        self.compiler = compiler
        self.programs: dict[tuple[Any, ...], Program | None] = {}
        self.traces: Counter[tuple[Any, ...]] = Counter()
        self._last: tuple[Batch[Tensor], Program] | None = None  # a batch whose tensors never move, and its program

    def __call__(self, *args: Any) -> Any:
        if self._last and len(args) == 1:
            batch, last_program = self._last
            if args[0] is batch and not last_program.is_stale():
                return last_program.again()
        tensors, signature = flatten_arguments(args)
        program = self.programs.get(signature, _UNBUILT)
        if program is _UNBUILT or (program and program.is_stale()):
            program = self.programs[signature] = self._build(args, tensors)
        if program is None:
            return self.function(*args)
        stays_put = len(args) == 1 and getattr(args[0], "stays_put", False)
        self._last = (args[0], program) if stays_put else None
        return program(list(map(Tensor.contiguous, tensors)))

    def prepared(self, use: Use, *stacked: Tensor) -> Program | None:
        """Returns the program for `each`, `repeat` or `step`, or None if the function cannot be compiled."""
        signature = (use, *((tensor.shape[1:], tensor.dtype, tensor.is_cpu) for tensor in stacked))
        program = self.programs.get(signature, _UNBUILT)
        if program is _UNBUILT or (program and program.is_stale()):
            row = [tensor[0] for tensor in stacked]
            program = self.programs[signature] = self._build(row, row, use)
        return program

    def _build(self, args: Sequence[Any], tensors: list[Tensor], use: Use = "call") -> Program | None:
        result_type: type = type(None)

        def flat_function(*flat: Tensor) -> Sequence[Tensor]:
            nonlocal result_type
            result = self.function(*unflatten_arguments(args, flat))
            if isinstance(result, Batch) and result.extras:
                raise TraceError("it returns a batch with extras")
            result_type = type(result)
            outputs = as_list(result)
            if not all(isinstance(output, Tensor) for output in outputs):
                raise TraceError("it returns something other than tensors")
            return outputs

        start = time.perf_counter()
        signature = tuple(map(_SIGNATURE, tensors))
        self.traces[signature] += 1
        try:
            if self.traces[signature] > _MAX_TRACES:
                raise TraceError("a tensor that it uses is replaced again and again; change it in place, as with copy_")
            if not all(tensor.is_cpu for tensor in tensors):
                raise TraceError("its arguments are not on the CPU")
            traced = trace(flat_function, tensors)
            with torch.inference_mode(False):  # or its memory could be written only in that mode
                return Program(traced, packer(result_type), self.compiler.pool, use)
        except (BuildError, TraceError) as error:
            if self.compiler.strict:
                raise type(error)(f"{self.name} cannot be compiled: {error}") from error
            self.compiler.notice(f"{self.name} runs uncompiled: {error}")
            return None
        finally:
            self.compiler.seconds += time.perf_counter() - start


def each(step: Callable[..., Any], *stacked: Tensor, stop_above: float | None = None) -> tuple[int, Any]:
    """Calls `step` with the first row of each tensor, then the second, and so on: in one call, if it is compiled.

    It ends early once the float32 that `step` returns is above `stop_above`. Returns the calls and the last result.
    """
    if isinstance(step, Kernel):
        program = step.prepared("each", *stacked)
        if program:
            return program.each(list(map(Tensor.contiguous, stacked)), stop_above)
        step = step.function
    return in_turn(step, zip(*stacked, strict=True), stop_above)


def flatten_arguments(args: Sequence[Any]) -> tuple[list[Tensor], tuple[Any, ...]]:
    """Returns the tensors in the arguments, and their signature. One program serves all calls of one signature."""
    tensors: list[Tensor] = []
    names: list[str] = []
    for arg in args:
        tensors += arg if isinstance(arg, tuple) else (arg,)
        if isinstance(arg, Batch) and arg.extras:
            tensors += arg.extras.values()
            names += arg.extras
    return tensors, (*map(_SIGNATURE, tensors), *names)


def unflatten_arguments(args: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    """Returns arguments with the structure of `args`, holding `tensors` instead."""
    remaining = iter(tensors)
    rebuilt: list[Any] = []
    for arg in args:
        if isinstance(arg, Batch):
            rebuilt.append(arg.like([next(remaining) for _ in arg.arrays()]))
        elif isinstance(arg, tuple):
            rebuilt.append(_collect(type(arg), [next(remaining) for _ in arg]))
        else:
            rebuilt.append(next(remaining))
    return rebuilt


def packer(result_type: type) -> Callable[[list[Tensor]], Any]:
    """Returns the function that turns a program's outputs into a `result_type`."""
    if issubclass(result_type, tuple | list):
        return partial(_collect, result_type)
    return itemgetter(0) if issubclass(result_type, Tensor) else lambda outputs: None


def _collect(kind: Any, tensors: list[Tensor]) -> Any:
    """Returns the tensors as a list, a tuple or a named tuple."""
    return kind(*tensors) if hasattr(kind, "_fields") else kind(tensors)
