"""Truncated quantile critics (Kuznetsov et al. 2020)."""

from typing import Self, cast

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from slm_lab.algorithm.parts.critics import Critics, Values
from slm_lab.algorithm.parts.distributional import REWARD_METRICS, midpoints, refuse_loss_spec, shifted
from slm_lab.algorithm.twin_critic.sac import ActorValue, DistributionalKeys, Draw, SoftActorCritic
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.math_util import quantile_huber_loss


class TQCKeys(DistributionalKeys, frozen=True):
    num_quantiles: PositiveInt = Field(25, le=10_000, description="The number of quantiles that each critic predicts.")
    dropped_quantiles: NonNegativeInt = Field(
        2, le=10_000, description="The number of top quantiles, per critic, that are dropped from the target."
    )
    actor_value: ActorValue = "mean"

    @model_validator(mode="after")
    def _some_are_kept(self) -> Self:
        if self.dropped_quantiles >= self.num_quantiles:
            raise SpecError("dropped_quantiles", f"must be less than num_quantiles, which is {self.num_quantiles}")
        return self

    def numbers_per_frame(self, width: int) -> int:
        return super().numbers_per_frame(width) + (self.num_critics * self.num_quantiles) ** 2


def pooled(quantiles: Tensor) -> Tensor:
    """Turns each critic's quantiles [C, T, B, N] into one set [T, B, C * N]."""
    return quantiles.movedim(0, -2).flatten(-2)


def truncated(quantiles: Tensor, dropped: int) -> Tensor:
    """Returns all critics' quantiles together, without the highest `dropped` for each critic."""
    return pooled(quantiles).sort(-1).values[..., : len(quantiles) * (quantiles.shape[-1] - dropped)]


class TQC(SoftActorCritic):
    """SAC whose critics learn quantiles, and whose targets leave out the highest (Kuznetsov et al. 2020)."""

    Keys = TQCKeys
    keys: TQCKeys
    actions = ("continuous",)
    reward_metrics = REWARD_METRICS
    compilable = True

    def make_critics(self) -> Critics:
        refuse_loss_spec(self)
        return Critics(self, self.targets, ensemble=True, head=lambda width: nn.Linear(width, self.keys.num_quantiles))

    def fit(self, batch: Batch[Tensor], now: Values, next_q: Values, draw: Draw) -> Tensor:
        assert isinstance(now, Tensor) and isinstance(next_q, Tensor)
        kept = truncated(next_q, self.keys.dropped_quantiles)
        targets = shifted(kept + (self.alpha * draw.entropy)[..., None], batch, self.discount(batch))
        quantiles = pooled(now)
        levels = pooled(midpoints(self.keys.num_quantiles, now))
        losses = quantile_huber_loss(quantiles, targets, levels) / quantiles.shape[-1]
        return self.critics.step(batch, losses, losses, quantiles.mean(-1))

    def expected(self, outputs: Values) -> Values:
        return cast(Tensor, outputs).mean(-1)
