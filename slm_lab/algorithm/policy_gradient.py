"""What the algorithms that climb the policy gradient share."""

from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, model_validator
from torch import Generator, Tensor

from slm_lab.algorithm.advantages import AdvantageScaler, Scaling
from slm_lab.algorithm.base import Algorithm, Given, LearnerKeys, Setup
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.memory import Memory
from slm_lab.net.distributions import Distribution
from slm_lab.net.heads import PolicyHead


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


class PolicyGradient(Algorithm):
    """One gradient step on each batch, unless a subclass says otherwise."""

    net_keys = frozenset({"log_std_init"})
    more_dials = {"entropy_coef": 0.0}
    metrics: ClassVar[tuple[str, ...]] = ("loss", "policy_loss", "entropy", "grad_norm")

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        if keys.action_pdtype == "Argmax":
            raise SpecError("agent.algorithm.action_pdtype", "Argmax has no gradient to climb. Use Categorical.")
        self.scale_advantages = AdvantageScaler(keys.normalize_advantages).to(setup.device)
        self.update = self._update if setup.whole_episodes else setup.compiler(self._update)
        self.policy_heads: list[PolicyHead] = []  # a list, so that the net alone owns the head

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        return {"net": {"hid_layers_activation": "ReLU" if given.spaces.obs.has_images else "Tanh"}}

    def make_policy_head(self, width: int) -> PolicyHead:
        head = PolicyHead(self.setup.net.keys, width, self.setup.spaces.action, self.keys.action_pdtype)
        self.policy_heads.append(head)
        return head

    def policy(self, hidden: Tensor, mask: Tensor) -> Distribution:
        head = self.policy_heads[0]
        return head.distribution(head(hidden), mask)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        return self.policy(self.nets[0].hidden(features), mask).draw(generator)

    def learn(self, memory: Memory) -> None:
        self.train_on(memory.sample(self.frame))

    def train_on(self, batch: Batch[Tensor]) -> None:
        self.update(batch)
        self.gradient_steps += 1

    def _update(self, batch: Batch[Tensor]) -> None:
        raise NotImplementedError

    def actor_loss(self, gains: Tensor, policy: Distribution, batch: Batch[Tensor]) -> Tensor:
        """Minus the mean of `gains` [T, B], and of the entropy bonus."""
        policy_loss = -weighted_mean(gains, batch.weight)
        entropy = weighted_mean(policy.entropy(), batch.weight)
        self.meter.record(policy_loss=policy_loss, entropy=entropy)
        return self.dials.policy_loss_coef * policy_loss - self.entropy_weight() * entropy

    def entropy_weight(self) -> Tensor:
        return self.dials.entropy_coef
