"""What your own algorithms, memories, nets and tensor environments are built from. docs/ has examples."""

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.keys import AlgorithmKeys, LearnerKeys
from slm_lab.algorithm.parts.advantages import Estimates
from slm_lab.algorithm.parts.critics import Critics, TwinCriticKeys
from slm_lab.algorithm.parts.minibatches import Minibatches
from slm_lab.algorithm.parts.targets import TargetNets
from slm_lab.algorithm.policy_gradient.ppo import PPO, PPOKeys
from slm_lab.algorithm.twin_critic.base import OffPolicyActorCritic
from slm_lab.algorithm.twin_critic.sac import SACKeys
from slm_lab.algorithm.twin_critic.sac import SoftActorCritic as SAC
from slm_lab.algorithm.twin_critic.td3 import TD3, TD3Keys
from slm_lab.algorithm.value.dqn import DQN, DQNKeys, Fit, Lookahead
from slm_lab.env.batched.tensor_env import TensorEnv
from slm_lab.env.games.show_seat import ShowSeat
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.columns import Column
from slm_lab.lib.hook import Hook
from slm_lab.lib.keys import Keys
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.lib.transform import Transform
from slm_lab.memory.base import Layout, Memory, MemoryKeys, Needs, Request
from slm_lab.memory.replay import Replay, ReplayKeys
from slm_lab.net import NetKeys, PolicyHead, QHead, ValueHead, descend, training

__all__ = [
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "Algorithm",
    "AlgorithmKeys",
    "Batch",
    "Column",
    "Critics",
    "DQNKeys",
    "Estimates",
    "Fit",
    "Hook",
    "Keys",
    "Layout",
    "LearnerKeys",
    "Lookahead",
    "Memory",
    "MemoryKeys",
    "Minibatches",
    "Needs",
    "NetKeys",
    "OffPolicyActorCritic",
    "PPOKeys",
    "PolicyHead",
    "QHead",
    "Replay",
    "ReplayKeys",
    "Request",
    "SACKeys",
    "Schedule",
    "ShowSeat",
    "TD3Keys",
    "TargetNets",
    "TensorEnv",
    "Transform",
    "TwinCriticKeys",
    "ValueHead",
    "descend",
    "training",
    "weighted_mean",
]
