"""Algorithms: they get tensors, change their own weights and record metrics. None holds an environment or a path."""

from slm_lab.algorithm.actor_critic import ActorCritic
from slm_lab.algorithm.base import Algorithm, AlgorithmKeys, Setup
from slm_lab.algorithm.ppo import PPO
from slm_lab.algorithm.random import Random
from slm_lab.algorithm.reinforce import Reinforce

ALGORITHMS: dict[str, type[Algorithm]] = {
    "Random": Random,
    "Reinforce": Reinforce,
    "ActorCritic": ActorCritic,
    "PPO": PPO,
}
ALIASES = {"A2C": "ActorCritic"}

__all__ = ["ALGORITHMS", "ALIASES", "Algorithm", "AlgorithmKeys", "Setup"]
