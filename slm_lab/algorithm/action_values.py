"""Acting by action values, and the ways to explore while doing so."""

from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Algorithm, Given, LearnerKeys, Setup
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import changed, is_on
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.net.distributions import allowed, gumbel_like, uniform_like
from slm_lab.net.heads import QHead
from slm_lab.net.keys import Q_HEAD_KEYS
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
            raise SpecError(
                "explore_var_spec", f"{self.action_policy} needs a schedule. Give one, or leave the key out."
            )
        if self.action_policy not in _SCHEDULED and self.explore_var_spec is not None:
            cause = f"action_policy {self.action_policy} follows no schedule. Use {' or '.join(_SCHEDULED)}"
            raise SpecError("explore_var_spec", f"{cause}, or remove this key.")
        if self.action_policy.startswith("epsilon") and self.explore_var_spec and self.explore_var_spec.bounds[0] > 1:
            raise SpecError("explore_var_spec", "epsilon is a probability, and this never falls to 1")
        return self


class ActionValueLearner(Algorithm):
    """Has one net, `q`, and acts on its values."""

    actions = ("discrete",)
    net_keys: ClassVar[frozenset[str]] = Q_HEAD_KEYS
    prefers_tanh: ClassVar[bool] = False  # on small tasks, where with ReLU it stalls
    metrics = ("loss", "q_value", "td_error", "grad_norm")

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        if setup.net.keys.head_gain != 1:
            raise SpecError("agent.net.head_gain", f"{keys.name} has no policy layer to scale. Remove this key.")
        if changed(setup.net.keys, "noisy_sigma") and not setup.net.keys.noisy:
            raise SpecError("agent.net.noisy_sigma", 'is for noisy layers. Set "noisy": true, or remove this key.')
        self.add_net("q", setup.net, self.make_head)

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        noisy = is_on(given.net, "noisy")
        usual = "default" if noisy and given.algorithm.get("explore_var_spec") is None else "epsilon_greedy"
        algorithm: dict[str, Any] = {"action_policy": usual}
        if str(given.algorithm.get("action_policy", usual)).lower() in _SCHEDULED:
            decay = {"name": "linear_decay", "start_val": 1.0, "end_val": 0.02, "end_step": given.max_frame // 5}
            algorithm["explore_var_spec"] = decay
        elif noisy:
            algorithm["action_pdtype"] = "Argmax"
        net = {"hid_layers_activation": "Tanh"} if cls.prefers_tanh and not given.spaces.obs.has_images else {}
        return {"algorithm": algorithm, "net": net, "memory": {}}

    @property
    def q(self) -> Net:
        return self.nets[0]

    def make_head(self, width: int) -> nn.Module:
        return QHead(self.setup.net.keys, width, self.setup.spaces.action.choices[0])

    def action_values(self, net: Net, features: Tensor, generator: Generator | None) -> Tensor:
        """Expected values [..., A]. Without a generator the answer is always the same."""
        return net(features)

    def noisy_layers(self) -> list[NoisyLinear]:
        return [m for m in self.modules() if isinstance(m, NoisyLinear)] if self.setup.net.keys.noisy else []

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        with weight_noise(self.noisy_layers(), generator, per_row=True):
            values = self.action_values(self.q, features, generator)
        return self.explore(values, mask, generator), values.new_zeros(len(values))

    def explore(self, values: Tensor, mask: Tensor, generator: Generator | None) -> Tensor:
        """Actions for values [..., A], with separate draws for each row."""
        policy, scores = self.keys.action_policy, values
        if generator is None:
            return allowed(values, mask).argmax(-1)
        if policy in ("default", "boltzmann", "epsilon_softmax") and self.keys.action_pdtype != "Argmax":
            noise = gumbel_like(values, generator)
            scores = values + (noise * self.dials.explore_var if policy == "boltzmann" else noise)
        if policy == "random":
            scores = uniform_like(values, generator)
        elif policy.startswith("epsilon"):
            draws = torch.rand((*values.shape[:-1], 1 + values.shape[-1]), generator=generator, device=values.device)
            scores = torch.where(draws[..., :1] < self.dials.explore_var, draws[..., 1:], scores)
        return allowed(scores, mask).argmax(-1)
