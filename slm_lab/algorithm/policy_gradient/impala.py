"""IMPALA (Espeholt et al. 2018). The processes that act are in experiment/session/actors.py."""

from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from slm_lab.algorithm.keys import Actors, Defaults, DefaultsContext, InTurn, Workers, merged
from slm_lab.algorithm.policy_gradient.actor_critic import ActorCritic
from slm_lab.algorithm.policy_gradient.keys import ActorCriticKeys
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Processes


class IMPALAKeys(ActorCriticKeys, frozen=True):
    num_actors: Processes = Field(
        2, description="Processes that collect, each with `env.num_envs` environments. 0 if `policy_lag` is set."
    )
    queue_size: PositiveInt = Field(
        2, le=10_000, description="Rollouts that each actor may have waiting for the learner."
    )

    @model_validator(mode="after")
    def _one_source_of_lag(self) -> Self:
        if self.num_actors and self.policy_lag:
            raise SpecError(
                "policy_lag", "sets the lag of one process, but actors lag by themselves. Set num_actors to 0."
            )
        return self

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        keys: dict[str, Any] = {"normalize_advantages": "none", "entropy_coef_spec": {"start_val": 0.01}}
        if "policy_lag" in given.algorithm or given.distributed:
            keys["num_actors"] = 0
        return merged(super().defaults(given, algorithm), algorithm=keys)

    def declared_driver(self) -> InTurn | Actors | Workers:
        return Actors(self.num_actors, self.queue_size) if self.num_actors else super().declared_driver()


class IMPALA(ActorCritic):
    """An actor-critic whose actors lag behind its learner, corrected by V-trace."""

    takes_curiosity = False
    Keys = IMPALAKeys
    memories = ("OnPolicyBatchReplay",)
    usual_advantage = "vtrace"
    usual_rollout_frames = 32
