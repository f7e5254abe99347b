"""Cores whose state is linear in the last, so that T steps take log2(T) passes: minGRU and the LRU."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from slm_lab.net.cores import Core


def _earlier(x: Tensor, steps: int) -> Tensor:
    return torch.cat([torch.zeros_like(x[:steps]), x[:-steps]])


def _spans(steps: int) -> list[int]:
    return [1 << power for power in range((steps - 1).bit_length())]


class MinGRU(nn.Module):
    """The minimal GRU (Feng et al. 2024). Its gates start at a range of timescales, from one step to fifty."""

    parts = 1

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.Linear(width, 2 * width)
        self.offsets = nn.Buffer(torch.linspace(2, -4, width), persistent=False)

    def forward(self, x: Tensor, continues: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Returns outputs and states for x [T, B, W]. `continues` [T, B, 1] is 0 at an episode's start."""
        gate, candidate = self.layer(x).chunk(2, -1)
        gate = (gate + self.offsets).sigmoid()
        keep = (1 - gate) * continues
        hidden = gate * candidate
        hidden = torch.cat([hidden[:1] + keep[:1] * state, hidden[1:]])
        for span in _spans(len(x)):
            hidden = hidden + keep * _earlier(hidden, span)
            keep = keep * _earlier(keep, span)
        return hidden, hidden


class LRU(nn.Module):
    """The linear recurrent unit (Orvieto et al. 2023). Its state is complex: real parts, then imaginary ones."""

    parts = 2

    def __init__(self, width: int) -> None:
        super().__init__()
        squares = torch.rand(width).clamp(1e-4, 1 - 1e-4)  # of each eigenvalue's size
        self.log_decay = nn.Parameter((-0.5 * squares.log()).log())
        self.log_phase = nn.Parameter((2 * math.pi * torch.rand(width).clamp_min(1e-4)).log())
        self.log_gain = nn.Parameter(0.5 * (1 - squares).log())
        self.write = nn.Parameter(torch.empty(width, 2 * width).normal_(std=(2 * width) ** -0.5))
        self.read = nn.Parameter(torch.empty(2 * width, width).normal_(std=width**-0.5))
        self.skip = nn.Parameter(torch.randn(width))

    def forward(self, x: Tensor, continues: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        size = (-self.log_decay.exp()).exp()
        phase = self.log_phase.exp()
        eigenvalues = (size * phase.cos(), size * phase.sin())
        gain = self.log_gain.exp()
        start = _complex_product(eigenvalues, state.chunk(2, -1))
        written = [part * gain for part in (x @ self.write).chunk(2, -1)]
        hidden = [torch.cat([new[:1] + continues[:1] * old, new[1:]]) for new, old in zip(written, start, strict=True)]
        for span in _spans(len(x)):
            carried = _complex_product(eigenvalues, [_earlier(part, span) for part in hidden])
            hidden = [part + continues * more for part, more in zip(hidden, carried, strict=True)]
            eigenvalues = _complex_product(eigenvalues, eigenvalues)
            continues = continues * _earlier(continues, span)
        states = torch.cat(hidden, -1)
        return states @ self.read + self.skip * x, states


def _complex_product(a: Sequence[Tensor], b: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


class LinearCore(Core):
    """A stack of linear recurrent layers, each wrapped in LayerNorm, a GELU, a gated linear unit and a skip."""

    def __init__(self, layer: type[MinGRU | LRU], inputs: int, width: int, depth: int) -> None:
        super().__init__(width, state_size=layer.parts * width * depth)
        self.entry = nn.Linear(inputs, width)
        self.layers = nn.ModuleList(layer(width) for _ in range(depth))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth))
        self.gates = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(depth))

    def unroll(self, features: Tensor, first: Tensor | None, state: Tensor) -> tuple[Tensor, Tensor]:
        x = self.entry(features)
        states = []
        continues = torch.ones_like(x[..., :1]) if first is None else (~first).to(x.dtype)[..., None]
        starts = state.chunk(len(self.layers), -1)
        for layer, norm, gate, start in zip(self.layers, self.norms, self.gates, starts, strict=True):
            y, layer_states = layer(norm(x), continues, start)
            value, opening = gate(y * (1.702 * y).sigmoid()).chunk(2, -1)
            x = x + value * opening.sigmoid()
            states.append(layer_states)
        return x, torch.cat(states, -1)
