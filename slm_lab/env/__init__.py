"""Gymnasium environments, made from a spec and stepped side by side."""

from slm_lab.env.envs import Envs
from slm_lab.env.keys import EnvKeys
from slm_lab.env.source import EnvSource

__all__ = ["EnvKeys", "EnvSource", "Envs"]
