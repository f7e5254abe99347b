"""Multi-agent PPO (Yu et al. 2022): each agent acts on what it sees, and the critic sees everything."""

from typing import Any

from pydantic import Field

from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.central import CentralCritic
from slm_lab.algorithm.policy_gradient.ppo import PPOKeys


class MAPPOKeys(PPOKeys, frozen=True):
    """PPO for several agents, with a critic of the global state."""

    standardize_values: bool = Field(True, description="The critic predicts returns in deviations from their mean.")

    central_critic = CentralCritic

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        plain = {"type": "ConvNet", "normalize": True, "batch_norm": False} if given.has_images else {"type": "MLPNet"}
        return merged(
            super().defaults(given, algorithm), net={"shared": False}, critic_net=plain if given.recurrent else {}
        )
