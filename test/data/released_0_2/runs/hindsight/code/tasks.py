"""A user's tiny tasks. Stored runs and benchmark/digests.py depend on them, so do not edit them."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from slm_lab.extend import Hook, TensorEnv


def action_space(kind):
    spaces = {
        "discrete": Discrete(3),
        "multi_discrete": MultiDiscrete([3, 2]),
        "continuous": Box(-2, 2, (2,)),
        "mixed": Dict(a=Discrete(3), b=Box(-2, 2, (2,))),
        "boxes": Dict(a=Box(-1, 3, (1,)), b=Box(-2, 2, (2,))),
    }
    return spaces[kind]


class Line(gym.Env):
    """A walk toward a goal at -2 or 2, for at most 7 steps. The mask forbids the first part's choice 2."""

    observation_space = Box(-99, 99, (3,))

    def __init__(self, action="discrete", masked=False):
        self.action_space = action_space(action)
        self.masked = masked
        self.fee = 0.125

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0
        self.t = 0
        self.goal = int(self.np_random.choice([-2, 2]))
        return self.observe(), self.info()

    def step(self, action):
        move = np.ravel(action["a"] if isinstance(action, dict) else action)[0]
        assert not (self.masked and move == 2)
        self.x += 1 if move > 0 else -1
        self.t += 1
        return self.observe(), self.reward(), self.x == self.goal, self.t == 7, self.info()

    def observe(self):
        return np.float32([self.x, self.goal, self.np_random.random()])

    def reward(self):
        return float(self.x == self.goal) - self.fee

    def info(self):
        info = {"distance": abs(self.x - self.goal), "is_success": self.x == self.goal}
        if self.masked:
            info["action_mask"] = np.int8([1, 1, 0])
        return info

    def set_fee(self, fee):
        self.fee = fee


class GoalLine(Line):
    observation_space = Dict(achieved_goal=Box(-99, 99), desired_goal=Box(-99, 99), observation=Box(-99, 99))

    def observe(self):
        x, goal, noise = super().observe()[:, None]
        return {"achieved_goal": x, "desired_goal": goal, "observation": noise}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - self.fee

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)


class PictureLine(Line):
    observation_space = Box(0, 255, (10, 15, 3), np.uint8)

    def observe(self):
        picture = self.np_random.integers(32, size=(10, 15, 3), dtype=np.uint8)
        picture[:, self.x + 7, 0] = 255
        picture[:, self.goal + 7, 1] = 255
        return picture


def vector(num_envs, mode="NextStep"):
    return gym.vector.SyncVectorEnv([Line] * num_envs, autoreset_mode=gym.vector.AutoresetMode(mode))


class Drift(TensorEnv):
    observation_space = Box(-99, 99, (2,))
    action_space = Discrete(3)
    max_t = 7

    def reset(self, count, generator):
        return torch.rand(count, 2, generator=generator)

    def step(self, state, action, generator):
        wind = torch.rand(state.shape, generator=generator) - 0.5
        state = state + wind + (action[:, None] - 1) / 2
        return state, -state[:, 0].abs(), state[:, 0] > 2

    def info(self, state):
        return {"distance": state[:, 0].abs()}


class Walkers:
    """A PettingZoo parallel environment. Each agent walks its own line, so they end at different times."""

    metadata = {}
    possible_agents = ["a", "b", "c"]

    def __init__(self, unlike=False):
        self.lines = {"a": Line(), "b": Line(), "c": Line("continuous" if unlike else "discrete")}

    def observation_space(self, agent):
        return self.lines[agent].observation_space

    def action_space(self, agent):
        return self.lines[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        starts = {}
        for index, agent in enumerate(self.agents):
            starts[agent] = self.lines[agent].reset(seed=None if seed is None else seed + index)
        return by_agent(starts)

    def step(self, actions):
        steps = {agent: self.lines[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, step in steps.items() if not any(step[2:4])]
        return by_agent(steps)


def by_agent(outcomes):
    return tuple(dict(zip(outcomes, column, strict=True)) for column in zip(*outcomes.values(), strict=True))


def toward_goal(obs, doubt=0.3):
    """Walks toward the goal, but away from it when the noise is under `doubt`."""
    x, goal, noise = obs
    return int((goal > x) != (noise < doubt))


class RisingFee(Hook):
    def __init__(self):
        self.rows = 0

    def on_log(self, session):
        self.rows += 1
        session.call_envs("set_fee", self.rows / 16)
