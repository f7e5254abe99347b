"""A user's plain `nn.Module` as the body of a net."""

from functools import cache
from typing import Any

from torch import Tensor, nn

from slm_lab.net.bodies import Body, dense_layers, output_width
from slm_lab.net.cores import Core
from slm_lab.net.keys import NetKeys
from slm_lab.net.preprocess import Inputs, InputShape


class _Features(nn.Module):
    """Gives the module a lone image as [N, C, H, W], and anything else as [N, D]."""

    def __init__(self, module_class: Any, keys: NetKeys, shape: InputShape) -> None:
        super().__init__()
        self.takes_image = len(shape.images) == 1 and not shape.vector
        self.module = module_class(keys, shape.images[0] if self.takes_image else (shape.size,))

    def forward(self, inputs: Inputs) -> Tensor:
        return self.module(inputs.images[0].contiguous() if self.takes_image else inputs.flat()).flatten(1)


@cache
def body_around(module_class: Any) -> type[Body]:
    """Returns a body whose encoder is `module_class(keys, shape)`, which turns observations into features."""
    keys_class: Any = getattr(module_class, "Keys", NetKeys)
    if not issubclass(keys_class, NetKeys):
        keys_class = type(keys_class.__name__, (keys_class, NetKeys), {"__module__": keys_class.__module__})

    class Plain(Body):
        Keys = keys_class
        compilable = getattr(module_class, "compilable", False)

        def __init__(self, keys: NetKeys, shape: InputShape, extra: int) -> None:
            super().__init__()
            self.encoder = _Features(module_class, keys, shape)
            width = output_width(self.encoder, shape)
            self.core = Core(width)
            self.trunk, self.width = dense_layers(keys, width + extra, [max(width, 64)] if extra else [])

    return Plain
