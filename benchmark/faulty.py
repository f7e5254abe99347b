"""Tasks and wrappers for benchmark/diagnoses.py."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Scaled(gym.Wrapper):
    def __init__(self, env, obs=1.0, reward=1.0):
        super().__init__(env)
        self.obs_scale = obs
        self.reward_scale = reward
        self.observation_space = Box(-np.inf, np.inf, env.observation_space.shape)

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return self.scaled(obs), info

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return self.scaled(obs), reward * self.reward_scale, *rest

    def scaled(self, obs):
        return (obs * self.obs_scale).astype(np.float32)


class Task(gym.Env):
    """A subclass defines `start`, `observe` and `advance`, which returns a reward. Episodes end at a time limit."""

    steps = 50

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.info = {}
        self.start(self.np_random)
        return np.array(self.observe(), np.float32), {}

    def step(self, action):
        self.time += 1
        reward = self.advance(action, self.np_random)
        return np.array(self.observe(), np.float32), float(reward), False, self.time >= self.steps, self.info


class Reach(Task):
    """Steer a point to a goal. A `sparse` one pays only within that distance."""

    observation_space = Box(-2, 2, (4,))

    def __init__(self, discrete=False, sparse=None):
        self.action_space = Discrete(4) if discrete else Box(-1, 1, (2,))
        self.discrete = discrete
        self.sparse = sparse

    def start(self, rng):
        self.state = rng.uniform(-1, 1, 4)

    def observe(self):
        return self.state

    def advance(self, action, rng):
        move = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)][action] if self.discrete else action)
        self.state[:2] = np.clip(self.state[:2] + 0.1 * move, -2, 2)
        distance = np.hypot(*(self.state[:2] - self.state[2:]))
        return -distance if self.sparse is None else distance < self.sparse


class Catch(Task):
    """Move a paddle under each of three balls, which fall for eight steps."""

    steps = 24
    observation_space = Box(-1, 1, (3,))
    action_space = Discrete(3)

    def __init__(self, pays=True):
        self.pays = pays

    def start(self, rng):
        self.paddle = 0
        self.ball = rng.integers(-3, 4)

    def observe(self):
        return self.paddle / 3, self.ball / 3, self.time % 8 / 8

    def advance(self, action, rng):
        self.paddle = min(max(self.paddle + action - 1, -3), 3)
        if self.time % 8:
            return 0
        is_caught = self.paddle == self.ball
        self.ball = rng.integers(-3, 4)
        return self.pays and is_caught


class Dock(Task):
    """Bring a mass to rest at the origin. A `sparse` one pays only within that distance."""

    steps = 60
    observation_space = Box(-3, 3, (2,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, sparse=None):
        self.sparse = sparse

    def start(self, rng):
        self.state = rng.uniform(-1, 1, 2)

    def observe(self):
        return self.state

    def advance(self, action, rng):
        self.state = np.clip(self.state + 0.15 * np.array([self.state[1], action[0]]), -3, 3)
        distance = np.hypot(*self.state)
        return -distance if self.sparse is None else distance < self.sparse


class Heater(Task):
    """Hold a room at 20 degrees with little fuel. A `misled` one is rewarded for warmth."""

    observation_space = Box(-50, 100, (2,))
    action_space = Discrete(3)

    def __init__(self, misled=False):
        self.misled = misled

    def start(self, rng):
        self.inside = rng.uniform(16, 24)
        self.outside = rng.uniform(5, 15)

    def observe(self):
        return self.inside, self.outside

    def advance(self, action, rng):
        self.inside += action + 0.1 * (self.outside - self.inside) + rng.normal(0, 0.2)
        discomfort = abs(self.inside - 20)
        self.info = {"cost": 10 * discomfort + action, "limited": discomfort}
        return self.inside if self.misled else -discomfort - 0.1 * action


class Counter(Task):
    """Open up to four tills for a queue, whose arrivals drift. A `misled` one is rewarded for saving wages alone."""

    steps = 40
    observation_space = Box(0, 30, (2,))
    action_space = Discrete(5)

    def __init__(self, misled=False):
        self.misled = misled

    def start(self, rng):
        self.queue = rng.integers(6)
        self.rate = rng.uniform(1, 6)

    def observe(self):
        return self.queue, self.rate

    def advance(self, action, rng):
        self.queue = min(max(self.queue + rng.poisson(self.rate) - 2 * action, 0), 30)
        self.rate = min(max(self.rate + rng.normal(0, 0.3), 1), 6)
        wages = 3 * action
        self.info = {"cost": wages + self.queue, "limited": self.queue}
        return -wages if self.misled else -np.sqrt(wages + self.queue)


class Sort(Task):
    """Send each parcel down the chute of its largest reading. One that never `pays` has lost its reward."""

    steps = 20
    observation_space = Box(0, 1, (4,))
    action_space = Discrete(4)

    def __init__(self, pays=True):
        self.pays = pays

    def start(self, rng):
        self.readings = rng.random(4)

    def observe(self):
        return self.readings

    def advance(self, action, rng):
        is_right = action == self.readings.argmax()
        self.start(rng)
        return self.pays and is_right


class Track(Task):
    """Follow a target that wanders, against a steady wind. A `sparse` one pays only within that distance."""

    steps = 40
    observation_space = Box(-10, 10, (3,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, sparse=None):
        self.sparse = sparse

    def start(self, rng):
        self.place, self.target, self.wind = rng.uniform(-1, 1, 3)

    def observe(self):
        return self.place, self.target, self.wind

    def advance(self, action, rng):
        self.place = min(max(self.place + 0.3 * action[0] + 0.1 * self.wind, -10), 10)
        self.target = 0.95 * self.target + rng.normal(0, 0.1)
        distance = abs(self.place - self.target)
        return -distance if self.sparse is None else distance < self.sparse


class Pair:
    """Two agents, each at its own instance of a task. If they are `opposed`, each gains what the other loses."""

    def __init__(self, task, opposed=False):
        self.possible_agents = ["left", "right"]
        self.envs = {agent: globals()[task]() for agent in self.possible_agents}
        self.opposed = opposed

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = np.random.default_rng(seed).integers(2**31, size=2).tolist()
        return {agent: env.reset(seed=seeds.pop())[0] for agent, env in self.envs.items()}, {}

    def step(self, actions):
        steps = [self.envs[agent].step(actions[agent]) for agent in self.agents]
        columns = [dict(zip(self.agents, column, strict=True)) for column in zip(*steps, strict=True)]
        observations, rewards, terminations, truncations, infos = columns
        if self.opposed:
            lead = rewards["left"] - rewards["right"]
            rewards = {"left": lead, "right": -lead}
        if truncations["left"]:
            self.agents = []
        return observations, rewards, terminations, truncations, infos
