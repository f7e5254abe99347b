"""The back end for a GPU: a function's launches, captured once as a CUDA graph and then replayed."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from slm_lab.kernel.capture import watching
from slm_lab.kernel.kernel import Compiler, Function, flattened, like, packer

_REHEARSALS = 2  # real calls before a capture, in which libraries make their handles and choose their kernels


class GraphCompiler(Compiler):
    """It is not `enabled`, which asks for the loops that work on the host's memory."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __call__(self, function: Function) -> Function:
        return cast(Function, Graph(function, self))

    def capture(self, run: Callable[[], Any], generators: Iterable[torch.Generator]) -> tuple[Callable[[], Any], Any]:
        """Record `run` without doing it. Returns what does it, and the result that each replay overwrites."""
        graph = torch.cuda.CUDAGraph()
        for generator in generators:
            graph.register_generator_state(generator)
        with torch.cuda.device(self.device), torch.cuda.graph(graph, stream=torch.cuda.Stream(self.device)):
            result = run()
        return graph.replay, result


class _Captured(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], Any]
    outputs: list[Tensor]
    pack: Callable[[list[Tensor]], Any]


class Graph:
    """Stands in for a function under the rules of a `Kernel`, except that a tensor which moves goes unnoticed."""

    def __init__(self, function: Callable[..., Any], compiler: GraphCompiler) -> None:
        self.function, self.compiler = function, compiler
        self.captured: dict[Any, _Captured | None] = {}  # by signature; None where it cannot be
        self.calls: Counter[Any] = Counter()
        self.generators: dict[torch.Generator, None] = {}

    def __call__(self, *args: Any) -> Any:
        tensors, signature = flattened(args)
        if signature not in self.captured:
            if self.calls[signature] < _REHEARSALS:
                return self._rehearse(args, signature)
            self.captured[signature] = self._capture(args, tensors)
        if (captured := self.captured[signature]) is None:
            return self.function(*args)
        for kept, tensor in zip(captured.inputs, tensors, strict=True):
            if kept.numel():
                kept.copy_(tensor.detach())
        captured.replay()
        return captured.pack([output.clone() for output in captured.outputs])

    def _rehearse(self, args: tuple[Any, ...], signature: Any) -> Any:
        """A capture that fails may leave the device unusable, so none is tried that is seen to have an obstacle."""
        with watching() as seen:
            result = self.function(*args)
        self.calls[signature] += 1
        self.generators |= seen.generators
        if not all(isinstance(output, Tensor) for output in _listed(result)) or getattr(result, "extras", None):
            seen.obstacles.append("it returns something other than tensors")
        if seen.obstacles and self.calls[signature] == _REHEARSALS:  # the first call may be setting things up
            self.captured[signature] = None
            name = getattr(self.function, "__qualname__", "a function")
            self.compiler.notice(f"{name} runs without a CUDA graph: {seen.obstacles[0]}")
        return result

    def _capture(self, args: tuple[Any, ...], tensors: list[Tensor]) -> _Captured:
        start = time.perf_counter()
        inputs = [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]
        rest = iter(inputs)
        fixed = [like(arg, rest) for arg in args]
        replay, result = self.compiler.capture(lambda: self.function(*fixed), self.generators)
        self.compiler.seconds += time.perf_counter() - start
        return _Captured(inputs, replay, [output.detach() for output in _listed(result)], packer(type(result)))


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [] if result is None else [result]
