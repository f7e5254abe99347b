"""Gymnasium environments, made from a spec and stepped side by side."""

from slm_lab.env.adapters.base import Inexact
from slm_lab.env.info import InfoReader
from slm_lab.env.keys import EnvKeys
from slm_lab.env.make import EnvSource
from slm_lab.env.stats import Episode
from slm_lab.env.vec_env import VecEnv

__all__ = ["EnvKeys", "EnvSource", "Episode", "Inexact", "InfoReader", "VecEnv"]
