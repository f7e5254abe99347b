"""Tiny tasks of each kind, whose right answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

ACTIONS = {
    "dict": lambda: Dict(amount=Box(10, 20, (1,)), tool=Discrete(3, start=5)),
    "tuple": lambda: Tuple([Box(10, 20, (1,)), Discrete(3, start=5)]),
    "deep": lambda: Dict(
        arm=Tuple([MultiDiscrete([2, 3], np.int16), Box(-1, 3, (2, 2), np.float64), MultiBinary(2)]),
        count=Box(0, 9, (), np.int32),
    ),
    "numbers": lambda: Dict(a=Box(0, 1, (2,)), b=Box(-5, 5, ())),
    "choices": lambda: Tuple([Discrete(2), Discrete(3, start=1)]),
    "choice": lambda: Dict(only=Discrete(3)),
}


class Workshop(gym.Env):
    """The cue asks for tool 5 and the amount 12, or tool 7 and 18. Tool 6 pays best, and a mask may forbid it."""

    observation_space = Discrete(2)

    def __init__(self, does="dict", mask=None):
        self.does, self.mask, self.action_space = does, mask, ACTIONS[does]()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show()

    def show(self):
        self.cue, row = int(self.np_random.integers(2)), np.array([1, 0, 1], np.int8)
        masks = {"flat": row, "dict": {"tool": row}, "tuple": (None, row), "wrong": {"tol": row}}
        return self.cue, {"action_mask": masks[self.mask]} if self.mask else {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t, reward = self.t + 1, 0.0
        if self.does in ("dict", "tuple"):
            amount, tool = action if self.does == "tuple" else (action["amount"], action["tool"])
            assert not (self.mask and tool == 6)
            reward = float(tool == 5 + 2 * self.cue) - abs(float(amount[0]) - 12 - 6 * self.cue) / 5
        obs, info = self.show()
        return obs, reward, False, self.t == 4, info


class Line(gym.Env):
    """A walk on whole numbers toward a goal. It falls off at -3, and each step costs `info["fee"]` besides."""

    action_space = Discrete(2)
    observation_space = Dict(
        achieved_goal=Box(-99, 99, (1,)), desired_goal=Box(-99, 99, (1,)), observation=Box(0, 99, (2,))
    )

    def __init__(self, fee=0.0):
        self.fee = fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t, self.goal = 0, 0, int(self.np_random.choice([2, 3, 50]))
        self.episode = self.np_random.uniform(0, 99)
        return self.show(), {}

    def show(self):
        parts = {"achieved_goal": [self.x], "desired_goal": [self.goal], "observation": [self.episode, self.t]}
        return {key: np.array(part, np.float32) for key, part in parts.items()}

    def step(self, action):
        self.x, self.t = self.x + 2 * int(action) - 1, self.t + 1
        obs, info = self.show(), {"fee": self.fee * self.t, "is_success": self.x == self.goal}
        return obs, self.reward(obs, info), self.x in (self.goal, -3), self.t == 8, info

    def reward(self, obs, info):
        return float(np.array_equal(obs["achieved_goal"], obs["desired_goal"])) - 1 - info["fee"]


class GoalLine(Line):
    """Its `compute_reward` was written for one goal, and takes a batch without complaint."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(np.array_equal(achieved_goal, desired_goal)) - 1 - (info["fee"] if self.fee else 0)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.array_equal(achieved_goal, desired_goal)


class Pit(GoalLine):
    """Its 150th step costs 20 more than `compute_reward` says."""

    steps = 0

    def reward(self, obs, info):
        self.steps += 1
        return super().reward(obs, info) - 20 * (self.steps == 150)


class Relay(GoalLine):
    """At its 150th step the goal is reached, and the next one is shown."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 149:
            self.x, self.t, self.goal = 10, 0, 50
            return self.show() | {"desired_goal": np.float32([11])}, -1.0, False, False, {}
        if self.steps == 150:
            self.x = 11
            return self.show(), 0.0, False, False, {}
        return super().step(action)


class OnTheEdge(gym.Env):
    """Every step ends so near the edge of the goal that float32 cannot tell on which side."""

    action_space = Discrete(2)
    observation_space = Dict({key: Box(-9, 9, (2,), np.float64) for key in ("achieved_goal", "desired_goal")})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(1, 2, 2)
        return {"achieved_goal": -self.goal, "desired_goal": self.goal}, {}

    def step(self, action):
        place = self.goal + np.array([0.03, 0.04]) + self.np_random.normal(0, 1e-9, 2)
        obs = {"achieved_goal": place, "desired_goal": self.goal}
        return obs, self.compute_reward(place, self.goal, {}), False, True, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.05)


class Stubborn(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(achieved_goal[0] == self.goal + 100) - 2


class OwnGoal(GoalLine):
    """One of its methods reads the episode's goal, and not its argument. Random steps never reach that."""

    def __init__(self, method):
        self.fee, plain = 0.0, getattr(self, method)
        setattr(self, method, lambda achieved_goal, desired_goal, info: plain(achieved_goal, [self.goal], info))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = 50
        return self.show(), {}


class Seeding(GoalLine):
    """Its one goal is far away, and it draws from the global generator, which it seeds."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            np.random.seed(seed)
        self.goal, self.episode = 50, np.random.uniform(0, 99)
        return self.show(), {}


class Dots(gym.Env):
    """One step, with a picture that is large enough for Minari to compress."""

    observation_space, action_space = Box(0, 255, (40, 40, 3), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(256, size=(40, 40, 3), dtype=np.uint8), {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


class Lock(gym.Env):
    """Twenty right choices in a row earn 1, and one wrong one ends the episode."""

    observation_space, action_space = Discrete(21), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        right = action == (0b10110100101100101101 >> self.place) & 1
        self.place += int(right)
        return self.place, float(self.place == 20), not right or self.place == 20, False, {}


class Told(gym.Env):
    """Only the order of the words says which way to go."""

    observation_space, action_space = Dict(light=Discrete(2), mission=Text(40)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.way = int(self.np_random.integers(2))
        self.obs = {"light": 0, "mission": ["put red on blue", "put blue on red"][self.way]}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.way), True, False, {}


class Detour(gym.Env):
    """Two steps. Two actions above 0 earn 1, and a first one below it 0.2."""

    observation_space = Box(0, 1, (3,))

    def __init__(self, continuous=False):
        self.action_space = Box(-2, 2, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.eye(3, dtype=np.float32)[0], {}

    def step(self, action):
        up, was = bool(np.sum(action) > 0), self.place
        self.place = 1 if up else 2
        reward = float(up and was == 1) + 0.2 * (not up and was == 0)
        return np.eye(3, dtype=np.float32)[self.place], reward, was > 0, False, {}


class Parallel:
    """PettingZoo's interface, without the library."""

    metadata = {}

    def observation_space(self, agent):
        return Box(0, 9, (2,))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.t, self.agents = 0, list(self.first)
        self.draw()
        return {a: self.see(a) for a in self.agents}, {a: self.info(a) for a in self.agents}

    def draw(self):
        self.cue = int(self.rng.integers(2))

    def info(self, agent):
        return {}


class Shifts(Parallel):
    """`early` works steps 1 and 2 and terminates; `late` steps 4 and 5; `whole` all five, until the time limit.

    Each earns its wage for the action that the cue names. Action 2 is masked, and `odd` gives `late` other spaces.
    """

    possible_agents, first = ["early", "late", "whole", "never"], ["early", "whole"]
    wages = {"early": 1.0, "late": 10.0, "whole": 100.0}

    def __init__(self, odd=False, opaque=False, fault=None):
        self.odd, self.fault, self.held = odd, fault, iter(()) if opaque else None

    def observation_space(self, agent):
        return Dict(cue=Discrete(2), noise=Box(0, 9, (4,))) if self.odd and agent == "late" else Box(0, 9, (2,))

    def action_space(self, agent):
        return Box(-4, 4, (2,)) if self.odd and agent == "late" else Discrete(3)

    def see(self, agent):
        if self.odd and agent == "late":
            return {"cue": self.cue, "noise": np.ones(4, np.float32)}
        return np.array([self.cue, np.nan if self.fault == "nan" and self.t == 4 else self.t / 5], np.float32)

    def info(self, agent):
        return {"action_mask": np.array([1, int(self.t != 5), 0], np.int8), "hours": 1.0}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(a).contains(x) and (np.ndim(x) or x != 2) for a, x in actions.items()), actions
        rewards = {a: self.wages[a] * ((x[0] > 0 if np.ndim(x) else x) == self.cue) for a, x in actions.items()}
        self.t += 1
        self.draw()
        told = [*self.agents, *(["late"] if self.t == 3 else []), *(["stranger"] if self.fault == "stranger" else [])]
        terminated, truncated = {a: a == "early" and self.t == 2 for a in told}, dict.fromkeys(told, self.t == 5)
        self.agents = [a for a in told if not (terminated[a] or truncated[a])]
        return {a: self.see(a) for a in told}, rewards, terminated, truncated, {a: self.info(a) for a in told}


class Blind(Parallel):
    """Nobody sees the cue, which pays 10 whatever is done. It is in the state, for a central critic."""

    def __init__(self, count=2, length=1, absent=0):
        self.possible_agents = [f"agent_{i}" for i in range(count + absent)]
        self.first, self.length = self.possible_agents[:count], length

    def see(self, agent):
        return np.ones(2, np.float32)

    def state(self):
        return np.array([self.cue], np.float32)

    def step(self, actions):
        rewards, self.t = {a: 10.0 * self.cue + (x == 1) for a, x in actions.items()}, self.t + 1
        self.draw()
        self.agents = self.agents if self.t < self.length else []
        ends = dict.fromkeys(actions, not self.agents)
        return {a: self.see(a) for a in actions}, rewards, ends, dict.fromkeys(actions, False), {a: {} for a in actions}


class Apart(Blind):
    """Two agents that see the same are paid only for acting differently, which shared greedy nets cannot do."""

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, dict.fromkeys(actions, float(len(set(map(int, actions.values()))) == 2)), *rest


class Alone(Parallel):
    """CartPole, as one agent whose state is its observation."""

    possible_agents = ["only"]

    def __init__(self):
        self.env = gym.make("CartPole-v1")

    def observation_space(self, agent):
        return self.env.observation_space

    def action_space(self, agent):
        return self.env.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["only"]
        return {"only": self.env.reset(seed=seed)[0]}, {}

    def step(self, actions):
        return tuple({"only": x} for x in self.env.step(actions["only"]))


class Turns(Blind):
    def agent_iter(self):
        return iter(self.agents)
