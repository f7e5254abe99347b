"""A user's script, whose own classes are pickled into its run: python script.py [train@DIR]"""

import sys

import torch
from gymnasium.spaces import Box, Discrete
from pydantic import Field
from torch import nn

import slm_lab
from slm_lab.extend import PPO, Hook, NetKeys, PPOKeys, Schedule, TensorEnv
from slm_lab.lib.math_util import symlog


class PenalisedPPO(PPO):
    class Keys(PPOKeys, frozen=True):
        penalty: float = Field(1.0, gt=0, description="The weight of the ratio's distance from 1.")
        boost_spec: Schedule = Field(Schedule(start_val=2.0), description="The weight of the advantages.")

    def step_objective(self, ratio, advantages):
        return self.dials.boost * ratio * symlog(advantages) - self.dials.penalty * (ratio - 1).square()


class GatedNet(nn.Module):
    class Keys(NetKeys, frozen=True):
        width: int = Field(8, gt=0, description="Features.")

    def __init__(self, keys, shape):
        super().__init__()
        self.layer = nn.Linear(shape[0], 2 * keys.width)

    def forward(self, obs):
        return nn.functional.glu(self.layer(obs))


class Wind(TensorEnv):
    observation_space = Box(-99, 99, (2,))
    action_space = Discrete(2)
    max_t = 7
    fee = 0.0

    def reset(self, count, generator):
        return torch.rand(count, 2, generator=generator)

    def step(self, state, action, generator):
        state = state + torch.rand(state.shape, generator=generator) - action[:, None]
        return state, -state[:, 0].abs() - self.fee, state[:, 0] > 2

    def set_fee(self, fee):
        self.fee = fee


class RisingFee(Hook):
    def __init__(self):
        self.rows = 0

    def on_log(self, session):
        self.rows += 1
        session.call_envs("set_fee", self.rows / 16)


SPEC = {
    "agent": {
        "algorithm": {"name": PenalisedPPO, "penalty": 0.5, "time_horizon": 16, "training_epoch": 2},
        "net": {"type": GatedNet, "width": 3, "optim_spec": {"lr": 0.01}, "gpu": False},
    },
    "env": {"name": Wind, "num_envs": 2, "max_frame": 400},
    "meta": {
        "random_seed": 1,
        "compile": False,
        "log_frequency": 50,
        "eval_frequency": 100,
        "eval_episodes": 2,
        "checkpoint_frequency": 100,
        "hooks": [RisingFee],
    },
}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        slm_lab.run({"script": SPEC}, mode=sys.argv[1], workers=1)
    else:
        slm_lab.run({"script": SPEC}, out="script", workers=1)
