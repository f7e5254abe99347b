"""What your own algorithms, memories and nets are built from. docs/extending.md has an example of each."""

from slm_lab.algorithm.base import Algorithm, LearnerKeys
from slm_lab.algorithm.dqn import DQN, DQNKeys
from slm_lab.algorithm.ppo import PPO, PPOKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Keys
from slm_lab.memory import Memory
from slm_lab.memory.replay import Replay, ReplayKeys
from slm_lab.net.heads import PolicyHead, QHead, ValueHead
from slm_lab.net.optimizer import descend

__all__ = [
    "DQN",
    "PPO",
    "Algorithm",
    "Batch",
    "DQNKeys",
    "Keys",
    "LearnerKeys",
    "Memory",
    "PPOKeys",
    "PolicyHead",
    "QHead",
    "Replay",
    "ReplayKeys",
    "ValueHead",
    "descend",
    "weighted_mean",
]
