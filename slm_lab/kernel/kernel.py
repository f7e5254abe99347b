"""The callable that stands in for a function, and the choice of how it runs."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from torch import Tensor

from slm_lab.kernel.build import BuildError
from slm_lab.kernel.program import Program
from slm_lab.kernel.trace import TraceError, trace

logger = logging.getLogger(__name__)
Function = TypeVar("Function", bound=Callable[..., Any])


class Compiler:
    """Makes one session's kernels: `step = compiler(self._step)`.

    A function that cannot be compiled runs as it is, with a one-line notice, unless `strict`.
    """

    def __init__(self, enabled: bool = False, strict: bool = False) -> None:
        self.enabled = enabled
        self.strict = strict
        self.seconds = 0.0  # spent tracing and building

    def __call__(self, function: Function) -> Function:
        return cast(Function, Kernel(function, self)) if self.enabled else function


class Kernel:
    """A function of tensors, or of named tuples of them, that returns nothing, a tensor or a tuple of tensors.

    Each new combination of shapes and dtypes is traced and built on first use. The tensors that the function
    reaches in other ways, such as weights, must be changed in place and never replaced. It must not depend on
    Python or NumPy values that change, since a trace freezes those.
    """

    def __init__(self, function: Callable[..., Any], compiler: Compiler) -> None:
        self.function = function
        self.compiler = compiler
        self.programs: dict[tuple[Any, ...], Program | None] = {}
        self._result_type: type = type(None)

    def __call__(self, *args: Any) -> Any:
        tensors = [item for arg in args for item in (arg if isinstance(arg, tuple) else (arg,))]
        signature = tuple([(tensor.shape, tensor.dtype, tensor.is_cpu) for tensor in tensors])
        if signature not in self.programs:
            self.programs[signature] = self._build(args, tensors)
        program = self.programs[signature]
        if program is None:
            return self.function(*args)
        outputs = program([tensor.contiguous() for tensor in tensors])
        if self._result_type is tuple:
            return tuple(outputs)
        return outputs[0] if outputs else None

    def _build(self, args: Sequence[Any], tensors: list[Tensor]) -> Program | None:
        def flat_function(*flat: Tensor) -> Sequence[Tensor]:
            rest = iter(flat)
            result = self.function(
                *(type(arg)(*(next(rest) for _ in arg)) if isinstance(arg, tuple) else next(rest) for arg in args)
            )
            self._result_type = type(result)
            return [result] if isinstance(result, Tensor) else result or []

        start = time.perf_counter()
        try:
            if not all(tensor.is_cpu for tensor in tensors):
                raise TraceError("its arguments are not on the CPU")
            return Program(trace(flat_function, tensors))
        except (BuildError, TraceError) as error:
            name = getattr(self.function, "__qualname__", "a function")
            if self.compiler.strict:
                raise type(error)(f"{name} cannot be compiled: {error}") from error
            logger.warning("%s runs uncompiled: %s", name, error)
            return None
        finally:
            self.compiler.seconds += time.perf_counter() - start
