"""Sizes that tell why a run does not learn: of its inputs, of its rewards and of the change in its weights.

Each is read from a small sample, so that it costs the same however fast the run and however large its nets.
"""

import math
import zlib
from typing import Any

import numpy as np
import torch

from slm_lab.algorithm import Algorithm
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch

GAUGES = ("weight_change", "obs_size", "reward_size")
_PERIOD = 256  # frames between looks at a rollout, on average
_MOST_ROWS = 64  # of the observations that are kept
_MOST_NUMBERS = 100_000
_MOST_WEIGHTS = 4096


class InputSizes:
    """What the nets are given, after all scaling."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        space = algorithm.setup.spaces.obs
        self.observations = np.zeros((max(min(_MOST_NUMBERS // space.size, _MOST_ROWS), 1), space.size), space.dtype)
        self.next_look = 0  # the frame from which the next rollout is sampled
        self.seen = 0  # observations so far
        self.rewards = 0  # their count since the last `drain`
        self.squares = 0.0  # the sum of those rewards' squares

    def look_at(self, rollout: Batch[np.ndarray], frame: int) -> None:
        if self.algorithm.setup.spaces.traits.idles:
            real = rollout.weight > 0
            if not real.any():
                return
            rollout = rollout._replace(obs=rollout.obs[real][None], reward=rollout.reward[real][None])
        # Even gaps could fall in step with rewards that come at even gaps, and see none.
        self.next_look = frame + _PERIOD // 2 + zlib.crc32(str(frame).encode()) % _PERIOD
        count = rollout.reward.size
        picks = np.arange(0, count, ceil_div(count, min(len(self.observations), 16)))
        places = (self.seen + np.arange(len(picks))) % len(self.observations)
        self.observations[places] = rollout.obs[np.divmod(picks, rollout.reward.shape[1])]
        self.seen += len(picks)
        self.rewards += count
        self.squares += float(np.square(rollout.reward, dtype=float).sum())

    @torch.no_grad()
    def drain(self) -> dict[str, float]:
        """Returns root mean squares: of the rewards since the last call, and of the largest of the latest inputs."""
        if not self.rewards:
            return {}
        sample = torch.from_numpy(self.observations[: self.seen]).to(self.algorithm.setup.device)
        images, vector = self.algorithm.preprocess.for_critics()(sample)
        squares = [float(image.square().mean()) for image in images] + vector.double().square().mean(0).tolist()
        unit = float(self.algorithm.reward_scale.unit) if self.algorithm.reward_scale else 1.0
        reward_size = math.sqrt(self.squares / self.rewards) / unit
        sizes = {"obs_size": math.sqrt(max(squares, default=0)), "reward_size": reward_size}
        self.rewards = 0
        self.squares = 0.0
        return sizes

    def state_dict(self) -> dict[str, Any]:
        return {"observations": self.observations, "counts": [self.next_look, self.seen, self.rewards, self.squares]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.observations[:] = state["observations"]
        self.next_look, self.seen, self.rewards, self.squares = state["counts"]


class WeightChange:
    """How far the acting net is from its first weights, against their size. Make it before a checkpoint is loaded."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        count = len(algorithm.optimizers[0].weights) if algorithm.optimizers else 0
        self.picks = torch.linspace(0, count - 1, min(count, _MOST_WEIGHTS), dtype=torch.float64).long()
        self.first = self._sample() if count else torch.zeros(0)

    def read(self) -> dict[str, float]:
        size = float(self.first.norm())
        return {"weight_change": float((self._sample() - self.first).norm()) / size} if size else {}

    def _sample(self) -> torch.Tensor:
        return self.algorithm.optimizers[0].weights[self.picks].double()
