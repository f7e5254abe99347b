"""The keys that the family's algorithms share, with their defaults and notices."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from slm_lab.algorithm.drivers import DriverChoice, InTurn
from slm_lab.algorithm.keys import Defaults, DefaultsContext, LearnerKeys, merged, without_effect
from slm_lab.algorithm.parts.advantages import EstimatorKeys, Lambda, Scaling
from slm_lab.algorithm.parts.critic_view import CriticView
from slm_lab.algorithm.setup import Setup
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, Repeats, Steps
from slm_lab.lib.keys.schedule import Schedule

RoundSteps = Annotated[
    Steps,
    Field(
        description="The number of steps of each environment instance between updates. With OnPolicyReplay it counts "
        "episodes, and with the `n_step` advantage `num_step_returns` replaces it. The default is divided by "
        "`env.num_envs`, but is at least 32 steps."
    ),
]


class PolicyKeys(LearnerKeys, frozen=True):
    action_policy: Literal["default"] = Field(
        "default", description="Cannot be changed. The agent explores by sampling from its policy."
    )
    explore_var_spec: None = Field(
        None, description="Must be null, because the agent explores by sampling from its policy."
    )
    entropy_coef_spec: Schedule | None = Field(
        None,
        description="The coefficient of the entropy bonus. Default: 0.01 for A3C and IMPALA. For PPO with discrete "
        "actions it is 0.005, or 0.01 on images. For a game with discrete actions it falls from 0.3 to 0.15.",
    )
    policy_loss_coef: NonNegativeFloat = Field(1.0, description="The coefficient of the policy loss.")
    normalize_advantages: Scaling = Field(
        "standardize",
        description="How advantages are normalised. `standardize` subtracts their mean and divides by their standard "
        "deviation. `percentile` divides by a running estimate of the range from the 5th to the 95th percentile, if "
        "that range is above 1. Default: `none` for A3C and IMPALA.",
    )

    @model_validator(mode="before")
    @classmethod
    def _samples_from_itself(cls, block: Any) -> Any:
        if isinstance(block, dict) and str(block.get("action_policy", "default")).lower() != "default":
            cause = "a policy gradient is correct only for actions sampled from the policy, so this must be `default`"
            raise SpecError("action_policy", f"{cause}. To explore more, raise entropy_coef_spec.")
        return block

    @model_validator(mode="after")
    def _has_a_gradient(self) -> Self:
        if self.action_pdtype == "Argmax":
            raise SpecError("action_pdtype", "Argmax has no policy gradient. Use Categorical.")
        return self

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        net: dict[str, Any] = {"init_fn": "orthogonal_", "head_gain": 0.01, "clip_grad_val": 0.5}
        net["hid_layers_activation"] = "ReLU" if context.has_images else "Tanh"
        if context.spaces.action.has_numbers and str(context.algorithm.get("action_pdtype")).lower() != "beta":
            net["log_std_init"] = -0.6
        keys = {}
        if context.spaces.game and not context.spaces.action.has_numbers:  # without it, self-play goes round in circles
            keys["entropy_coef_spec"] = {"name": "linear_decay", "start_val": 0.3, "end_val": 0.15}
        if context.spaces.game and context.is_mlp:
            net |= {"hid_layers": [128, 128], "hid_layers_activation": "ReLU"}
        return merged(super().defaults(context), algorithm=keys, net=net)

    def search_space(self) -> dict[str, list[Any]]:
        is_large = self.entropy_coef_spec is not None and self.entropy_coef_spec.start_val > 0.05  # as a game's is
        entropy = [0.02, 0.3] if is_large else [1e-4, 0.05]
        return super().search_space() | {"agent.algorithm.entropy_coef_spec__loguniform": entropy}


class CriticKeys(EstimatorKeys, PolicyKeys, frozen=True):
    val_loss_coef: NonNegativeFloat = Field(1.0, description="The coefficient of the value loss.")
    normalize_v_targets: bool = Field(
        False,
        description="In the value loss, standardise the values and targets with the targets' running mean and "
        "standard deviation.",
    )
    policy_lag: NonNegativeInt = Field(
        0,
        le=10_000,
        description="Collect with the weights from this many training iterations ago. This simulates the lag of "
        "asynchronous actors in one process.",
    )

    critic_view: ClassVar[type[CriticView]] = CriticView

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        estimator = cls.estimator_defaults(context.algorithm)
        return merged(super().defaults(context), algorithm=estimator, net={"shared": context.has_images})

    def notices(self, setup: Setup) -> list[str]:
        unread = {}
        if self.lam is not None and self.advantage not in ("gae", "vtrace"):
            unread["lam"] = f"the {self.advantage} advantage has no lambda"
        if self.num_step_returns is not None and self.advantage != "n_step":
            unread["num_step_returns"] = f"the advantage is {self.advantage}"
        return without_effect(unread)

    def search_space(self) -> dict[str, list[Any]]:
        has_lambda = self.advantage in ("gae", "vtrace")
        return super().search_space() | ({"agent.algorithm.lam__choice": [0.8, 0.9, 0.95, 0.98]} if has_lambda else {})

    def declared_driver(self) -> DriverChoice:
        return InTurn(lag=self.policy_lag)


class ActorCriticKeys(CriticKeys, frozen=True):
    """The keys of an actor-critic that takes one gradient step on each rollout."""

    # With one step a round the critic learns slowly, and standardising turns its errors into full-sized policy steps.
    # Long rollouts of sampled returns lean on it least.
    lam: Lambda = 1.0
    training_frequency: RoundSteps = 512

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        defaults = super().defaults(context)
        memory = context.memory
        if defaults["algorithm"]["advantage"] == "monte_carlo" and "OnPolicyReplay" in context.memories:
            memory = memory or "OnPolicyReplay"
            defaults["memory"] = {"name": memory}
        episodes = {"OnPolicyReplay": 1, "OnPolicyCrossEntropy": 16}
        frequency = episodes.get(memory or "", cls._default_steps(context.num_envs))
        return merged(defaults, algorithm={"training_frequency": frequency})

    @classmethod
    def _default_steps(cls, num_envs: int) -> int:
        return rollout_steps(cls.default_of("training_frequency"), num_envs)

    def notices(self, setup: Setup) -> list[str]:
        notices = super().notices(setup)
        expected = (self.round_frequency(setup.whole_episodes), self._default_steps(setup.num_envs))
        if self.training_frequency not in expected:
            notices += without_effect({"training_frequency": "num_step_returns sets the length of a rollout"})
        return notices

    def round_frequency(self, whole_episodes: bool) -> int:
        if self.advantage == "n_step" and self.num_step_returns and not whole_episodes:
            return self.num_step_returns
        return self.training_frequency


class EpochKeys(CriticKeys, frozen=True):
    """The keys of an actor-critic that makes several passes of minibatches over each rollout."""

    time_horizon: Steps = Field(
        1024,
        description="The number of steps of each environment instance in a rollout. By default a rollout is about a "
        "hundredth of the run, from 256 to 2,048 frames in total, and has at least 32 steps. For a game it is 512 of "
        "the agent's moves.",
    )
    training_epoch: Repeats = Field(
        10, description="The number of epochs over each rollout. Default: 4 for images, and 2 for a game."
    )
    minibatch_size: Count = Field(
        64,
        description="The maximum number of frames in a minibatch. A rollout is split into minibatches of equal size. "
        "Default: a sixteenth of the default rollout, but at least 64, or at least 128 for images or a recurrent "
        "network. For a game it is a quarter of the default rollout.",
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        frames = next((size for size in (2048, 1024, 512) if context.max_frame >= 96 * size), 256)
        steps = rollout_steps(frames, context.num_envs)
        least = 128 if context.recurrent or context.has_images else 64
        keys = {"time_horizon": steps, "minibatch_size": max(steps * context.num_envs // 16, least)}
        if context.has_images:
            keys["training_epoch"] = 4
        if context.spaces.game:  # the opponent changes too, and large steps overshoot an equilibrium
            steps = rollout_steps(512, context.num_envs)
            keys = {"time_horizon": steps, "minibatch_size": steps * context.num_envs // 4, "training_epoch": 2}
        return merged(super().defaults(context), algorithm=keys)

    def round_frequency(self, whole_episodes: bool) -> int:
        return self.time_horizon


def rollout_steps(frames: int, num_envs: int) -> int:
    """Returns the vector steps that make up these frames, or 32 if that is more."""
    return max(frames // num_envs, 32)
