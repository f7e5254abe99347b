"""What the algorithms that learn action values share: the net `q`, and the ways to explore by its values."""

from typing import Any, ClassVar

import torch
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Algorithm, FeaturesOf, Setup
from slm_lab.algorithm.parts.exploration import ExplorationKeys
from slm_lab.algorithm.parts.held_noise import HeldNoise
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import changed
from slm_lab.lib.math_util.targets import pick
from slm_lab.net import Q_HEAD_KEYS, Categorical, Net, QHead, allowed, weight_noise
from slm_lab.net.distributions import gumbel_like, uniform_like
from slm_lab.net.layers import NoisyLinear


class ValueLearner(Algorithm):
    keys: ExplorationKeys
    q: Net
    actions = ("discrete",)
    net_keys: ClassVar[frozenset[str]] = Q_HEAD_KEYS
    metrics = ("loss", "q_value", "td_error", "grad_norm")

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        if setup.net.keys.head_gain != 1:
            raise SpecError("agent.net.head_gain", f"{keys.name} has no policy layer to scale. Remove this key.")
        if changed(setup.net.keys, "noisy_sigma") and not setup.net.keys.noisy:
            raise SpecError("agent.net.noisy_sigma", 'is for noisy layers. Set "noisy": true, or remove this key.')
        self.add_net("q", setup.net, self.make_head)
        self.noise = HeldNoise(self.dials, setup, 1 + setup.spaces.action.choices[0])

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        with weight_noise(self.noisy_layers(), generator, per_row=True):
            values = self.action_values(self.q, features, generator)
        return self.explore(values, mask, generator), values.new_zeros(len(values))

    def action_probabilities(self, features: Tensor, mask: Tensor) -> Tensor:
        """Returns the chances with which `explore` picks among the mean values. Noisy layers' noise is left out."""
        values = self.action_values(self.q, features, None)
        policy = self.keys.action_policy
        uniform = Categorical(torch.zeros_like(values), mask).probabilities()
        if policy == "random":
            return uniform
        temperature = self.dials.get("explore_var") if policy == "boltzmann" else 1.0
        if policy == "epsilon_greedy" or self.keys.action_pdtype == "Argmax" or not temperature:
            chances = nn.functional.one_hot(self.explore(values, mask, None), values.shape[-1]).float()
        else:
            chances = Categorical(values / temperature, mask).probabilities()
        return chances.lerp(uniform, self.dials.explore_var.clamp(0, 1)) if policy.startswith("epsilon") else chances

    def estimate_value(self, features_of: FeaturesOf, mask: Tensor) -> Tensor:
        """Returns the value of the greedy action."""
        features = features_of(self.q)
        return pick(self.action_values(self.q, features, None), self.choose(features, mask, None)[0])

    def make_head(self, width: int) -> nn.Module:
        return QHead(self.setup.net.keys, width, self.setup.spaces.action.choices[0])

    def action_values(self, net: Net, features: Tensor, generator: Generator | None) -> Tensor:
        """Returns expected values [..., A]. Without a generator the answer is always the same."""
        return net(features)

    def explore(self, values: Tensor, mask: Tensor, generator: Generator | None) -> Tensor:
        """Returns actions for values [..., A], with separate draws for each row. Greedy without a generator."""
        if generator is None:
            return allowed(values, mask).argmax(-1)
        policy = self.keys.action_policy
        scores = values
        if policy in ("default", "boltzmann", "epsilon_softmax") and self.keys.action_pdtype != "Argmax":
            noise = gumbel_like(values, generator)
            scores = values + (noise * self.dials.explore_var if policy == "boltzmann" else noise)
        if policy == "random":
            scores = uniform_like(values, generator)
        elif policy.startswith("epsilon"):
            draws = torch.rand((*values.shape[:-1], 1 + values.shape[-1]), generator=generator, device=values.device)
            draws = self.noise.hold(draws, generator)
            scores = torch.where(draws[..., :1] < self.dials.explore_var, draws[..., 1:], scores)
        return allowed(scores, mask).argmax(-1)

    def noisy_layers(self) -> list[NoisyLinear]:
        if not self.setup.net.keys.noisy:
            return []
        return [module for module in self.modules() if isinstance(module, NoisyLinear)]
