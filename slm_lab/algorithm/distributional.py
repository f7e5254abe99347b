"""Value learning that represents the whole distribution of returns."""

from typing import Any, Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Given, Setup
from slm_lab.algorithm.dqn import DQN, DQNKeys, Fit, Lookahead
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, changed
from slm_lab.lib.math_util import categorical_projection, quantile_huber_loss
from slm_lab.net.heads import QHead, QuantileHead
from slm_lab.net.net import Net


def _of_action(outputs: Tensor, actions: Tensor) -> Tensor:
    """[T, B, A, N] to [T, B, N]."""
    return outputs.gather(-2, actions[..., None, None].expand(*actions.shape, 1, outputs.shape[-1])).squeeze(-2)


def _shifted(returns: Tensor, batch: Batch[Tensor], discount: Tensor) -> Tensor:
    """Possible returns [..., N] from the next state, as returns from this one."""
    return batch.reward[..., None] + (discount * ~batch.terminated)[..., None] * returns


class Distributional(DQN):
    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        if changed(setup.net.keys, "loss_spec"):
            raise SpecError("agent.net.loss_spec", f"{keys.name} has its own loss, on distributions. Remove this key.")


class CategoricalKeys(DQNKeys, frozen=True):
    num_atoms: Count = Field(51, ge=2, description="Evenly spaced returns that the distribution is over.")
    v_min: float = Field(-100.0, description="The lowest of them. Default -10 for images.")
    v_max: float = Field(100.0, description="The highest of them. Default 10 for images.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.v_min >= self.v_max:
            raise SpecError("v_max", f"must be above v_min, which is {self.v_min}")
        return self


class CategoricalDQN(Distributional):
    """Learns probabilities over a fixed set of returns (Bellemare et al. 2017)."""

    Keys = CategoricalKeys

    def __init__(self, keys: CategoricalKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.support = torch.linspace(keys.v_min, keys.v_max, keys.num_atoms, device=setup.device)

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        defaults = super().defaults(given)
        defaults["algorithm"] |= {"v_min": -10, "v_max": 10} if given.spaces.obs.has_images else {}
        return defaults

    def make_head(self, width: int) -> nn.Module:
        return QHead(self.setup.net.keys, width, self.setup.spaces.action.choices[0], self.keys.num_atoms)

    def action_values(self, net: Net, features: Tensor, generator: Generator | None) -> Tensor:
        return (net(features).softmax(-1) * self.support).sum(-1)

    def fit(self, hidden: Tensor, batch: Batch[Tensor], ahead: Lookahead) -> Fit:
        log_probs = _of_action(self.q.head(hidden), batch.action).log_softmax(-1)
        next_probs = _of_action(self.target(ahead.target.next), ahead.chooser.argmax(-1)).softmax(-1)
        wanted = categorical_projection(_shifted(self.support, batch, self.discount(batch)), next_probs, self.support)
        loss = -(wanted * log_probs).sum(-1)
        return Fit(loss, loss, (log_probs.detach().exp() * self.support).sum(-1))


class CategoricalDoubleDQN(CategoricalDQN):
    """CategoricalDQN in which the online net picks the next action."""

    presets = {"algorithm": {"double": True}}


class Rainbow(CategoricalDQN):
    """Categorical, double, dueling, noisy, three-step and prioritised at once (Hessel et al. 2018)."""

    cheap_steps, prefers_tanh = False, True
    presets = {
        "algorithm": {"double": True, "num_step_returns": 3},
        "memory": {"name": "PrioritizedReplay", "alpha": 0.5},
        "net": {"dueling": True, "noisy": True},
    }

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        defaults = super().defaults(given)
        if given.net_type in ("MLPNet", "DuelingMLPNet"):  # at the usual rate, a small noisy net stalls
            defaults["net"]["optim_spec"] = {"lr": 0.004}
        return defaults


class IQNKeys(DQNKeys, frozen=True):
    num_quantiles: Count = Field(8, description="Levels drawn for each prediction (N). Default 64 for images.")
    num_target_quantiles: Count = Field(8, description="Levels drawn for each target (N'). Default 64 for images.")
    num_action_quantiles: Count = Field(16, description="Levels averaged to pick an action (K). Default 32 for images.")
    num_cosines: Count = Field(64, description="Terms in a level's embedding.")
    kappa: PositiveFloat = Field(1.0, description="Where the quantile Huber loss turns linear.")


class IQN(Distributional):
    """Implicit quantile networks: learns the return at any quantile level (Dabney et al. 2018)."""

    Keys = IQNKeys
    cheap_steps = False

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        defaults = super().defaults(given)
        if given.spaces.obs.has_images:
            defaults["algorithm"] |= {"num_quantiles": 64, "num_target_quantiles": 64, "num_action_quantiles": 32}
        return defaults

    def make_head(self, width: int) -> nn.Module:
        return QuantileHead(self.setup.net.keys, width, self.setup.spaces.action.choices[0], self.keys.num_cosines)

    def action_values(self, net: Net, features: Tensor, generator: Generator | None) -> Tensor:
        return net.head(net.hidden(features), _levels(features, self.keys.num_action_quantiles, generator)).mean(-2)

    def fit(self, hidden: Tensor, batch: Batch[Tensor], ahead: Lookahead) -> Fit:
        counts = (self.keys.num_quantiles, self.keys.num_target_quantiles)
        taus, next_taus = (_levels(hidden, count, self.setup.generator) for count in counts)
        quantiles = _of_action(self.q.head(hidden, taus).mT, batch.action)
        following = self.target.head(self.target.hidden(ahead.target.next), next_taus)
        wanted = _shifted(_of_action(following.mT, ahead.chooser.argmax(-1)), batch, self.discount(batch))
        loss = quantile_huber_loss(quantiles, wanted, taus, self.dials.kappa)
        return Fit(loss, loss, quantiles.mean(-1))


def _levels(features: Tensor, count: int, generator: Generator | None) -> Tensor:
    """Quantile levels for each row: drawn, or evenly spaced so that a greedy policy always gives one answer."""
    if generator is None:
        return ((torch.arange(count, device=features.device) + 0.5) / count).expand(*features.shape[:-1], count)
    return torch.rand((*features.shape[:-1], count), generator=generator, device=features.device)
