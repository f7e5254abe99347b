"""Shape checks: `[B]` minus `[B, 1]` broadcasts silently."""

from torch import Tensor

Number = float | Tensor  # a 0-d tensor lets a compiled kernel see a setting change


def require_same_shape(**tensors: Tensor) -> None:
    if len({tensor.shape for tensor in tensors.values()}) > 1:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in tensors.items())
        raise ValueError(f"these must have the same shape: {shapes}")


def require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tuple(tensor.shape) != tuple(shape):
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}")
