"""What makes a critic central (Yu et al. 2022): it reads the global state, and predicts standardised returns."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.parts.advantages import Estimates, TargetScale
from slm_lab.lib.batch import Batch
from slm_lab.lib.columns import NEXT_STATE, STATE
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import ObsSpace
from slm_lab.net.preprocess import ObservationStatistics, Preprocess


class CentralCritic(nn.Module):
    """Where agents share the critic it reads the agent's newest frame too, which says whose value it is."""

    def __init__(self, algorithm: Algorithm, keys: Any) -> None:
        super().__init__()
        setup, spaces = algorithm.setup, algorithm.setup.spaces
        if spaces.team is None:
            raise SpecError("agent.algorithm.name", f"{keys.name} is for a PettingZoo environment of several agents")
        if setup.net.keys.shared:
            raise SpecError("agent.net.shared", "a central critic sees what its actor does not. Set false.")
        if keys.standardize_values and keys.normalize_v_targets:
            raise SpecError("agent.algorithm.normalize_v_targets", "standardize_values scales them already. Set false.")
        self.own, self.standardizes = spaces.obs.frame_size if spaces.agents > 1 else 0, keys.standardize_values
        space = ObsSpace(leaves=(*spaces.team.state, *(spaces.obs.leaves if self.own else ())))
        self.preprocess = Preprocess(space, setup.normalize_obs, setup.clip_obs, setup.net.keys.scales_pixels)
        self.returns = TargetScale()
        for name in (STATE, NEXT_STATE):
            algorithm.add_info_column(name, (space.size - self.own,), default=0.0)
        if self.preprocess.normalizer:
            algorithm.add_transform(ObservationStatistics(self.preprocess.normalizer, self._frames))

    def view(self, batch: Batch[Tensor]) -> Batch[Tensor]:
        """With what the critic sees in the place of the observations."""
        now, following = batch.extras[STATE], batch.extras[NEXT_STATE]
        if self.own:
            now, following = (
                torch.cat([state, obs[..., -self.own :].float()], -1)
                for state, obs in ((now, batch.obs), (following, batch.next_obs))
            )
        return batch._replace(obs=now, next_obs=following)

    def values(self, outputs: Tensor) -> Tensor:
        return self.returns.mean + self._deviation * outputs if self.standardizes else outputs

    def outputs(self, values: Tensor) -> Tensor:
        """The inverse."""
        return (values - self.returns.mean) / self._deviation if self.standardizes else values

    def absorb(self, estimates: Estimates, weight: Tensor) -> Estimates:
        """Take in a rollout's targets. Its old values become what the same outputs now stand for."""
        outputs = self.outputs(estimates.values)
        self.returns.absorb(estimates.targets, weight)
        return estimates._replace(values=self.values(outputs))

    def _frames(self, rollout: Batch[np.ndarray]) -> np.ndarray:
        return self.view(rollout.map(torch.from_numpy)).obs.numpy()

    @property
    def _deviation(self) -> Tensor:
        return self.returns.variance.clamp_min(0.01).sqrt()
