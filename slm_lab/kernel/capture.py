"""What a CUDA graph cannot hold. It shows on any device, so functions can be held to it without a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from slm_lab.kernel.trace import map_nested, reads_values, where

aten = torch.ops.aten
_READERS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)
_FACTORIES = (
    torch.arange,
    torch.empty,
    torch.eye,
    torch.full,
    torch.linspace,
    torch.ones,
    torch.zeros,
    torch.rand,
    torch.randint,
    torch.randn,
    torch.randperm,
)
_COPIES = (aten.copy_.default, aten._to_copy.default)


@dataclass
class Watched:
    obstacles: list[str] = field(default_factory=list)
    generators: dict[torch.Generator, None] = field(default_factory=dict)  # that it drew from


@contextmanager
def watching() -> Iterator[Watched]:
    """The code inside runs as it always does."""
    seen = Watched()
    with _Calls(seen), _Operations(seen):
        yield seen


class _Calls(TorchFunctionMode):
    def __init__(self, seen: Watched) -> None:
        super().__init__()
        self.seen = seen

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _READERS:
            self.seen.obstacles.append(f"it reads a tensor's values into Python, through {func.__name__}{where()}")
        elif func in _FACTORIES and kwargs.get("device") is None:
            self.seen.obstacles.append(
                f"it makes a tensor on the host, through {func.__name__} without a device{where()}"
            )
        elif func in (torch.tensor, Tensor.new_tensor):
            self.seen.obstacles.append(f"it copies Python's numbers to the device, through {func.__name__}{where()}")
        self.seen.generators |= {one: None for one in (*args, *kwargs.values()) if isinstance(one, torch.Generator)}
        return func(*args, **kwargs)


class _Operations(TorchDispatchMode):
    def __init__(self, seen: Watched) -> None:
        super().__init__()
        self.seen = seen

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, tensors = op(*args, **(kwargs or {})), list[Tensor]()
        map_nested(tensors.append, Tensor, (args, kwargs, list(result) if isinstance(result, tuple) else result))
        on_host = [tensor for tensor in tensors if tensor.is_cpu and tensor.ndim and tensor.numel()]
        if reads_values(op, args):
            self.seen.obstacles.append(f"it waits for a tensor's value, through {op}{where()}")
        elif op is aten.lift_fresh.default and on_host:
            self.seen.obstacles.append(f"it copies a Python list or an array to the device{where()}")
        elif (
            on_host
            and any(tensor.is_cuda for tensor in tensors)
            and not (op in _COPIES and all(map(Tensor.is_pinned, on_host)))
        ):
            self.seen.obstacles.append(f"it uses host memory that is not pinned, through {op}{where()}")
        return result
