"""Multi-agent PPO (Yu et al. 2022): each agent acts on what it sees, and the critic sees everything."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.advantages import Estimates, TargetScale
from slm_lab.algorithm.parts.critic_view import CriticView
from slm_lab.algorithm.policy_gradient.ppo import PPOKeys
from slm_lab.lib.batch import Batch
from slm_lab.lib.columns import NEXT_STATE, STATE
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import ObsSpace, Spaces
from slm_lab.net import Net, ObservationStatistics, Preprocess
from slm_lab.net.bodies import ConvKeys


class CentralCritic(CriticView):
    """Reads the global state, and predicts standardised returns.

    Where agents share the critic it reads the agent's newest frame too, which says whose value it is.
    """

    also_reads = "the global state"

    def __init__(self, algorithm: Algorithm, keys: "MAPPOKeys") -> None:
        super().__init__(algorithm, keys)
        setup = algorithm.setup
        spaces = setup.spaces
        if spaces.multi_agent is None:
            hint = " In a game only one player learns, so use PPO." if spaces.game else ""
            cause = f"{keys.name} is for a PettingZoo environment of several agents"
            raise SpecError("agent.algorithm.name", f"{cause}.{hint}" if hint else cause)
        if setup.net.keys.shared:
            raise SpecError(
                "agent.net.shared",
                "the central critic has different inputs from the actor, so they cannot share a network. Set it to "
                "false.",
            )
        if keys.standardize_values and keys.normalize_v_targets:
            raise SpecError(
                "agent.algorithm.normalize_v_targets", "standardize_values already scales the targets. Set it to false."
            )
        self.standardizes = keys.standardize_values
        space = _critic_space(spaces)
        state = spaces.multi_agent.state
        state_size = sum(leaf.size for leaf in state)
        self.agent_size = space.size - state_size
        self.floats = getattr(torch, spaces.floats)
        scales_pixels = setup.net.keys.scales_pixels or _has_picture_state(spaces)
        self.preprocess = Preprocess(space, setup.normalize_obs, setup.clip_obs, scales_pixels)
        self.returns = TargetScale()
        is_bytes = spaces.multi_agent.has_state and all(leaf.pixels for leaf in state)
        for name in (STATE, NEXT_STATE):
            algorithm.add_info_column(name, (state_size,), "uint8" if is_bytes else spaces.floats, default=0.0)
        if self.preprocess.normalizer:
            algorithm.add_transform(ObservationStatistics(self.preprocess.normalizer, self._frames))

    def check(self, critic: Net, path: str) -> None:
        if critic.state_size:
            raise SpecError(f"{path}.type", "the critic of the global state cannot be recurrent. Use MLPNet.")

    def inputs(self, batch: Batch[Tensor]) -> Batch[Tensor]:
        obs = self._beside_agent(batch.extras[STATE], batch.obs)
        next_obs = self._beside_agent(batch.extras[NEXT_STATE], batch.next_obs)
        return batch._replace(obs=obs, next_obs=next_obs)

    def to_values(self, outputs: Tensor) -> Tensor:
        return self.returns.mean + self._deviation() * outputs if self.standardizes else outputs

    def to_outputs(self, values: Tensor) -> Tensor:
        return (values - self.returns.mean) / self._deviation() if self.standardizes else values

    def absorb(self, estimates: Estimates, weight: Tensor) -> Estimates:
        """Takes in a rollout's targets. Its old values become what the same outputs now stand for."""
        outputs = self.to_outputs(estimates.values)
        self.returns.absorb(estimates.targets, weight)
        return estimates._replace(values=self.to_values(outputs))

    def _beside_agent(self, state: Tensor, obs: Tensor) -> Tensor:
        state = state.to(self.floats)
        if not self.agent_size:
            return state
        return torch.cat([state, obs[..., -self.agent_size :].to(state.dtype)], -1)

    def _frames(self, rollout: Batch[np.ndarray]) -> np.ndarray:
        return self.inputs(rollout.map(torch.from_numpy)).obs.numpy()

    def _deviation(self) -> Tensor:
        return self.returns.variance.clamp_min(0.01).sqrt()


class MAPPOKeys(PPOKeys, frozen=True):
    """PPO for several agents, with a critic of the global state."""

    standardize_values: bool = Field(
        True, description="The critic predicts standardised returns (value normalisation)."
    )

    critic_view = CentralCritic

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        defaults = merged(super().defaults(context), net={"shared": False})
        has_picture = _has_picture_state(context.spaces)
        if has_picture:  # any convolutions must fit it too
            shape = Preprocess(_critic_space(context.spaces), False, None, True).shape
            defaults = merged(defaults, critic_net=ConvKeys.defaults(shape) | {"batch_norm": False})
        if not context.recurrent:
            return defaults
        if context.has_images or has_picture:
            return merged(defaults, critic_net={"type": "ConvNet", "normalize": True, "batch_norm": False})
        return merged(defaults, critic_net={"type": "MLPNet"})


def _critic_space(spaces: Spaces) -> ObsSpace:
    assert spaces.multi_agent
    agent_leaves = spaces.obs.leaves if spaces.agents > 1 else ()
    return ObsSpace(leaves=(*spaces.multi_agent.state, *agent_leaves), dtype=spaces.floats)


def _has_picture_state(spaces: Spaces) -> bool:
    multi_agent = spaces.multi_agent
    return bool(multi_agent and multi_agent.has_state and any(leaf.layout for leaf in multi_agent.state))
