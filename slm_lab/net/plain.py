"""A user's plain `nn.Module` as the body of a net."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from slm_lab.net.bodies import Body, dense_layers
from slm_lab.net.cores import Core
from slm_lab.net.keys import NetKeys
from slm_lab.net.preprocess import Inputs, InputShape


class _Features(nn.Module):
    """Gives the module a lone image as [N, C, H, W], and anything else as [N, D]."""

    def __init__(self, make: Any, keys: Any, shape: InputShape) -> None:
        super().__init__()
        self.one_image = len(shape.images) == 1 and not shape.vector
        self.module = make(keys, shape.images[0] if self.one_image else (shape.size,))

    def forward(self, inputs: Inputs) -> Tensor:
        return self.module(inputs.images[0].contiguous() if self.one_image else inputs.flat()).flatten(1)


@cache
def body_around(module: Any) -> type[Body]:
    """The module is made as `module(keys, shape)` and turns observations into features. Heads are added to it."""
    own = getattr(module, "Keys", NetKeys)

    class Plain(Body):
        Keys = own if issubclass(own, NetKeys) else type(own.__name__, (own, NetKeys), {"__module__": own.__module__})
        compilable = getattr(module, "compilable", False)

        def __init__(self, keys: Any, shape: InputShape, extra: int) -> None:
            super().__init__(keys, shape, extra)
            self.encoder = _Features(module, keys, shape)
            with torch.no_grad():
                width = self.encoder.eval()(shape.example()).shape[1]
            self.core = Core(width)
            self.trunk, self.width = dense_layers(keys, width + extra, [max(width, 64)] if extra else [])

    Plain.__module__ = module.__module__
    return Plain
