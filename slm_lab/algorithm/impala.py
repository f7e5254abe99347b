"""IMPALA (Espeholt et al. 2018). The processes that act are in experiment/session/actors.py."""

from typing import Any, Self

from pydantic import Field, NonNegativeInt, model_validator

from slm_lab.algorithm.actor_critic import ActorCritic, ActorCriticKeys
from slm_lab.algorithm.base import Given
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count


class IMPALAKeys(ActorCriticKeys, frozen=True):
    num_actors: NonNegativeInt = Field(
        2, description="Processes that collect, each with `env.num_envs` environments. 0 if `policy_lag` is set."
    )
    queue_size: Count = Field(2, description="Rollouts that each actor may have waiting for the learner.")

    @model_validator(mode="after")
    def _one_source_of_lag(self) -> Self:
        if self.num_actors and self.policy_lag:
            raise SpecError(
                "policy_lag", "sets the lag of one process, but actors lag by themselves. Set num_actors to 0."
            )
        return self


class IMPALA(ActorCritic):
    """An actor-critic whose actors lag behind its learner, corrected by V-trace."""

    Keys = IMPALAKeys
    memories = ("OnPolicyBatchReplay",)
    usual_advantage = "vtrace"
    usual_rollout_frames = 32

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        defaults = super().defaults(given)
        defaults["algorithm"] |= {"normalize_advantages": "none", "entropy_coef_spec": {"start_val": 0.01}}
        if "policy_lag" in given.algorithm or given.distributed:
            defaults["algorithm"]["num_actors"] = 0
        return defaults
