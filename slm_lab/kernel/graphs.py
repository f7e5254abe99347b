"""The back end for a GPU: a function's launches, captured once as a CUDA graph and then replayed."""

import gc
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from slm_lab.kernel.kernel import Compiler, Function, flatten_arguments, packer, unflatten_arguments
from slm_lab.kernel.trace import VALUE_READERS, DispatchMode, as_list, find_nested, reads_values, user_location

aten = torch.ops.aten
_FACTORIES: list[Any] = [torch.arange, torch.empty, torch.eye, torch.full, torch.linspace, torch.ones, torch.zeros]
_FACTORIES += [torch.rand, torch.randint, torch.randn, torch.randperm]
_COPIES = (aten.copy_.default, aten._to_copy.default)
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
        stream = torch.cuda.Stream(self.device)
        with _no_garbage_collection(), torch.cuda.device(self.device), torch.cuda.graph(graph, stream=stream):
            result = run()
        return graph.replay, result


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Holds the collector off, since destroying an old graph during a capture spoils the capture."""
    gc.collect()  # so that old graphs give their memory back first
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Graph:
    """Stands in for a function under the rules of a `Kernel`, except that a tensor which moves goes unnoticed."""

    def __init__(self, function: Callable[..., Any], compiler: GraphCompiler) -> None:
        self.function = function
        self.compiler = compiler
        self.replays: dict[Any, Callable[[list[Tensor]], Any] | None] = {}  # by signature; None if not capturable
        self.calls: Counter[Any] = Counter()
        self.generators: dict[torch.Generator, None] = {}

    def __call__(self, *args: Any) -> Any:
        tensors, signature = flatten_arguments(args)
        if signature not in self.replays:
            if self.calls[signature] < _WARMUP_CALLS:
                return self._warm_up(args, signature)
            self.replays[signature] = self._capture(args, tensors)
        replay = self.replays[signature]
        return replay(tensors) if replay else self.function(*args)

    def _warm_up(self, args: tuple[Any, ...], signature: Any) -> Any:
        """Calls the function and looks for obstacles, since a capture that fails may leave the device unusable."""
        check = CaptureCheck()
        result = check.run(self.function, *args)
        self.calls[signature] += 1
        self.generators |= check.generators
        if not all(isinstance(output, Tensor) for output in as_list(result)) or getattr(result, "extras", None):
            check.obstacles.append("it returns something other than tensors")
        if check.obstacles and self.calls[signature] == _WARMUP_CALLS:  # the first call may be setting things up
            self.replays[signature] = None
            name = getattr(self.function, "__qualname__", "a function")
            self.compiler.notice(f"{name} runs without a CUDA graph: {check.obstacles[0]}")
        return result

    def _capture(self, args: tuple[Any, ...], tensors: list[Tensor]) -> Callable[[list[Tensor]], Any]:
        start = time.perf_counter()
        inputs = [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]
        static_args = unflatten_arguments(args, inputs)
        replay, result = self.compiler.capture(lambda: self.function(*static_args), self.generators)
        self.compiler.seconds += time.perf_counter() - start
        outputs = [output.detach() for output in as_list(result)]
        pack = packer(type(result))

        def run(tensors: list[Tensor]) -> Any:
            for static_input, tensor in zip(inputs, tensors, strict=True):
                if static_input.numel():
                    static_input.copy_(tensor.detach())
            replay()
            return pack([output.clone() for output in outputs])

        return run


class CaptureCheck(TorchFunctionMode):
    """Calls a function as usual, on any device, and notes its obstacles to a capture and the generators it uses."""

    def __init__(self) -> None:
        super().__init__()
        self.obstacles: list[str] = []
        self.generators: dict[torch.Generator, None] = {}  # an ordered set

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        with self, _AtenCheck(self.add_obstacle):
            return function(*args)

    def add_obstacle(self, reason: str) -> None:
        self.obstacles.append(reason + user_location())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in VALUE_READERS:
            self.add_obstacle(f"it reads a tensor's values into Python, through {func.__name__}")
        elif func in _FACTORIES and kwargs.get("device") is None:
            self.add_obstacle(f"it makes a tensor on the host, through {func.__name__} without a device")
        elif func in (torch.tensor, Tensor.new_tensor):
            self.add_obstacle(f"it copies Python's numbers to the device, through {func.__name__}")
        elif func is Tensor.__setitem__ and _puts_a_number_at_indices(*args):
            self.add_obstacle("it copies a Python number to the device, to put it at a tensor's indices; use scatter_")
        self.generators |= {arg: None for arg in (*args, *kwargs.values()) if isinstance(arg, torch.Generator)}
        return func(*args, **kwargs)


def _puts_a_number_at_indices(_: Tensor, index: Any, value: Any) -> bool:
    indices = [part for part in (index if isinstance(index, tuple) else (index,)) if isinstance(part, Tensor)]
    return not isinstance(value, Tensor) and any(part.dtype != torch.bool for part in indices)


class _AtenCheck(DispatchMode):
    def __init__(self, add_obstacle: Callable[[str], None]) -> None:
        super().__init__()
        self.add_obstacle = add_obstacle

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        tensors = find_nested(Tensor, (args, kwargs, as_list(result)))
        on_host = [tensor for tensor in tensors if tensor.is_cpu and tensor.ndim and tensor.numel()]
        if reads_values(op, args):
            self.add_obstacle(f"it waits for a tensor's value, through {op}")
        elif on_host and op is aten.lift_fresh.default:
            self.add_obstacle("it copies a Python list or an array to the device")
        elif on_host and any(tensor.is_cuda for tensor in tensors):
            is_pinned_copy = op in _COPIES and all(tensor.is_pinned() for tensor in on_host)
            if not is_pinned_copy:
                self.add_obstacle(f"it uses host memory that is not pinned, through {op}")
        return result
