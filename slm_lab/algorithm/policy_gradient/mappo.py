"""Multi-agent PPO (Yu et al. 2022): each agent acts on what it sees, and the critic sees everything."""

from functools import cached_property
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from slm_lab.algorithm.base import Setup
from slm_lab.algorithm.keys import Defaults, Given, merged
from slm_lab.algorithm.parts.advantages import Estimates, TargetScale
from slm_lab.algorithm.policy_gradient.actor_critic import Assessment
from slm_lab.algorithm.policy_gradient.ppo import PPO, PPOKeys
from slm_lab.lib.batch import Batch
from slm_lab.lib.columns import NEXT_STATE, STATE
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import ObsSpace
from slm_lab.net.preprocess import Preprocess


class MAPPOKeys(PPOKeys, frozen=True):
    standardize_values: bool = Field(True, description="The critic predicts returns in deviations from their mean.")

    @classmethod
    def defaults(cls, given: Given, algorithm: Any) -> Defaults:
        plain = {"type": "ConvNet", "normalize": True, "batch_norm": False} if given.has_images else {"type": "MLPNet"}
        return merged(
            super().defaults(given, algorithm), net={"shared": False}, critic_net=plain if given.recurrent else {}
        )


class MAPPO(PPO):
    """PPO for several agents, with a critic of the global state."""

    Keys = MAPPOKeys
    keys: MAPPOKeys
    needs_a_team = True

    def __init__(self, keys: MAPPOKeys, setup: Setup) -> None:
        if setup.net.keys.shared:
            raise SpecError("agent.net.shared", "MAPPO's critic sees what its actor does not. Set false.")
        super().__init__(keys, setup)
        if self.critic.state_size:
            cause = "MAPPO's critic sees the global state, and has no memory"
            raise SpecError(f"{setup.critic_net.path}.type", f"{cause}. Use MLPNet.")
        self.returns = TargetScale().to(setup.device)
        self.add_module("critic_preprocess", self.central)
        assert setup.spaces.team
        for name in (STATE, NEXT_STATE):
            self.add_info_column(name, (sum(leaf.size for leaf in setup.spaces.team.state),), default=0.0)

    @cached_property
    def central(self) -> Preprocess:
        """Of the state and, where agents share the critic, of the agent's newest frame, to say whose value it is."""
        spaces, setup = self.setup.spaces, self.setup
        assert spaces.team
        space = ObsSpace(leaves=(*spaces.team.state, *(spaces.obs.leaves if spaces.agents > 1 else ())))
        return Preprocess(space, setup.normalize_obs, setup.clip_obs, setup.net.keys.scales_pixels).to(setup.device)

    def preprocess_for(self, name: str) -> Preprocess:
        return self.central if name == "critic" else self.preprocess

    def train_on(self, batch: Batch[Tensor]) -> None:
        super().train_on(batch)
        if normalizer := self.central.normalizer:
            normalizer.absorb(self._central(batch.extras[STATE], batch.obs)[batch.weight > 0].cpu().numpy())
            normalizer.publish()

    def prepare(self, batch: Batch[Tensor]) -> Estimates:
        estimates = super().prepare(batch)
        if not self.keys.standardize_values:
            return estimates
        outputs = (estimates.values - self.returns.mean) / self._deviation
        self.returns.absorb(estimates.targets, batch.weight)
        return estimates._replace(values=self.returns.mean + self._deviation * outputs)  # what those stand for now

    def value_clip(self) -> Tensor:
        return self.dials.clip_eps * self._deviation if self.keys.standardize_values else self.dials.clip_eps

    def assess(self, batch: Batch[Tensor], replayed: bool = False) -> Assessment:
        now, following = (
            self._central(batch.extras[STATE], batch.obs),
            self._central(batch.extras[NEXT_STATE], batch.next_obs),
        )
        critic = self.critic.read_rollout(batch._replace(obs=now, next_obs=following))
        return Assessment(self, batch, self.actor.read_rollout(batch), critic)

    def value(self, hidden: Tensor) -> Tensor:
        output = super().value(hidden)
        return self.returns.mean + self._deviation * output if self.keys.standardize_values else output

    def squash(self, values: Tensor) -> Tensor:
        return super().squash(
            (values - self.returns.mean) / self._deviation if self.keys.standardize_values else values
        )

    def weights(self) -> dict[str, Tensor]:
        return (
            super().weights()
            | self.central.state_dict(prefix="critic_preprocess.")
            | self.returns.state_dict(prefix="returns.")
        )

    @property
    def _deviation(self) -> Tensor:
        return self.returns.variance.clamp_min(0.01).sqrt()

    def _central(self, state: Tensor, obs: Tensor) -> Tensor:
        spaces = self.setup.spaces
        return torch.cat([state, obs[..., -spaces.obs.frame_size :].float()], -1) if spaces.agents > 1 else state
