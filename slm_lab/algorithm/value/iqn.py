"""Implicit quantile networks (Dabney et al. 2018)."""

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Generator, Tensor, nn

from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.distributional import REWARD_METRICS, midpoints, of_action, refuse_loss_spec, shifted
from slm_lab.algorithm.value.dqn import DQN, DQNKeys, Fit, Lookahead
from slm_lab.lib.batch import Batch
from slm_lab.lib.keys import Width
from slm_lab.lib.math_util import quantile_huber_loss
from slm_lab.net import Net, QuantileHead


class IQNKeys(DQNKeys, frozen=True):
    num_quantiles: PositiveInt = Field(
        8,
        le=10_000,
        description="The number of quantile levels sampled for each prediction (N in the paper). Default: 64 for "
        "images.",
    )
    num_target_quantiles: PositiveInt = Field(
        8,
        le=10_000,
        description="The number of quantile levels sampled for each target (N' in the paper). Default: 64 for images.",
    )
    num_action_quantiles: PositiveInt = Field(
        16,
        le=10_000,
        description="The number of quantile levels averaged to choose an action (K in the paper). Default: 32 for "
        "images.",
    )
    num_cosines: Width = Field(64, description="The number of cosine terms in the embedding of a quantile level.")
    kappa: PositiveFloat = Field(
        1.0, description="The error at which the quantile Huber loss changes from quadratic to linear."
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        keys = {}
        if context.has_images:
            keys = {"num_quantiles": 64, "num_target_quantiles": 64, "num_action_quantiles": 32}
        return merged(super().defaults(context), algorithm=keys)

    def numbers_per_frame(self, width: int) -> int:
        levels = max(self.num_quantiles, self.num_target_quantiles, self.num_action_quantiles)
        return levels * (width + self.num_cosines) + self.num_quantiles * self.num_target_quantiles


class IQN(DQN):
    """Implicit quantile networks: learns the return at any quantile level (Dabney et al. 2018)."""

    Keys = IQNKeys
    keys: IQNKeys
    reward_metrics = REWARD_METRICS
    compilable = True

    def make_head(self, width: int) -> nn.Module:
        refuse_loss_spec(self)
        return QuantileHead(self.setup.net.keys, width, self.setup.spaces.action.choices[0], self.keys.num_cosines)

    def action_values(self, net: Net, features: Tensor, generator: Generator | None) -> Tensor:
        return net.head(net.hidden(features), _levels(features, self.keys.num_action_quantiles, generator)).mean(-2)

    def fit(self, hidden: Tensor, batch: Batch[Tensor], ahead: Lookahead) -> Fit:
        taus = _levels(hidden, self.keys.num_quantiles, self.setup.generator)
        next_taus = _levels(hidden, self.keys.num_target_quantiles, self.setup.generator)
        quantiles = of_action(self.q.head(hidden, taus).mT, batch.action)
        next_quantiles = self.target.head(self.target.hidden(ahead.target.next), next_taus)
        targets = shifted(of_action(next_quantiles.mT, ahead.chooser.argmax(-1)), batch, self.discount(batch))
        loss = quantile_huber_loss(quantiles, targets, taus, self.dials.kappa)
        return Fit(loss, loss, quantiles.mean(-1))


def _levels(features: Tensor, count: int, generator: Generator | None) -> Tensor:
    """Returns quantile levels for each row: drawn, or evenly spaced so that a greedy policy gives one answer."""
    if generator is None:
        return midpoints(count, features)
    return torch.rand((*features.shape[:-1], count), generator=generator, device=features.device)
