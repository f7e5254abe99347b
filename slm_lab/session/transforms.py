"""The transforms that a spec asks for."""

import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.parts.reward_scale import ReturnStatistics
from slm_lab.env import EnvKeys
from slm_lab.env.keys import scaled_rewards
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import RunError
from slm_lab.lib.goals import GoalPlaces
from slm_lab.lib.moments import ReturnScale
from slm_lab.lib.transform import Transform
from slm_lab.net import ObservationStatistics
from slm_lab.spec.model import Spec


def transforms_for(spec: Spec, algorithm: Algorithm, scale_rewards: bool) -> dict[str, Transform]:
    """Returns the transforms in order, and by their names in a checkpoint."""
    transforms: dict[str, Transform] = {}
    env = spec.env
    gamma = algorithm.needs().gamma
    if scale_rewards and (env.reward_scale is not None or env.normalize_reward is True or env.clip_reward):
        transforms["rewards"] = RewardScaling(env, gamma, algorithm.setup.num_envs)
    normalizer = algorithm.preprocess.normalizer
    if normalizer:
        newest = spec.spaces.obs.frame_size
        goals = GoalPlaces.of(spec.spaces.obs) if spec.memory.cls.changes_goals else None
        transforms["observations"] = ObservationStatistics(normalizer, lambda rows: rows.obs[..., -newest:], goals)
    transforms |= {f"own {i}": added for i, added in enumerate(algorithm.rollout_transforms)}
    if algorithm.reward_scale:
        transforms["returns"] = ReturnStatistics(algorithm.reward_scale, gamma, algorithm.setup.num_envs)
    return transforms


class RewardScaling(ReturnScale, Transform):
    """Scales the rewards, then normalises them, then clips them."""

    def __init__(self, keys: EnvKeys, gamma: float, columns: int) -> None:
        super().__init__(columns, prior=1e-4)
        self.keys = keys
        self.gamma = gamma

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        rewards = scaled_rewards(rollout.reward, self.keys, clip=False)
        if self.keys.normalize_reward is True:
            self.add(rewards, self.gamma * ~rollout.first, rollout.weight > 0)
            rewards /= self.deviation
        if self.keys.clip_reward:
            np.clip(rewards, -self.keys.clip_reward, self.keys.clip_reward, out=rewards)
        return rollout


def transformed(rollout: Batch[np.ndarray], transform: Transform) -> Batch[np.ndarray]:
    """Applies a transform, and holds it to its `columns`: a memory would give zeros for one that it failed to add."""
    result = transform(rollout)
    name = type(transform).__name__
    if not isinstance(result, Batch):
        raise RunError(f"{name} should return the rollout, not {type(result).__name__}")
    if not (transform.columns or rollout.extras or result.extras):
        return result
    wanted = {key: extra.shape for key, extra in rollout.extras.items()}
    wanted |= {key: (*rollout.reward.shape, *column.shape) for key, column in transform.columns.items()}
    shapes = {key: tuple(extra.shape) for key, extra in result.extras.items()}
    if shapes != wanted:
        raise RunError(f"according to its `columns`, {name} should give extras of the shapes {wanted}, not {shapes}")
    added = {key: np.asarray(result.extras[key], column.dtype) for key, column in transform.columns.items()}
    return result.with_extras(**added)
