"""The callable that stands in for a function, and the choice of how it runs."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from slm_lab.kernel.build import BuildError
from slm_lab.kernel.program import Program, Use, in_turn
from slm_lab.kernel.trace import TraceError, trace
from slm_lab.lib.batch import Batch

logger = logging.getLogger(__name__)
_KIND = attrgetter("shape", "dtype", "is_cpu")
_MAX_TRACES = 10  # for one set of shapes; a trace takes as long as hundreds of calls
Function = TypeVar("Function", bound=Callable[..., Any])


class Compiler:
    """Makes one session's kernels: `step = compiler(self._step)`.

    A function that cannot be compiled runs as it is, with a one-line notice, unless `strict`.
    """

    def __init__(self, enabled: bool = False, strict: bool = False) -> None:
        self.enabled = enabled
        self.strict = strict
        self.seconds = 0.0  # spent tracing and building
        self._said: set[str] = set()

    def __call__(self, function: Function) -> Function:
        return cast(Function, Kernel(function, self)) if self.enabled else function

    def notice(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            logger.warning(text)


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
        self._last: tuple[Batch[Tensor], Program] | None = None

    def __call__(self, *args: Any) -> Any:
        if (last := self._last) and len(args) == 1 and args[0] is last[0] and not last[1].is_stale():
            return last[1].again()
        tensors, signature = flattened(args)
        if signature not in self.programs or ((program := self.programs[signature]) and program.is_stale()):
            program = self.programs[signature] = self._build(args, tensors)
        if program is None:
            return self.function(*args)
        self._last = (args[0], program) if len(args) == 1 and getattr(args[0], "stays_put", False) else None
        return program(list(map(Tensor.contiguous, tensors)))

    def prepared(self, use: Use, *stacked: Tensor) -> Program | None:
        """Its program for another use than a call, or None if it cannot be compiled."""
        signature = (use, *((tensor.shape[1:], tensor.dtype, tensor.is_cpu) for tensor in stacked))
        if signature not in self.programs or ((program := self.programs[signature]) and program.is_stale()):
            row = [tensor[0] for tensor in stacked]
            program = self.programs[signature] = self._build(row, row, use)
        return program

    def _build(self, args: Sequence[Any], tensors: list[Tensor], use: Use = "call") -> Program | None:
        result_type: type = type(None)

        def flat_function(*flat: Tensor) -> Sequence[Tensor]:
            nonlocal result_type
            rest = iter(flat)
            result = self.function(*(like(arg, rest) for arg in args))
            if isinstance(result, Batch) and result.extras:
                raise TraceError("it returns a batch with extras")
            result_type = type(result)
            outputs = result if isinstance(result, tuple | list) else [] if result is None else [result]
            if not all(isinstance(output, Tensor) for output in outputs):
                raise TraceError("it returns something other than tensors")
            return outputs

        start, signature = time.perf_counter(), tuple(map(_KIND, tensors))
        self.traces[signature] += 1
        try:
            if self.traces[signature] > _MAX_TRACES:
                raise TraceError("a tensor that it uses is replaced again and again; change it in place, as with copy_")
            if not all(tensor.is_cpu for tensor in tensors):
                raise TraceError("its arguments are not on the CPU")
            traced = trace(flat_function, tensors)
            with torch.inference_mode(False):  # or its memory could be written only in that mode
                return Program(traced, packer(result_type), use)
        except (BuildError, TraceError) as error:
            if self.compiler.strict:
                raise type(error)(f"{self.name} cannot be compiled: {error}") from error
            self.compiler.notice(f"{self.name} runs uncompiled: {error}")
            return None
        finally:
            self.compiler.seconds += time.perf_counter() - start


def each(step: Callable[..., Any], *stacked: Tensor, stop_above: float | None = None) -> tuple[int, Any]:
    """Call `step` with the first row of each tensor, then the second, and so on: in one call, if it is compiled.

    It ends early once the float32 that `step` returns is above `stop_above`. Returns the calls and the last result.
    """
    if isinstance(step, Kernel) and (program := step.prepared("each", *stacked)):
        return program.each(list(map(Tensor.contiguous, stacked)), stop_above)
    function = step.function if isinstance(step, Kernel) else step
    return in_turn(function, zip(*stacked, strict=True), stop_above)


def flattened(args: Sequence[Any]) -> tuple[list[Tensor], tuple[Any, ...]]:
    """The tensors in some arguments, and what must be the same for one program to serve others."""
    tensors: list[Tensor] = []
    names: list[str] = []
    for arg in args:
        tensors += arg if isinstance(arg, tuple) else (arg,)
        if isinstance(arg, Batch) and arg.extras:
            tensors += arg.extras.values()
            names += arg.extras
    return tensors, (*map(_KIND, tensors), *names)


def like(arg: Any, tensors: Iterator[Tensor]) -> Any:
    """An argument of the same form, from the next of `tensors`."""
    if isinstance(arg, Batch):
        return arg.like([next(tensors) for _ in arg.arrays()])
    return _collect(type(arg), [next(tensors) for _ in arg]) if isinstance(arg, tuple) else next(tensors)


def packer(kind: type) -> Callable[[list[Tensor]], Any]:
    """From a program's outputs to what its function returns."""
    if issubclass(kind, tuple | list):
        return partial(_collect, kind)
    return itemgetter(0) if issubclass(kind, Tensor) else lambda outputs: None


def _collect(kind: Any, tensors: list[Tensor]) -> Any:
    """The tensors as a list, a tuple or a named tuple."""
    return kind(*tensors) if hasattr(kind, "_fields") else kind(tensors)
