"""Any number of agents, in an environment whose own cost is small and whose state has one size."""

import numpy as np
from gymnasium.spaces import Box, Discrete


class Crowd:
    def __init__(self, count):
        self.possible_agents = [f"agent_{i}" for i in range(count)]

    def observation_space(self, agent):
        return Box(0, 1, (16,))

    def action_space(self, agent):
        return Discrete(5)

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.t = np.random.default_rng(seed), list(self.possible_agents), 0
        return self.observe(), {}

    def observe(self):
        self.seen = self.rng.random((len(self.possible_agents), 16), np.float32)
        return dict(zip(self.possible_agents, self.seen, strict=True))

    def state(self):
        return self.seen.mean(0)

    def step(self, actions):
        self.t += 1
        self.agents = self.agents if self.t < 25 else []
        rewards = {agent: float(action == 0) for agent, action in actions.items()}
        return self.observe(), rewards, dict.fromkeys(actions, False), dict.fromkeys(actions, self.t == 25), {}
