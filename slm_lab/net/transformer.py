"""A gated transformer with a window of memory: GTrXL (Parisotto et al. 2020)."""

import torch
from torch import Tensor, nn

from slm_lab.lib.math_util.targets import ILLEGAL
from slm_lab.net.cores import Core


class Gate(nn.Module):
    """A GRU's gate in the place of a skip. It starts nearly shut, so that the layer starts near the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_new = nn.Linear(width, 3 * width, bias=False)
        self.of_old = nn.Linear(width, 2 * width, bias=False)
        self.of_reset = nn.Linear(width, width, bias=False)
        self.shut = nn.Parameter(torch.full((width,), 2.0))

    def forward(self, old: Tensor, new: Tensor) -> Tensor:
        reset, update, candidate = self.of_new(new).chunk(3, -1)
        old_reset, old_update = self.of_old(old).chunk(2, -1)
        candidate = (candidate + self.of_reset((reset + old_reset).sigmoid() * old)).tanh()
        return old + (update + old_update - self.shut).sigmoid() * (candidate - old)


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads = heads
        angles = torch.arange(window, -1.0, -1)[:, None] / 10_000 ** (torch.arange(0.0, width, 2) / width)
        self.distances = nn.Buffer(torch.cat([angles.sin(), angles.cos()], -1)[:, :width], persistent=False)
        self.query, self.key, self.value, self.place = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.for_content = nn.Parameter(torch.zeros(width))
        self.for_place = nn.Parameter(torch.zeros(width))
        self.norm = nn.LayerNorm(width)
        self.merge = nn.Linear(width, width)
        self.gates = nn.ModuleList([Gate(width), Gate(width)])
        self.dense = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, inputs: Tensor, visible: Tensor) -> Tensor:
        """Reads M remembered and then T new inputs [B, M + T, W]. `visible` [B, T, M + T] is the attention mask."""
        steps = visible.shape[1]
        normal = self.norm(inputs)
        query = self.query(normal[:, -steps:])
        content_scores = self._by_head(query + self.for_content) @ self._by_head(self.key(normal)).mT
        place_scores = self._by_head(query + self.for_place) @ self._by_head(self.place(self.distances)).mT
        scores = (content_scores + _along_the_diagonal(place_scores)) * (inputs.shape[-1] / self.heads) ** -0.5
        weights = torch.where(visible[:, None], scores, ILLEGAL).softmax(-1)
        attended = self.merge((weights @ self._by_head(self.value(normal))).transpose(1, 2).flatten(2))
        x = self.gates[0](inputs[:, -steps:], attended.relu())
        return self.gates[1](x, self.dense(x).relu())

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(-3, -2)


def _along_the_diagonal(band: Tensor) -> Tensor:
    """Returns [..., T, M + 1] as [..., T, M + T], with row t moved t places to the right."""
    steps, size = band.shape[-2:]
    padded = torch.cat([band, band.new_zeros(*band.shape[:-1], steps)], -1)
    return padded.flatten(-2)[..., :-steps].unflatten(-1, (steps, size + steps - 1))


class Transformer(Core):
    """The state is which of the last `window` steps belong to this episode, then each layer's inputs at those."""

    def __init__(self, inputs: int, width: int, depth: int, heads: int, window: int) -> None:
        super().__init__(width, state_size=window * (1 + width * depth))
        self.window = window
        self.entry = nn.Linear(inputs, width)
        self.layers = nn.ModuleList(Layer(width, heads, window) for _ in range(depth))

    def unroll(self, features: Tensor, first: Tensor | None, state: Tensor) -> tuple[Tensor, Tensor]:
        x = self.entry(features).transpose(0, 1)
        window = self.window
        rows = torch.arange(len(features), device=x.device)
        places = torch.arange(window + len(features), device=x.device)
        real = torch.cat([state[:, :window] > 0, torch.ones_like(x[..., 0], dtype=torch.bool)], 1)
        visible = real[:, None] & (places >= rows[:, None]) & (places <= rows[:, None] + window)
        if first is not None:  # a step sees nothing from before the latest start
            starts = torch.where(first.t()[:, None] & (rows <= rows[:, None]), rows + window, 0).amax(-1, keepdim=True)
            visible = visible & (places >= starts)
        kept = rows[:, None] + 1 + places[:window]  # [T, M]: the places that are remembered after each step
        flags = visible.gather(2, kept.expand(len(x), -1, -1)).to(x.dtype)
        states = [flags]
        for layer, memory in zip(self.layers, state[:, window:].chunk(len(self.layers), -1), strict=True):
            inputs = torch.cat([memory.unflatten(-1, (window, -1)), x], 1)
            remembered = inputs.index_select(1, kept.flatten()).unflatten(1, kept.shape)
            states.append((remembered * flags[..., None]).flatten(2))
            x = layer(inputs, visible)
        return x.transpose(0, 1), torch.cat(states, -1).transpose(0, 1)
