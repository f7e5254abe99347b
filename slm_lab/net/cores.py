"""The only part of a net that knows about recurrence. The caller holds the state."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Core(nn.Module):
    """The base of all cores, and itself the feed-forward one, whose state is empty."""

    def __init__(self, width: int, state_size: int = 0) -> None:
        super().__init__()
        self.width = width
        self.state_size = state_size

    def unroll(self, features: Tensor, first: Tensor | None, state: Tensor) -> tuple[Tensor, Tensor]:
        """Reads features [T, B, F] from state [B, H], zeroing it wherever `first` [T, B] starts an episode.

        Returns the outputs [T, B, width] and the state after each step [T, B, H].
        """
        return features, features[..., :0]


class GRULayer(nn.GRUCell):
    parts = 1

    def project(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight_ih, self.bias_ih)

    def advance(self, projected: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
        sizes = [2 * self.hidden_size, self.hidden_size]
        gates, candidate = projected.split(sizes, -1)
        hidden_gates, hidden_candidate = functional.linear(hidden, self.weight_hh, self.bias_hh).split(sizes, -1)
        reset, keep = (gates + hidden_gates).sigmoid().chunk(2, -1)
        candidate = (candidate + reset * hidden_candidate).tanh()
        return (candidate + keep * (hidden - candidate),)


class LSTMLayer(nn.LSTMCell):
    parts = 2

    def project(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight_ih, self.bias_ih + self.bias_hh)

    def advance(self, projected: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        write, keep, candidate, show = torch.addmm(projected, hidden, self.weight_hh.t()).chunk(4, -1)
        cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return show.sigmoid() * cell.tanh(), cell


class RecurrentCore(Core):
    """Stacked GRU or LSTM layers. Inputs are projected for all steps at once, which leaves one product a step."""

    def __init__(self, layer: type[GRULayer | LSTMLayer], inputs: int, width: int, depth: int) -> None:
        super().__init__(width, state_size=layer.parts * width * depth)
        self.layers = nn.ModuleList(layer(width if i else inputs, width) for i in range(depth))

    def unroll(self, features: Tensor, first: Tensor | None, state: Tensor) -> tuple[Tensor, Tensor]:
        keeps = None if first is None else (~first).to(features.dtype).unsqueeze(-1).unbind()
        states: list[Tensor] = []
        for layer, start in zip(self.layers, state.chunk(len(self.layers), -1), strict=True):
            assert isinstance(layer, GRULayer | LSTMLayer)
            parts = start.chunk(layer.parts, -1)
            history = []
            for t, projected in enumerate(layer.project(features).unbind()):
                carried = parts if keeps is None else [part * keeps[t] for part in parts]
                parts = layer.advance(projected, *carried)
                history.append(parts)
            states += map(torch.stack, zip(*history, strict=True))
            features = states[-layer.parts]
        return features, torch.cat(states, -1)
