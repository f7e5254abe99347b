"""Quantile regression DQN (Dabney et al. 2018)."""

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Generator, Tensor, nn

from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.distributional import REWARD_METRICS, midpoints, of_action, refuse_loss_spec, shifted
from slm_lab.algorithm.value.dqn import DQN, DQNKeys, Fit, Lookahead
from slm_lab.lib.batch import Batch
from slm_lab.lib.math_util import quantile_huber_loss
from slm_lab.net import Net, QHead


class QRDQNKeys(DQNKeys, frozen=True):
    num_quantiles: PositiveInt = Field(
        16,
        le=10_000,
        description="The number of quantiles that the network predicts, at evenly spaced levels. Default: 200 for "
        "images.",
    )
    kappa: PositiveFloat = Field(
        1.0, description="The error at which the quantile Huber loss changes from quadratic to linear."
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        return merged(super().defaults(context), algorithm={"num_quantiles": 200} if context.has_images else {})

    def numbers_per_frame(self, width: int) -> int:
        return width + self.num_quantiles**2


class QRDQN(DQN):
    """Learns the return at a fixed set of quantile levels (Dabney et al. 2018)."""

    Keys = QRDQNKeys
    keys: QRDQNKeys
    reward_metrics = REWARD_METRICS
    compilable = True

    def make_head(self, width: int) -> nn.Module:
        refuse_loss_spec(self)
        return QHead(self.setup.net.keys, width, self.setup.spaces.action.choices[0], self.keys.num_quantiles)

    def action_values(self, net: Net, features: Tensor, generator: Generator | None) -> Tensor:
        return net(features).mean(-1)

    def fit(self, hidden: Tensor, batch: Batch[Tensor], ahead: Lookahead) -> Fit:
        quantiles = of_action(self.q.head(hidden), batch.action)
        next_quantiles = of_action(self.target(ahead.target.next), ahead.chooser.argmax(-1))
        levels = midpoints(self.keys.num_quantiles, quantiles)
        targets = shifted(next_quantiles, batch, self.discount(batch))
        loss = quantile_huber_loss(quantiles, targets, levels, self.dials.kappa)
        return Fit(loss, loss, quantiles.mean(-1))
