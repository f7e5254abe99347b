"""Tasks with observations that a deployed policy would not have."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

from slm_lab.extend import PPO, Algorithm, ValueHead

PICTURE = Box(0, 255, (8, 8, 1), np.uint8)
SIMULATOR = Dict(mass=Box(-9, 9, (2,)), gear=Discrete(3), map=PICTURE)
SPACES = {
    "flat": Box(-9, 9, (4,)),
    "nested": Dict(joints=Box(-9, 9, (3,)), sim=SIMULATOR),
    "camera": Dict(camera=PICTURE, map=PICTURE),
    "masked": Dict(joints=Box(-9, 9, (3,)), rules=Dict(action_mask=Box(1, 1, (2,), np.int8), flags=MultiBinary(2))),
    "tuple": Tuple([Box(-9, 9, (3,)), Box(-9, 9, (2,))]),
    "picture": PICTURE,
}


class Noise(gym.Env):
    """Shows random observations for five steps."""

    def __init__(self, space="flat", discrete=False):
        self.observation_space = copy.deepcopy(SPACES[space])
        self.action_space = Discrete(2) if discrete else Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.t += 1
        return self.observation_space.sample(), float(np.sum(action)), False, self.t == 5, {"cost": 1.0}


class Coin(gym.Env):
    """One step, which pays the coin at position 1. The best guess without it is 0."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.choice([-1, 1], 2).astype(np.float32)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(self.obs[1]), True, False, {}


class Pair:
    """Two agents, of which only the first has the part `sim`."""

    possible_agents = ["a", "b"]

    def __init__(self):
        self.envs = {"a": Noise("nested"), "b": Noise("flat")}

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return _by_agent({agent: env.reset(seed=seed) for agent, env in self.envs.items()})

    def step(self, actions):
        steps = _by_agent({agent: self.envs[agent].step(action) for agent, action in actions.items()})
        self.agents = [agent for agent in self.agents if not steps[3][agent]]
        return steps


def _by_agent(outcomes):
    return tuple(dict(zip(outcomes, column, strict=True)) for column in zip(*outcomes.values(), strict=True))


class Judged(PPO):
    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.add_net("judge", setup.critic_net, ValueHead)


class SeeingJudge(Judged):
    privileged_nets = (*PPO.privileged_nets, "judge")


class NoneSees(PPO):
    privileged_nets = ()


class ActorSees(PPO):
    privileged_nets = ("actor", "critic")


class OwnAct(PPO):
    def act(self, obs, mask, state, generator):
        return Algorithm.act(self, obs, mask, state, generator)


class BlindAct(OwnAct):
    acts_blind = True
