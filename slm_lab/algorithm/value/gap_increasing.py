"""Backups that widen the gap between the best action's value and the others'."""

from typing import Literal

from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor

from slm_lab.algorithm.value.dqn import DQN, Double, DQNKeys, Lookahead, QLearningKeys
from slm_lab.lib.batch import Batch
from slm_lab.lib.keys import Keys
from slm_lab.lib.math_util import dpp_target, pal_target
from slm_lab.lib.math_util.targets import pick


class OneStepKeys(Keys, frozen=True):
    @field_validator("num_step_returns", check_fields=False)
    @classmethod
    def _one_step(cls, n: int) -> int:
        if n > 1:
            raise ValueError(
                "this backup compares consecutive states, so it must be 1. DQN and AL take n-step returns."
            )
        return n


class ALKeys(DQNKeys, frozen=True):
    alpha: float = Field(0.9, ge=0, lt=1, description="The share of the action gap that is taken off a target.")


class PALKeys(ALKeys, OneStepKeys, frozen=True):
    pass


class DoublePALKeys(PALKeys, frozen=True):
    """PAL in which the online net picks the next action."""

    double: Double = True


class DPPKeys(QLearningKeys, OneStepKeys, frozen=True):
    operator: Literal["boltzmann", "logsumexp", "greedy"] = Field("boltzmann", description="The soft maximum.")
    eta: PositiveFloat = Field(1.0, description="Its inverse temperature.")


def action_gap(q: Tensor, actions: Tensor) -> Tensor:
    """How far each action's value is below the best one's (Bellemare et al. 2016). [T, B, A] to [T, B]."""
    return q.amax(-1) - pick(q, actions)


class AL(DQN):
    """Advantage learning: DQN's target, less a share of the action's gap (Bellemare et al. 2016)."""

    Keys = ALKeys
    cheap_steps, prefers_tanh = False, True
    presets = {"algorithm": {"alpha": 0.5}}  # at 0.9 its values grow too slowly for a short run

    def backup(self, batch: Batch[Tensor], ahead: Lookahead) -> Tensor:
        return super().backup(batch, ahead) - self.dials.alpha * action_gap(ahead.q, batch.action)


class PAL(DQN):
    """Persistent advantage learning: the smaller of the action's gaps now and next (Bellemare et al. 2016)."""

    Keys = PALKeys

    def backup(self, batch: Batch[Tensor], ahead: Lookahead) -> Tensor:
        seen = (batch.reward, batch.action, ahead.q, ahead.next_q, batch.terminated)
        return pal_target(*seen, self.dials.gamma, self.dials.alpha, "double_pal", ahead.chooser)


class DPP(DQN):
    """Dynamic policy programming: learns action preferences, not values (Azar et al. 2012)."""

    Keys = DPPKeys
    keys: DPPKeys

    def backup(self, batch: Batch[Tensor], ahead: Lookahead) -> Tensor:
        seen = (batch.reward, batch.action, ahead.q, ahead.next_q, batch.terminated)
        return dpp_target(*seen, self.dials.gamma, self.dials.eta, self.keys.operator)
