"""The companions of any_env.py that need torch: a task in tensors, and a hook."""

import torch
from any_env import ACTIONS, mask_of
from gymnasium.spaces import Box

from slm_lab.extend import Hook, TensorEnv


class InTensors(TensorEnv):
    observation_space, max_t = Box(-99, 99, (2,)), 7

    def __init__(self, action):
        self.action_space, self.mask = ACTIONS[action](), torch.from_numpy(mask_of(action)).bool()

    def reset(self, count, generator):
        return torch.rand(count, 2, generator=generator)

    def step(self, state, action, generator):
        state = state + (action.reshape(len(state), -1)[:, :1] > 0) - 0.5
        return state, state[:, 0], state[:, 0] > 2

    def info(self, state):
        return {"cost": torch.full_like(state[:, 0], 0.5), "wear": (state[:, 0] > 1).float()}


class MaskedInTensors(InTensors):
    def action_mask(self, state):
        return self.mask.expand(len(state), -1)


class Counting(Hook):
    rows = 0

    def on_log(self, session):
        self.rows += 1
