"""Asynchronous advantage actor-critic (Mnih et al. 2016). Its processes are in session/drivers/hogwild.py."""

from typing import Self

from pydantic import Field, model_validator
from torch import Tensor

from slm_lab.algorithm.drivers import DriverChoice, Workers
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.advantages import Advantage, Estimates
from slm_lab.algorithm.policy_gradient.actor_critic import ActorCritic
from slm_lab.algorithm.policy_gradient.keys import ActorCriticKeys, RoundSteps
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Processes


class A3CKeys(ActorCriticKeys, frozen=True):
    advantage: Advantage = "n_step"
    training_frequency: RoundSteps = 32
    num_workers: Processes = Field(
        2,
        description="The number of worker processes, which update the session's weights without locks. With 0, the "
        "session trains in its own process.",
    )
    keep_loss_scale_same: bool = Field(
        False,
        description="If a segment has only n steps, multiply its loss by t_max / n, where t_max is the length of a "
        "full segment.",
    )
    normalize_grad_by_t_max: bool = Field(False, description="Divide the loss by the number of steps in the segment.")

    @model_validator(mode="after")
    def _suits_workers(self) -> Self:
        if self.advantage == "monte_carlo":
            raise SpecError("advantage", "A3C learns from segments, not whole episodes. Use n_step, gae or vtrace.")
        if self.num_workers and self.policy_lag:
            raise SpecError(
                "policy_lag",
                "simulates lag in a single process, so it cannot be used with workers. Set num_workers to 0.",
            )
        return self

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        keys = {"normalize_advantages": "none", "val_loss_coef": 0.5, "entropy_coef_spec": {"start_val": 0.01}}
        if context.distributed or context.algorithm.get("policy_lag"):
            keys["num_workers"] = 0
        return merged(super().defaults(context), algorithm=keys, net={"clip_grad_val": 40})

    def declared_driver(self) -> DriverChoice:
        return Workers(processes=self.num_workers) if self.num_workers else super().declared_driver()


class A3C(ActorCritic):
    """Asynchronous advantage actor-critic: worker processes update shared weights without locks.

    Losses are sums over a segment of up to `num_step_returns` steps.
    """

    Keys = A3CKeys
    keys: A3CKeys
    memories = ("OnPolicySegmentReplay", "OnPolicyBatchReplay")
    compilable = True

    def entropy_weight(self) -> Tensor:
        return self.dials.policy_loss_coef * super().entropy_weight()

    def value_errors(self, values: Tensor, estimates: Estimates) -> Tensor:
        return super().value_errors(values, estimates) / 2

    def loss(self, batch: Batch[Tensor]) -> Tensor:
        steps = batch.weight.sum() / batch.weight.shape[1]
        loss = super().loss(batch) * (self.frequency if self.keys.keep_loss_scale_same else steps)
        return loss / steps if self.keys.normalize_grad_by_t_max else loss
