"""What your own algorithms, memories and nets are built from. docs/extending.md has an example of each."""

from slm_lab.algorithm.base import Algorithm, AlgorithmKeys, LearnerKeys
from slm_lab.algorithm.dqn import DQN, DQNKeys
from slm_lab.algorithm.ppo import PPO, PPOKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Keys
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.memory.base import Layout, Memory, MemoryKeys, Needs, Request
from slm_lab.memory.replay import Replay, ReplayKeys
from slm_lab.net.heads import PolicyHead, QHead, ValueHead
from slm_lab.net.keys import NetKeys
from slm_lab.net.layers import training
from slm_lab.net.optimizer import descend

__all__ = [
    "DQN",
    "PPO",
    "Algorithm",
    "AlgorithmKeys",
    "Batch",
    "DQNKeys",
    "Keys",
    "Layout",
    "LearnerKeys",
    "Memory",
    "MemoryKeys",
    "Needs",
    "NetKeys",
    "PPOKeys",
    "PolicyHead",
    "QHead",
    "Replay",
    "ReplayKeys",
    "Request",
    "Schedule",
    "ValueHead",
    "descend",
    "training",
    "weighted_mean",
]
