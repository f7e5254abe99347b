"""The back end for a GPU: a function's launches, captured once as a CUDA graph and then replayed."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from slm_lab.kernel.capture import check_capture
from slm_lab.kernel.kernel import Compiler, Function, flatten_arguments, packer, unflatten_arguments
from slm_lab.kernel.trace import as_list

_WARMUP_CALLS = 2  # real calls before a capture, in which libraries make their handles and choose their kernels


class GraphCompiler(Compiler):
    """Wraps functions in CUDA graphs. `enabled` stays false, since it asks for C++ loops on the host's memory."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __call__(self, function: Function) -> Function:
        return cast(Function, Graph(function, self))

    def capture(self, run: Callable[[], Any], generators: Iterable[torch.Generator]) -> tuple[Callable[[], Any], Any]:
        """Records `run` without running it. Returns the replay function, and the result that each replay overwrites."""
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
        self.function = function
        self.compiler = compiler
        self.captured: dict[Any, _Captured | None] = {}  # by signature; None where capture is impossible
        self.calls: Counter[Any] = Counter()
        self.generators: dict[torch.Generator, None] = {}

    def __call__(self, *args: Any) -> Any:
        tensors, signature = flatten_arguments(args)
        if signature not in self.captured:
            if self.calls[signature] < _WARMUP_CALLS:
                return self._warm_up(args, signature)
            self.captured[signature] = self._capture(args, tensors)
        captured = self.captured[signature]
        if captured is None:
            return self.function(*args)
        for static_input, tensor in zip(captured.inputs, tensors, strict=True):
            if static_input.numel():
                static_input.copy_(tensor.detach())
        captured.replay()
        return captured.pack([output.clone() for output in captured.outputs])

    def _warm_up(self, args: tuple[Any, ...], signature: Any) -> Any:
        """Calls the function and looks for obstacles, since a capture that fails may leave the device unusable."""
        with check_capture() as report:
            result = self.function(*args)
        self.calls[signature] += 1
        self.generators |= report.generators
        if not all(isinstance(output, Tensor) for output in as_list(result)) or getattr(result, "extras", None):
            report.obstacles.append("it returns something other than tensors")
        if report.obstacles and self.calls[signature] == _WARMUP_CALLS:  # the first call may be setting things up
            self.captured[signature] = None
            name = getattr(self.function, "__qualname__", "a function")
            self.compiler.notice(f"{name} runs without a CUDA graph: {report.obstacles[0]}")
        return result

    def _capture(self, args: tuple[Any, ...], tensors: list[Tensor]) -> _Captured:
        start = time.perf_counter()
        inputs = [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]
        static_args = unflatten_arguments(args, inputs)
        replay, result = self.compiler.capture(lambda: self.function(*static_args), self.generators)
        self.compiler.seconds += time.perf_counter() - start
        return _Captured(inputs, replay, [output.detach() for output in as_list(result)], packer(type(result)))
