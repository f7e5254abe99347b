"""Environments that differ in their spaces, masks and lives. Each refuses an action that it does not allow."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

LARGEST = np.finfo(np.float32).max
SPACES = {
    "vector": lambda: Box(-1, 1, (3,)),
    "float64": lambda: Box(-1, 1, (2, 2), np.float64),
    "scalar": lambda: Box(-1, 1, ()),
    "integers": lambda: Box(-3, 300, (2,), np.int32),
    "bytes": lambda: Box(0, 255, (4,), np.uint8),
    "discrete": lambda: Discrete(3),
    "start": lambda: Discrete(3, start=-5),
    "multi": lambda: MultiDiscrete([[2, 3], [4, 2]], np.int16, start=[[1, -1], [0, 300]]),
    "binary": lambda: MultiBinary([2, 3]),
    "nested": lambda: Dict(
        camera=Box(0, 255, (16, 16, 3), np.uint8),
        body=Dict(speed=Box(-1, 1, (2,)), parts=Tuple([Discrete(3, start=1)])),
    ),
    "hwc": lambda: Box(0, 255, (64, 64, 3), np.uint8),
    "chw": lambda: Box(0, 255, (3, 64, 64), np.uint8),
    "hw": lambda: Box(0, 255, (64, 64), np.uint8),
    "board": lambda: Box(0, 1, (10, 10, 4), bool),
    "unbounded": lambda: Box(-np.inf, np.inf, (2,)),
    "positive": lambda: Box(0, np.inf, (2,)),
    "largest": lambda: Box(-LARGEST, LARGEST, (2,)),
    "text": lambda: Text(4),
}


class Spaced(gym.Env):
    """Shows samples of any space, in episodes of 5 steps."""

    def __init__(self, sees="vector", does="discrete"):
        self.observation_space, self.action_space = SPACES[sees](), SPACES[does]()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action.dtype == self.action_space.dtype and np.isfinite(action).all(), repr(action)
        assert self.action_space.contains(np.asarray(action)), repr(action)
        self.t += 1
        return self.observation_space.sample(), float(np.tanh(np.sum(action))), self.t == 5, False, {}


class Masked(gym.Env):
    """Allows two of five choices, drawn afresh at each step and unrelated to what it shows."""

    observation_space = Box(-1, 1, (2,))

    def __init__(self, parts=0, empty_at=None, never=None):
        self.action_space = MultiDiscrete([5] * parts) if parts else Discrete(5)
        self.parts, self.empty_at, self.choices = parts, empty_at, [i for i in range(5) if i != never]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._show()

    def step(self, action):
        assert all(mask[a] for mask, a in zip(self.masks, np.ravel(action), strict=True)), "an illegal action"
        self.t += 1
        obs, info = self._show()
        return obs, 1.0, False, self.t == 6, info

    def _show(self):
        most = 0 if self.t == self.empty_at else 2
        allowed = [self.np_random.permutation(self.choices)[:most] for _ in range(self.parts or 1)]
        self.masks = tuple(np.isin(range(5), chosen).astype(np.int8) for chosen in allowed)
        obs = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return obs, {"action_mask": self.masks if self.parts else self.masks[0]}


class ThreeLives(gym.Env):
    """Each life lasts two steps and pays 10."""

    observation_space, action_space = Box(0, 6, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {"lives": 3}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), 10.0 * (self.t % 2), self.t == 6, False, {"lives": 3 - self.t // 2}


class Typed(Spaced):
    def __init__(self, count=1, rate=0.5, flag=True, label="a", size: int | None = None):
        super().__init__()


class OldGym(Spaced):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class Shifted(gym.ObservationWrapper):
    def __init__(self, env, by=0.0, times=1.0):
        super().__init__(env)
        self.by, self.times = by, times

    def observation(self, obs):
        return obs * self.times + self.by
