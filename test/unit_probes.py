"""Tasks that can be posed in any units."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from probes import Probe, chose
from problem_probes import Parallel


class Gauge(Probe):
    """Name the side of `offset` that the first reading lies on. The second is noise, in units of its own."""

    size = 2
    gain = 1.0
    offset = 0.0
    prize = 1.0

    def observe(self):
        self.shown = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1)
        return [self.offset + self.gain * self.shown, self.np_random.normal() / self.gain]

    def pay(self, action):
        return self.prize * (chose(action) == (self.shown > 0))


class Gamble(Probe):
    """A sure 70, or an even chance of 600."""

    def pay(self, action):
        return 600.0 * self.np_random.integers(2) if action else 70.0


class Gauges(Parallel):
    """Each of two agents has a gauge of its own."""

    possible_agents = ("near", "far")

    def __init__(self, gain=1.0, offset=0.0, prize=1.0):
        self.gauges = {agent: Gauge(gain=gain, offset=offset, prize=prize) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.gauges[agent].observation_space

    def action_space(self, agent):
        return self.gauges[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [None, None] if seed is None else [seed, seed + 10**6]
        obs = {agent: self.gauges[agent].reset(seed=own)[0] for agent, own in zip(self.agents, seeds, strict=True)}
        return obs, {agent: {} for agent in obs}

    def step(self, actions):
        steps = {agent: self.gauges[agent].step(action) for agent, action in actions.items()}
        self.agents = []
        return tuple({agent: step[field] for agent, step in steps.items()} for field in range(5))


class Needle(gym.Env):
    """Pays only for a goal that no action reaches, so every reward that is learned from is hindsight's."""

    observation_space = spaces.Dict(achieved_goal=spaces.Box(-9, 9), desired_goal=spaces.Box(-9, 9))
    action_space = spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(0), {}

    def step(self, action):
        return self.show(1 + action), 0.0, False, True, {}

    def show(self, place):
        return {"achieved_goal": np.float32([place]), "desired_goal": np.float32([5])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.prize * (achieved_goal == desired_goal).all(-1)
