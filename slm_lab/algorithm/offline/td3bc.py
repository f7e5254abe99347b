"""TD3 with behaviour cloning (Fujimoto and Gu 2021)."""

from pydantic import Field, NonNegativeFloat
from torch import Tensor

from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.offline.keys import OfflineKeys, One
from slm_lab.algorithm.twin_critic.td3 import TD3, TD3Keys
from slm_lab.lib.batch import Batch, weighted_mean


class TD3BCKeys(OfflineKeys, TD3Keys, frozen=True):
    critic_updates: One = 1
    alpha: NonNegativeFloat = Field(
        2.5, description="The weight of the Q-value in the actor's loss, relative to the behaviour cloning term."
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        """Smooths targets as widely as the paper does, since no new step can correct a value."""
        return merged(super().defaults(context), algorithm={"target_noise": 0.2, "target_noise_clip": 0.5})


def td3bc_loss(values: Tensor, distances: Tensor, alpha: Tensor, weight: Tensor) -> Tensor:
    """Returns the loss of Fujimoto and Gu 2021, eq. 3 and 5. The values' size passes no gradient."""
    size = weighted_mean(values.detach().abs(), weight.sign()).clamp_min(1e-8)
    return weighted_mean(distances - alpha / size * values, weight)


class TD3BC(TD3):
    """TD3 with a behaviour cloning term, which keeps the actor near the logged actions."""

    Keys = TD3BCKeys
    keys: TD3BCKeys
    metrics = (*TD3.metrics, "cloning_error")
    compilable = True

    def actor_loss(self, batch: Batch[Tensor], actions: Tensor, values: Tensor) -> Tensor:
        distances = (actions - batch.action).square().mean(-1)
        self.meter.record(cloning_error=weighted_mean(distances, batch.weight.sign()))
        return td3bc_loss(values, distances, self.dials.alpha, batch.weight)
