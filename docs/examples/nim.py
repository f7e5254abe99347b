"""Nim. Two players take one to three stones in turn, and whoever takes the last stone wins."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv

MOST_STONES = 15


class Nim(AECEnv):
    metadata = {"name": "nim"}
    possible_agents = ["first", "second"]
    observation_spaces = dict.fromkeys(
        possible_agents, Dict(stones=Discrete(MOST_STONES + 1), action_mask=Box(0, 1, (3,), np.int8))
    )
    action_spaces = dict.fromkeys(possible_agents, Discrete(3))

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.stones = int(self.rng.integers(8, MOST_STONES + 1))
        self.agents = list(self.possible_agents)
        self.agent_selection = "first"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return {"stones": self.stones, "action_mask": np.int8([take <= self.stones for take in (1, 2, 3)])}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)  # PettingZoo's way to remove a player from a finished game
            return
        other = "second" if mover == "first" else "first"
        self.stones -= int(action) + 1
        if self.stones == 0:
            self.rewards = {mover: 1, other: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        self.agent_selection = other


def perfect(obs):
    """Leaves a multiple of four stones if it can, which always wins."""
    return max(obs["stones"] % 4 - 1, 0)
