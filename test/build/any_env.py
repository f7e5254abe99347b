"""One task with any kind of action, which fails on an action that is not allowed.

This file does not import torch, so that its subprocesses start quickly. any_torch.py has the classes that do.
"""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

ACTIONS = {
    "discrete": lambda: Discrete(3),
    "multi_discrete": lambda: MultiDiscrete([3, 2]),
    "continuous": lambda: Box(-2, 2, (2,)),
    "mixed": lambda: Dict(a=Discrete(3), b=Box(-2, 2, (2,))),
}
SEEN = {"achieved_goal": (1,), "desired_goal": (1,), "observation": (2,)}


def mask_of(action):
    return np.array([1, 1, 0, 1, 1][: 5 if action == "multi_discrete" else 3], np.int8)


class Ordinary(gym.Env):
    def __init__(self, action, masked):
        self.action_space, self.mask = ACTIONS[action](), mask_of(action) if masked else None
        self.observation_space = Dict({key: Box(-99, 99, shape) for key, shape in SEEN.items()})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t, self.goal = 0, 0, int(self.np_random.choice([-2, 2]))
        return self.show()

    def show(self):
        parts = [self.x], [self.goal], [self.t / 7, self.np_random.random()]
        obs = {key: np.array(part, np.float32) for key, part in zip(SEEN, parts, strict=True)}
        return obs, {"cost": 0.5, "wear": float(self.x > 0)} | ({} if self.mask is None else {"action_mask": self.mask})

    def step(self, action):
        first = np.ravel(action["a"] if isinstance(action, dict) else action)[0]
        assert self.action_space.contains(action) and (self.mask is None or first != 2), action
        self.x, self.t = self.x + (1 if first > 0 else -1), self.t + 1
        obs, info = self.show()
        return obs, float(self.x == self.goal), self.x == self.goal, self.t == 7, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1).astype(float)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all()


def vector(num_envs, **kwargs):
    return gym.vector.SyncVectorEnv([lambda: Ordinary(**kwargs)] * num_envs)


class Agents:
    """Each plays a copy of its own, so they end at different times."""

    possible_agents = ["a", "b"]

    def __init__(self, **kwargs):
        self.envs = {agent: Ordinary(**kwargs) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return by_agent({agent: env.reset(seed=seed + i) for i, (agent, env) in enumerate(self.envs.items())})

    def step(self, actions):
        steps = {agent: self.envs[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, step in steps.items() if not any(step[2:4])]
        return by_agent(steps)


def by_agent(outcomes):
    return tuple(dict(zip(outcomes, column, strict=True)) for column in zip(*outcomes.values(), strict=True))


class Remembering:
    """A rule whose action depends on all the observations of its episode."""

    def __init__(self, action):
        self.action = action

    def reset(self):
        self.total = 0.0

    def __call__(self, obs):
        self.total += float((obs["observation"] if isinstance(obs, dict) else obs)[-1])
        choice = int(self.total * 3) % 2
        numbers = [choice - 0.5, self.total % 1]
        return {
            "discrete": choice,
            "multi_discrete": [choice, 1 - choice],
            "continuous": numbers,
            "mixed": {"a": choice, "b": numbers},
        }[self.action]
