"""Layers, and the names by which a spec chooses activations and first weights."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal[
    "ReLU",
    "Tanh",
    "SELU",
    "Sigmoid",
    "LeakyReLU",
    "ELU",
    "CELU",
    "GELU",
    "SiLU",
    "Mish",
    "PReLU",
    "ReLU6",
    "Softplus",
    "Softsign",
    "Hardtanh",
    "Hardswish",
    "Identity",
]
Initialiser = Literal[
    "orthogonal_", "xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_", "normal_", "uniform_"
]
_GAIN_NAMES = {"Tanh": "tanh", "Sigmoid": "sigmoid", "LeakyReLU": "leaky_relu", "SELU": "selu", "Identity": "linear"}


def activation(name: Activation) -> nn.Module:
    return getattr(nn, name)()


@torch.no_grad()
def initialise(module: nn.Module, init_fn: Initialiser, name: Activation) -> None:
    """Sets every weight matrix with the activation's gain, and zeroes the biases beside them."""
    function = getattr(nn.init, init_fn)
    nonlinearity: Any = _GAIN_NAMES.get(name, "relu")
    options = {"gain": nn.init.calculate_gain(nonlinearity), "nonlinearity": nonlinearity}
    options = {key: value for key, value in options.items() if key in inspect.signature(function).parameters}
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.RNNCellBase):
            layer_options = {} if isinstance(layer, nn.RNNCellBase) else options
            for label, parameter in layer.named_parameters():
                if label.startswith("bias"):
                    parameter.zero_()
                elif not label.startswith("sigma"):
                    function(parameter, **layer_options)


@torch.no_grad()
def favour_remembering(module: nn.Module) -> None:
    """Starts the gate that keeps a recurrent state mostly open (Jozefowicz et al. 2015), or early cues fade."""
    for layer in module.modules():
        if isinstance(layer, nn.RNNCellBase):
            layer.bias_hh[layer.hidden_size : 2 * layer.hidden_size] += 1


@contextmanager
def training(*modules: nn.Module) -> Iterator[None]:
    """Puts modules in training mode inside the block, for batch norm. They are in evaluation mode at other times."""
    for module in modules:
        module.train()
    try:
        yield
    finally:
        for module in modules:
            module.eval()


class NoisyLinear(nn.Linear):
    """A linear layer with factorised Gaussian noise on its weights (Fortunato et al. 2018), inside `weight_noise`."""

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__(inputs, outputs)
        self.sigma_weight = nn.Parameter(torch.full((outputs, inputs), sigma / inputs**0.5))
        self.sigma_bias = nn.Parameter(torch.full((outputs,), sigma / inputs**0.5))
        self.generator: torch.Generator | None = None
        self.per_row = False

    def forward(self, input: Tensor) -> Tensor:
        plain = super().forward(input)
        if self.generator is None:
            return plain
        # A row's quantile levels share its noise, which their mean would otherwise average away.
        rows = (len(input), *[1] * (input.dim() - 2)) if self.per_row else ()
        shape = (*rows, self.in_features + self.out_features)
        noise = torch.randn(shape, generator=self.generator, device=input.device)
        before, after = (noise.sign() * noise.abs().sqrt()).split([self.in_features, self.out_features], -1)
        return plain + after * functional.linear(input * before, self.sigma_weight, self.sigma_bias)


@contextmanager
def weight_noise(layers: list[NoisyLinear], generator: torch.Generator | None, per_row: bool = False) -> Iterator[None]:
    """Draws fresh noise at each call of these layers: once for the batch, or once for each row."""
    for layer in layers:
        layer.generator = generator
        layer.per_row = per_row
    try:
        yield
    finally:
        for layer in layers:
            layer.generator = None


class Dropout(nn.Module):
    """Dropout that is on in evaluation mode too. Its noise comes from `generator`, which copies of it share."""

    def __init__(self, rate: Tensor, generator: torch.Generator) -> None:
        super().__init__()
        self.draw_mask = lambda x: (torch.rand(x.shape, generator=generator, device=x.device) >= rate) / (1 - rate)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.draw_mask(x)


class PixelNorm(nn.LayerNorm):
    """Layer normalisation over the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


def insert_after(net: nn.Module, kind: type[nn.Module], make: Callable[[Any], nn.Module]) -> None:
    """Inserts `make(layer)` after each layer of this kind in the net's `Sequential` modules."""
    for layers in [module for module in net.modules() if isinstance(module, nn.Sequential)]:
        for place in reversed(range(len(layers))):
            if isinstance(layers[place], kind):
                layers.insert(place + 1, make(layers[place]))


class BatchRenorm(nn.Module):
    """Batch renormalisation (Ioffe 2017) of [N, C]. Its limits open to r = 3 and d = 5 over `warmup_steps`."""

    def __init__(self, width: int, momentum: float = 0.01, eps: float = 1e-3, warmup_steps: int = 10000) -> None:
        super().__init__()
        self.momentum = momentum
        self.eps = eps
        self.warmup_steps = warmup_steps
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.running_mean = nn.Buffer(torch.zeros(width))
        self.running_var = nn.Buffer(torch.ones(width))
        self.steps = nn.Buffer(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        running_std = (self.running_var + self.eps).sqrt()
        if not self.training:
            scale = self.weight / running_std
            return x * scale + (self.bias - self.running_mean * scale)
        mean = x.mean(0)
        centred = x - mean
        variance = (centred * centred).mean(0)
        std = (variance + self.eps).sqrt()
        with torch.no_grad():
            opened = (self.steps / max(self.warmup_steps, 1)).clamp(max=1)
            r = (std / running_std).clamp(1 / (1 + 2 * opened), 1 + 2 * opened)
            d = ((mean - self.running_mean) / running_std).clamp(-5 * opened, 5 * opened)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance, self.momentum)
            self.steps.add_(1)
        return centred * (self.weight * r / std) + (self.bias + self.weight * d)
