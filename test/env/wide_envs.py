"""One-step tasks that show a sign as `offset + scale * x`, and pay 1 for naming it."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete

from slm_lab.env.batched.tensor_env import TensorEnv


class Sign(gym.Env):
    action_space = Discrete(2)

    def __init__(self, offset=0.0, scale=1.0, dtype="float64", declared=None, image=False):
        self.offset = offset
        self.scale = scale
        self.dtype = dtype
        self.image = image
        declared = np.dtype(declared or dtype)
        bounds = (-np.inf, np.inf) if declared.kind == "f" else (0, np.iinfo(declared).max)
        self.observation_space = Box(*bounds, (1,), declared.type)
        if image:
            self.observation_space = Dict(image=Box(0, 255, (4, 4), np.uint8), x=self.observation_space)

    def show(self, x):
        values = np.array([self.offset + self.scale * x], self.dtype)
        return {"image": np.full((4, 4), 7, np.uint8), "x": values} if self.image else values

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = int(self.np_random.choice([-3, -2, 2, 3]))
        return self.show(self.x), {}

    def step(self, action):
        return self.show(self.x), float(action == (self.x > 0)), True, False, {}


def vector_sign(num_envs=1, offset=0.0, scale=1.0):
    return gym.vector.SyncVectorEnv([lambda: Sign(offset, scale)] * num_envs)


class GoalSign(Sign):
    """The goal is the sign, and an action achieves -1 or 1."""

    def __init__(self, offset=0.0):
        super().__init__(offset)
        self.observation_space = Dict(dict.fromkeys(["achieved_goal", "desired_goal"], self.observation_space))

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.x = int(self.np_random.choice([-1, 1]))
        return {"achieved_goal": self.show(0), "desired_goal": self.show(self.x)}, {}

    def step(self, action):
        obs = {"achieved_goal": self.show(2 * action - 1), "desired_goal": self.show(self.x)}
        return obs, float(self.compute_reward(*obs.values(), {})), False, True, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1).astype(float)


class Signs:
    """Two unlike agents. `where` says whether the offset is in their observations or in `state()`."""

    possible_agents = ("a", "b")

    def __init__(self, offset=0.0, scale=1.0, where="obs"):
        self.wide = Sign(offset, scale)
        self.shown = self.wide if where == "obs" else Sign()
        if where == "state":
            self.state = lambda: self.wide.show(self.wide.x)

    def observation_space(self, agent):
        return self.wide.observation_space

    def action_space(self, agent):
        return Discrete(2 if agent == "a" else 3)

    def reset(self, seed=None, options=None):
        self.wide.reset(seed=seed)
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, self.shown.show(self.wide.x)), {}

    def step(self, actions):
        self.agents = []
        obs = dict.fromkeys(actions, self.shown.show(self.wide.x))
        rewards = {agent: float(action == (self.wide.x > 0)) for agent, action in actions.items()}
        return obs, rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), {}


class TensorSign(TensorEnv):
    observation_space = Box(-np.inf, np.inf, (1,), np.float64)
    action_space = Discrete(2)

    def __init__(self, offset=0.0):
        self.offset = offset

    def reset(self, count, generator):
        return torch.rand(count, 1, generator=generator).round() * 4 - 2

    def step(self, state, action, generator):
        return state, (action == (state[:, 0] > 0)).float(), torch.ones(len(state), dtype=torch.bool)

    def observe(self, state):
        return state.double() + self.offset
