"""The keys that the family's algorithms share, with their defaults and notices."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.keys import (
    Actors,
    Defaults,
    DefaultsContext,
    InTurn,
    LearnerKeys,
    Workers,
    merged,
    without_effect,
)
from slm_lab.algorithm.parts.advantages import EstimatorKeys, Scaling, estimator_defaults
from slm_lab.algorithm.parts.central import CentralCritic
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, Repeats, Steps
from slm_lab.lib.keys.schedule import Schedule


def usual_rollout(frames: int, num_envs: int) -> int:
    """The vector steps that make up these frames, or 32 if that is more."""
    return max(frames // num_envs, 32)


class PolicyKeys(LearnerKeys, frozen=True):
    action_policy: Literal["default"] = Field("default", description="The policy explores by sampling from itself.")
    explore_var_spec: None = Field(None, description="Must be null: only value-based algorithms have one.")
    entropy_coef_spec: Schedule | None = Field(None, description="The weight of the entropy bonus.")
    policy_loss_coef: NonNegativeFloat = Field(1.0, description="The weight of the policy's loss.")
    normalize_advantages: Scaling = Field(
        "standardize",
        description="`percentile` divides by a running 5th-to-95th percentile range, where that is above 1.",
    )

    @model_validator(mode="before")
    @classmethod
    def _samples_from_itself(cls, block: Any) -> Any:
        if isinstance(block, dict) and str(block.get("action_policy", "default")).lower() != "default":
            cause = "a policy gradient is right only for actions drawn from the policy, so this must be `default`"
            raise SpecError("action_policy", f"{cause}. To explore more, raise entropy_coef_spec.")
        return block

    @model_validator(mode="after")
    def _has_a_gradient(self) -> Self:
        if self.action_pdtype == "Argmax":
            raise SpecError("action_pdtype", "Argmax has no gradient to climb. Use Categorical.")
        return self

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        return {"net": {"hid_layers_activation": "ReLU" if given.has_images else "Tanh"}}


class CriticKeys(EstimatorKeys, PolicyKeys, frozen=True):
    val_loss_coef: NonNegativeFloat = Field(1.0, description="The weight of the critic's loss.")
    normalize_v_targets: bool = Field(False, description="Measure the critic's loss in deviations of its targets.")
    policy_lag: NonNegativeInt = Field(
        0, le=10_000, description="Act with the weights of this many rounds ago, in one process."
    )

    central_critic: ClassVar[type[CentralCritic] | None] = None

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        estimator = estimator_defaults(given.algorithm, algorithm.usual_advantage, algorithm.usual_lam)
        return merged(super().defaults(given, algorithm), algorithm=estimator, net={"shared": given.has_images})

    def notices(self, algorithm: Algorithm) -> list[str]:
        unread = {}
        if self.lam is not None and self.advantage not in ("gae", "vtrace"):
            unread["lam"] = f"the {self.advantage} advantage has no lambda"
        if self.num_step_returns is not None and self.advantage != "n_step":
            unread["num_step_returns"] = f"the advantage is {self.advantage}"
        return without_effect(unread)

    def declared_driver(self) -> InTurn | Actors | Workers:
        return InTurn(self.policy_lag)


class ActorCriticKeys(CriticKeys, frozen=True):
    """For one gradient step on each rollout."""

    training_frequency: Steps = Field(
        512,
        description="Vector steps in a round, unless n-step returns set that; with OnPolicyReplay, episodes. "
        "Default: 512 frames (32 for A3C and IMPALA), or 32 steps if more.",
    )

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        defaults, memory = super().defaults(given, algorithm), given.memory
        if defaults["algorithm"]["advantage"] == "monte_carlo" and "OnPolicyReplay" in algorithm.memories:
            defaults["memory"], memory = {"name": "OnPolicyReplay"}, memory or "OnPolicyReplay"
        steps = usual_rollout(algorithm.usual_rollout_frames, given.num_envs)
        frequency = {"OnPolicyReplay": 1, "OnPolicyCrossEntropy": 16}.get(memory or "", steps)
        return merged(defaults, algorithm={"training_frequency": frequency})

    def notices(self, algorithm: Any) -> list[str]:
        plain = (algorithm.frequency, usual_rollout(algorithm.usual_rollout_frames, algorithm.setup.num_envs))
        unread = {"training_frequency": "num_step_returns sets the length of a round"}
        return super().notices(algorithm) + without_effect({} if self.training_frequency in plain else unread)

    def round_frequency(self, whole_episodes: bool) -> int:
        if self.advantage == "n_step" and self.num_step_returns and not whole_episodes:
            return self.num_step_returns
        return self.training_frequency


class EpochKeys(CriticKeys, frozen=True):
    """For several passes of minibatches over each rollout."""

    time_horizon: Steps = Field(
        512, description="Vector steps in a rollout. Default: 512 frames, or 32 steps if more; twice that for TRPO."
    )
    training_epoch: Repeats = Field(10, description="Passes over each rollout.")
    minibatch_size: Count = Field(
        64, description="Frames in a gradient step, at most: a rollout is split evenly. 128 for images or recurrence."
    )

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        keys = {"time_horizon": usual_rollout(512, given.num_envs)}
        if given.recurrent or given.has_images:
            keys["minibatch_size"] = 128
        return merged(super().defaults(given, algorithm), algorithm=keys)

    def round_frequency(self, whole_episodes: bool) -> int:
        return self.time_horizon
