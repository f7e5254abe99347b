"""A rule-based policy that takes its actions from a saved Stable-Baselines3 model."""

import pickle
from pathlib import Path

import stable_baselines3


class SB3Model:
    def __init__(self, algorithm, model_file, vec_normalize_file=None):
        # Without seed=None, loading a model would reseed the global generators, which an environment may use.
        self.model = getattr(stable_baselines3, algorithm).load(model_file, device="cpu", seed=None)
        self.normalizer = None
        if vec_normalize_file is not None:
            self.normalizer = pickle.loads(Path(vec_normalize_file).read_bytes())

    def __call__(self, obs):
        if self.normalizer is not None:
            obs = self.normalizer.normalize_obs(obs)
        action, _ = self.model.predict(obs, deterministic=True)
        return action
