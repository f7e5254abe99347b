"""Find what a CUDA graph cannot hold. This works on any device, so functions can be checked without a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from slm_lab.kernel.trace import VALUE_READERS, DispatchMode, as_list, find_nested, reads_values, user_location

aten = torch.ops.aten
_FACTORIES: list[Any] = [torch.arange, torch.empty, torch.eye, torch.full, torch.linspace, torch.ones, torch.zeros]
_FACTORIES += [torch.rand, torch.randint, torch.randn, torch.randperm]
_COPIES = (aten.copy_.default, aten._to_copy.default)


class CaptureCheck(TorchFunctionMode):
    """Calls a function as usual, and notes its obstacles to a capture and the generators that it draws from."""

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
        self.generators |= {arg: None for arg in (*args, *kwargs.values()) if isinstance(arg, torch.Generator)}
        return func(*args, **kwargs)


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
