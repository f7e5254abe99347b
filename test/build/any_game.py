"""The task of any_env.py as a turn-based game, with any kind of action."""

from any_env import Ordinary, Remembering
from pettingzoo import AECEnv


class Race(AECEnv):
    """The players take turns in an instance each. The first to reach the goal wins."""

    metadata = {"name": "race", "render_modes": []}
    possible_agents = ["a", "b"]

    def __init__(self, **kwargs):
        self.envs = {agent: Ordinary(**kwargs) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def observe(self, agent):
        return self.observations[agent]

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.observations = {}
        self.infos = {}
        for seat, (agent, env) in enumerate(self.envs.items()):
            self.observations[agent], self.infos[agent] = env.reset(seed=None if seed is None else seed + seat)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.agent_selection = "a"

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        rival = "b" if agent == "a" else "a"
        self.observations[agent], reward, terminated, truncated, self.infos[agent] = self.envs[agent].step(action)
        self._cumulative_rewards[agent] = 0.0
        self.rewards = {agent: reward, rival: -reward}
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, terminated)
        self.truncations = dict.fromkeys(self.agents, truncated and agent == "b")
        self.agent_selection = rival


# An opponent takes no arguments, so each kind of action has a class.


class DiscreteRule(Remembering):
    def __init__(self):
        super().__init__("discrete")


class MultiDiscreteRule(Remembering):
    def __init__(self):
        super().__init__("multi_discrete")


class ContinuousRule(Remembering):
    def __init__(self):
        super().__init__("continuous")


class MixedRule(Remembering):
    def __init__(self):
        super().__init__("mixed")
