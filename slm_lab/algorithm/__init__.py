"""Algorithms: they get tensors, change their own weights and record metrics. None holds an environment or a path."""

from slm_lab.algorithm.a3c import A3C
from slm_lab.algorithm.actor_critic import ActorCritic
from slm_lab.algorithm.base import Algorithm, AlgorithmKeys, Setup
from slm_lab.algorithm.distributional import IQN, CategoricalDoubleDQN, CategoricalDQN, Rainbow
from slm_lab.algorithm.dqn import DQN, DoubleDQN, VanillaDQN
from slm_lab.algorithm.gap_increasing import AL, DPP, PAL, DoublePAL
from slm_lab.algorithm.impala import IMPALA
from slm_lab.algorithm.ppo import PPO
from slm_lab.algorithm.random import Random
from slm_lab.algorithm.reinforce import Reinforce
from slm_lab.algorithm.sac import CrossQ, SoftActorCritic
from slm_lab.algorithm.sarsa import SARSA
from slm_lab.algorithm.sil import PPOSIL, SIL
from slm_lab.algorithm.td3 import TD3
from slm_lab.algorithm.trpo import TRPO

ALGORITHMS: dict[str, type[Algorithm]] = {
    "Random": Random,
    "Reinforce": Reinforce,
    "ActorCritic": ActorCritic,
    "A3C": A3C,
    "PPO": PPO,
    "TRPO": TRPO,
    "IMPALA": IMPALA,
    "SIL": SIL,
    "PPOSIL": PPOSIL,
    "SARSA": SARSA,
    "VanillaDQN": VanillaDQN,
    "DQN": DQN,
    "DoubleDQN": DoubleDQN,
    "AL": AL,
    "PAL": PAL,
    "DoublePAL": DoublePAL,
    "DPP": DPP,
    "CategoricalDQN": CategoricalDQN,
    "CategoricalDoubleDQN": CategoricalDoubleDQN,
    "IQN": IQN,
    "Rainbow": Rainbow,
    "SoftActorCritic": SoftActorCritic,
    "TD3": TD3,
    "CrossQ": CrossQ,
}
ALIASES = {"A2C": "ActorCritic", "C51": "CategoricalDQN", "SAC": "SoftActorCritic"}

__all__ = ["ALGORITHMS", "ALIASES", "Algorithm", "AlgorithmKeys", "Setup"]
