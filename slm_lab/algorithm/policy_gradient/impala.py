"""IMPALA (Espeholt et al. 2018). The processes that act are in session/drivers/actors.py."""

from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from slm_lab.algorithm.drivers import Actors, DriverChoice
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.advantages import Advantage
from slm_lab.algorithm.policy_gradient.actor_critic import ActorCritic
from slm_lab.algorithm.policy_gradient.keys import ActorCriticKeys, RoundSteps
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Processes


class IMPALAKeys(ActorCriticKeys, frozen=True):
    advantage: Advantage = "vtrace"
    training_frequency: RoundSteps = 32
    num_actors: Processes = Field(
        2,
        description="The number of actor processes that collect rollouts, each with `env.num_envs` environment "
        "instances. Default: 0 if `policy_lag` is set.",
    )
    queue_size: PositiveInt = Field(
        2, le=10_000, description="The number of rollouts from each actor that can wait for the learner."
    )

    @model_validator(mode="after")
    def _one_source_of_lag(self) -> Self:
        if self.num_actors and self.policy_lag:
            cause = "simulates lag in a single process, so it cannot be used with actor processes. Set num_actors to 0."
            raise SpecError("policy_lag", cause)
        return self

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        keys: dict[str, Any] = {"normalize_advantages": "none", "entropy_coef_spec": {"start_val": 0.01}}
        if "policy_lag" in context.algorithm or context.distributed:
            keys["num_actors"] = 0
        return merged(super().defaults(context), algorithm=keys)

    def declared_driver(self) -> DriverChoice:
        if self.num_actors:
            return Actors(processes=self.num_actors, queue_size=self.queue_size)
        return super().declared_driver()


class IMPALA(ActorCritic):
    """An actor-critic whose actors lag behind its learner, corrected by V-trace."""

    Keys = IMPALAKeys
    memories = ("OnPolicyBatchReplay",)
    takes_channels = False
    compilable = True
