"""The ways to explore while acting by action values."""

from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Generator, Tensor

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.keys import Defaults, DefaultsContext, LearnerKeys
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import changed, is_on
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.net.distributions import allowed, gumbel_like, uniform_like
from slm_lab.net.layers import NoisyLinear, weight_noise
from slm_lab.net.net import Net

_SCHEDULED = ("epsilon_greedy", "epsilon_softmax", "boltzmann")


class ExplorationKeys(LearnerKeys, frozen=True):
    action_policy: Literal["epsilon_greedy", "epsilon_softmax", "boltzmann", "default", "random"] = Field(
        "epsilon_greedy",
        description="`default` samples the softmax of the values, `boltzmann` that of values / temperature, and "
        "`epsilon_softmax` samples it when not acting at random. With `action_pdtype: Argmax` all three take the best.",
    )
    explore_var_spec: Schedule | None = Field(
        None, description="Epsilon, or the temperature. Default: from 1 to 0.02 over the first fifth of the run."
    )

    @model_validator(mode="after")
    def _schedule_fits_the_policy(self) -> Self:
        if self.action_policy in _SCHEDULED and self.explore_var_spec is None:
            cause = f"{self.action_policy} needs a schedule. Give one, or leave the key out."
            raise SpecError("explore_var_spec", cause)
        if self.action_policy not in _SCHEDULED and self.explore_var_spec is not None:
            cause = f"action_policy {self.action_policy} follows no schedule. Use {' or '.join(_SCHEDULED)}"
            raise SpecError("explore_var_spec", f"{cause}, or remove this key.")
        if self.action_policy.startswith("epsilon") and self.explore_var_spec and self.explore_var_spec.bounds[0] > 1:
            raise SpecError("explore_var_spec", "epsilon is a probability, and this never falls to 1")
        return self

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        noisy = is_on(context.net, "noisy")
        policy = "default" if noisy and context.algorithm.get("explore_var_spec") is None else "epsilon_greedy"
        keys: dict[str, Any] = {"action_policy": policy}
        if str(context.algorithm.get("action_policy", policy)).lower() in _SCHEDULED:
            decay = {"name": "linear_decay", "start_val": 1.0, "end_val": 0.02, "end_step": context.max_frame // 5}
            keys["explore_var_spec"] = decay
        elif noisy:
            keys["action_pdtype"] = "Argmax"
        return {"algorithm": keys}


def tanh_net(context: DefaultsContext) -> dict[str, Any]:
    """Returns the net's defaults for an algorithm that stalls with ReLU on small tasks."""
    return {} if context.has_images else {"hid_layers_activation": "Tanh"}


class Exploration:
    def __init__(self, algorithm: Algorithm, keys: ExplorationKeys) -> None:
        self.algorithm = algorithm
        self.keys = keys
        net = algorithm.setup.net.keys
        if net.head_gain != 1:
            raise SpecError("agent.net.head_gain", f"{keys.name} has no policy layer to scale. Remove this key.")
        if changed(net, "noisy_sigma") and not net.noisy:
            raise SpecError("agent.net.noisy_sigma", 'is for noisy layers. Set "noisy": true, or remove this key.')

    def noisy_layers(self) -> list[NoisyLinear]:
        if not self.algorithm.setup.net.keys.noisy:
            return []
        return [module for module in self.algorithm.modules() if isinstance(module, NoisyLinear)]

    def choose(self, q: Net, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        """Does the work of `Algorithm.choose`, for a net whose outputs are the action values."""
        with weight_noise(self.noisy_layers(), generator, per_row=True):
            values = q(features)
        return self(values, mask, generator), values.new_zeros(len(values))

    def __call__(self, values: Tensor, mask: Tensor, generator: Generator | None) -> Tensor:
        """Returns actions for values [..., A], with separate draws for each row. Greedy without a generator."""
        if generator is None:
            return allowed(values, mask).argmax(-1)
        policy = self.keys.action_policy
        dials = self.algorithm.dials
        scores = values
        if policy in ("default", "boltzmann", "epsilon_softmax") and self.keys.action_pdtype != "Argmax":
            noise = gumbel_like(values, generator)
            scores = values + (noise * dials.explore_var if policy == "boltzmann" else noise)
        if policy == "random":
            scores = uniform_like(values, generator)
        elif policy.startswith("epsilon"):
            draws = torch.rand((*values.shape[:-1], 1 + values.shape[-1]), generator=generator, device=values.device)
            scores = torch.where(draws[..., :1] < dials.explore_var, draws[..., 1:], scores)
        return allowed(scores, mask).argmax(-1)
