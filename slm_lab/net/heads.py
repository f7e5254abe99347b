"""Output layers."""

from collections.abc import Callable
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.errors import SpecError
from slm_lab.lib.math_util import calc_q_value_logits
from slm_lab.net import distributions
from slm_lab.net.bodies import dense_layers, linear
from slm_lab.net.keys import NetKeys
from slm_lab.net.layers import activation

_Discrete = Literal["Categorical", "Argmax", "GumbelSoftmax"]
_MultiDiscrete = Literal["MultiCategorical", "Bernoulli", "Categorical"]
_Continuous = Literal["Normal", "MultivariateNormal", "Beta", "Gumbel", "LogNormal"]
Family = Literal["default", _Discrete, _MultiDiscrete, _Continuous]
FAMILIES = {
    "discrete": get_args(_Discrete),
    "multi_discrete": get_args(_MultiDiscrete),
    "continuous": get_args(_Continuous),
    "mixed": get_args(_Continuous),  # for its continuous parts
}
LOG_SCALE_RANGE = (-5.0, 2.0)


class Output(nn.Module):
    """One linear layer, then `out_layer_activation` if there is one."""

    def __init__(self, keys: NetKeys, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layer = linear(keys, inputs, outputs)
        self.activation = activation(keys.out_layer_activation) if keys.out_layer_activation else None

    def forward(self, hidden: Tensor) -> Tensor:
        output = self.layer(hidden)
        return output if self.activation is None else self.activation(output)


class ValueHead(nn.Linear):
    """A linear layer that gives one value for each row, without a last dimension."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).squeeze(-1)


class PolicyHead(Output):
    """Gives the parameters of a distribution over the actions, and makes the distribution from them."""

    def __init__(self, keys: NetKeys, inputs: int, space: ActionSpace, family: Family) -> None:
        numbers = space.size - len(space.choices)
        fixed_scale = space.has_numbers and keys.log_std_init is not None
        if fixed_scale and family == "Beta":
            raise SpecError("log_std_init", "a Beta distribution has no standard deviation to set. Remove this key.")
        super().__init__(keys, inputs, sum(space.choices) + numbers * (1 if fixed_scale else 2))
        self.space = space
        self.family = family
        self.log_std = nn.Parameter(torch.full((numbers,), keys.log_std_init or 0.0)) if fixed_scale else None

    def forward(self, hidden: Tensor) -> Tensor:
        output = super().forward(hidden)
        if self.log_std is None:
            return output
        return torch.cat([output, self.log_std.expand(*output.shape[:-1], -1)], -1)

    def distribution(self, output: Tensor, mask: Tensor) -> distributions.Distribution:
        if self.space.kind == "discrete":
            return distributions.Categorical(output, mask)
        if self.space.kind == "multi_discrete":
            return distributions.MultiCategorical(output, mask, self.space.choices)
        if self.space.kind == "continuous":
            return self._continuous(output)
        num_logits = sum(self.space.choices)
        choices = distributions.MultiCategorical(output[..., :num_logits], mask, self.space.choices)
        return distributions.Mixed(choices, self._continuous(output[..., num_logits:]))

    def _continuous(self, output: Tensor) -> distributions.Distribution:
        location, log_scale = output.chunk(2, -1)
        if self.family == "Beta":
            return distributions.Beta(location, log_scale)
        if self.family == "MultivariateNormal" and self.log_std is None:
            log_scale = log_scale / 2  # this family's output is the log variance
        families = {"Gumbel": distributions.Gumbel, "LogNormal": distributions.LogNormal}
        return families.get(self.family, distributions.Normal)(location, log_scale.clamp(*LOG_SCALE_RANGE))


class Branches(nn.ModuleList):
    """Several heads on one body."""

    def forward(self, hidden: Tensor) -> list[Tensor]:
        return [head(hidden) for head in self]


class QHead(nn.Module):
    """Action values [..., A], or [..., A, atoms] numbers that describe each value's distribution."""

    def __init__(self, keys: NetKeys, inputs: int, actions: int, atoms: int | None = None) -> None:
        super().__init__()
        self.atoms = atoms
        self.advantages = _stream(keys, inputs, Output, actions * (atoms or 1))
        self.value = _stream(keys, inputs, linear, atoms or 1) if keys.dueling else None

    def forward(self, hidden: Tensor) -> Tensor:
        q = self.advantages(hidden)
        if self.atoms is None:
            return q if self.value is None else calc_q_value_logits(self.value(hidden), q)
        q = q.unflatten(-1, (-1, self.atoms))
        return q if self.value is None else self.value(hidden).unsqueeze(-2) + q - q.mean(-2, keepdim=True)


def _stream(keys: NetKeys, inputs: int, output: Callable[[NetKeys, int, int], nn.Module], outputs: int) -> nn.Module:
    hidden, width = dense_layers(keys, inputs, keys.stream_hid_layers)
    last = output(keys, width, outputs)
    return hidden.append(last) if hidden else last


class QuantileHead(nn.Module):
    """Action values [..., N, A] at quantile levels [..., N] (Dabney et al. 2018, eq. 4)."""

    def __init__(self, keys: NetKeys, inputs: int, actions: int, terms: int) -> None:
        super().__init__()
        self.frequencies = nn.Buffer(torch.pi * torch.arange(1.0, terms + 1), persistent=False)
        self.embedding = nn.Linear(terms, inputs)
        self.hidden, width = dense_layers(keys, inputs, [inputs])
        self.values = QHead(keys, width, actions)

    def forward(self, hidden: Tensor, taus: Tensor) -> Tensor:
        embedded = self.embedding(torch.cos(taus.unsqueeze(-1) * self.frequencies)).relu()
        return self.values(self.hidden(hidden.unsqueeze(-2) * embedded))


@torch.no_grad()
def start_near_zero(head: nn.Module) -> None:
    """Shrinks the output layers of a head of action values.

    Beside scaled rewards the usual first outputs are large, and bootstrapping keeps them alive for thousands of steps.
    """
    values = head.values if isinstance(head, QuantileHead) else head
    streams = [values.advantages, values.value] if isinstance(values, QHead) else [values]
    for stream in filter(None, streams):
        layers = [layer for layer in stream.modules() if isinstance(layer, nn.Linear)]
        for layer in layers[-1:]:
            layer.weight.mul_(0.01)
            if layer.bias is not None:
                layer.bias.mul_(0.01)
