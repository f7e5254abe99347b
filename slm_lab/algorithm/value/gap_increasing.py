"""Backups that widen the gap between the best action's value and the others'."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor

from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.value.dqn import DQN, Double, DQNKeys, Lookahead, QLearningKeys
from slm_lab.lib.batch import Batch
from slm_lab.lib.keys import Keys, Repeats
from slm_lab.lib.math_util import dpp_target, pal_target
from slm_lab.lib.math_util.targets import pick

Alpha = Annotated[
    float, Field(ge=0, lt=1, description="The fraction of the action gap that is subtracted from the target.")
]


class OneStepKeys(Keys, frozen=True):
    num_step_returns: Repeats = Field(
        1, description="Must be 1, because this algorithm's target compares consecutive states."
    )

    @field_validator("num_step_returns")
    @classmethod
    def _one_step(cls, n: int) -> int:
        if n > 1:
            cause = "must be 1, because this algorithm's target compares consecutive states"
            raise ValueError(f"{cause}. DQN and AL support n-step returns.")
        return n


class ALKeys(DQNKeys, frozen=True):
    alpha: Alpha = 0.5  # at 0.9 its values grow too slowly for a short run


class PALKeys(OneStepKeys, DQNKeys, frozen=True):
    alpha: Alpha = 0.9


class DoublePALKeys(PALKeys, frozen=True):
    """PAL in which the online net picks the next action."""

    double: Double = True


class DPPKeys(OneStepKeys, QLearningKeys, frozen=True):
    operator: Literal["boltzmann", "logsumexp", "greedy"] = Field(
        "boltzmann", description="The soft maximum that is applied to the action preferences."
    )
    eta: PositiveFloat = Field(
        10.0, description="The inverse temperature of the soft maximum. Default: 1 if rewards are not scaled."
    )
    max_gap: PositiveFloat | None = Field(
        0.5,
        description="The largest action gap that is subtracted from a target. With null, preferences can fall without "
        "limit. Default: null if rewards are not scaled.",
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        keys = {} if context.scales_rewards else {"eta": 1.0, "max_gap": None}
        return merged(super().defaults(context), algorithm=keys)


def action_gap(q: Tensor, actions: Tensor) -> Tensor:
    """Returns how far each action's value in q [T, B, A] is below the best one's (Bellemare et al. 2016)."""
    return q.amax(-1) - pick(q, actions)


class AL(DQN):
    """Advantage learning: DQN's target, less a share of the action's gap (Bellemare et al. 2016)."""

    Keys = ALKeys
    compilable = True

    def backup(self, batch: Batch[Tensor], ahead: Lookahead) -> Tensor:
        return super().backup(batch, ahead) - self.dials.alpha * action_gap(ahead.q, batch.action)


class PAL(DQN):
    """Persistent advantage learning: the smaller of the action's gaps now and next (Bellemare et al. 2016)."""

    Keys = PALKeys
    compilable = True

    def backup(self, batch: Batch[Tensor], ahead: Lookahead) -> Tensor:
        step = (batch.reward, batch.action, ahead.q, ahead.next_q, batch.terminated)
        return pal_target(*step, self.dials.gamma, self.dials.alpha, "double_pal", ahead.chooser)


class DPP(DQN):
    """Dynamic policy programming: learns action preferences, not values (Azar et al. 2012)."""

    Keys = DPPKeys
    keys: DPPKeys
    compilable = True

    def backup(self, batch: Batch[Tensor], ahead: Lookahead) -> Tensor:
        step = (batch.reward, batch.action, ahead.q, ahead.next_q, batch.terminated)
        max_gap = self.dials.max_gap if self.keys.max_gap else None
        return dpp_target(*step, self.dials.gamma, self.dials.eta, self.keys.operator, max_gap)
