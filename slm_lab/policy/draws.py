"""A policy's random draws as a function of given uniform numbers, since an exported file can hold no generator."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_STAND_IN = torch.Generator()  # marks the draws to replace, and is never drawn from
_BELOW_ONE = 1 - 2**-24  # the largest number that torch.rand gives
_GAMMA_TRIES = 8  # each is accepted with a chance of over 0.95


class UnknownDraw(Exception):
    """The policy draws in a way that is not written in terms of uniform numbers. The message says which."""


class GivenDraws(TorchFunctionMode):
    """While it is active, each draw from its `generator` takes the next numbers of `uniform`, which are from 0 to 1.

    Without `uniform` it only counts them. In a batch of several `rows`, every row gets the same numbers.
    """

    def __init__(self, uniform: Tensor | None, rows: int = 1) -> None:
        super().__init__()
        self.generator = _STAND_IN
        self.uniform = None if uniform is None else uniform.clamp_max(_BELOW_ONE)  # 1 would defeat a mask
        self.rows = rows
        self.taken = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not any(argument is self.generator for argument in (*args, *kwargs.values())):
            return func(*args, **kwargs)
        if func is torch._standard_gamma:
            return self._gamma(args[0])
        if func in (torch.rand, torch.randn):
            size = kwargs.get("size", args[0] if len(args) == 1 else args)
            shape = (size,) if isinstance(size, int) else tuple(size)
            numbers = self._uniform(shape) if func is torch.rand else self._normal(shape)
            return numbers.to(kwargs.get("dtype") or torch.float32)
        raise UnknownDraw(f"it samples with {func.__name__}, but an export supports only torch.rand and torch.randn")

    def _uniform(self, shape: tuple[int, ...]) -> Tensor:
        of_one_row = shape[1:] if shape[:1] == (self.rows,) else shape
        start = self.taken
        self.taken += math.prod(of_one_row)
        if self.uniform is None:
            return torch.full(shape, 0.5)
        return self.uniform[start : self.taken].reshape(of_one_row).expand(shape).clone()

    def _normal(self, shape: tuple[int, ...]) -> Tensor:
        """Returns standard normal numbers, by the Box-Muller transform."""
        radius = (-2 * (1 - self._uniform(shape)).log()).sqrt()
        return radius * (2 * math.pi * self._uniform(shape)).cos()

    def _gamma(self, concentration: Tensor) -> Tensor:
        """Returns gamma variates (Marsaglia and Tsang 2000), from a fixed number of tries.

        It draws for a concentration that is greater by 1 and scales the result, which holds below 1 too.
        """
        shape = tuple(concentration.shape)
        centre = concentration + 2 / 3
        result = centre
        for _ in range(_GAMMA_TRIES):
            normal = self._normal(shape)
            root = (1 + normal / (9 * centre).sqrt()).clamp_min(1e-10)
            cube = root * root * root
            bound = normal * normal / 2 + centre * (1 - cube + cube.log())
            is_accepted = (1 - self._uniform(shape)).log() < bound
            result = torch.where(is_accepted, centre * cube, result)
        return result * ((1 - self._uniform(shape)).log() / concentration).exp()
