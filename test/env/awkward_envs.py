"""One plain environment, and variants that each go wrong in one way."""

import fcntl
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

SHARED = {}


class Plain(gym.Env):
    """Name the sign of a number, ten times."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)
    steps = resets = 0

    def __init__(self, pay=1.0, length=10):
        self.pay, self.length = pay, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.x, self.resets = 0, self.draw(), self.resets + 1
        return self.look(), {}

    def step(self, action):
        reward = self.reward(action)
        self.t, self.x, self.steps = self.t + 1, self.draw(), self.steps + 1
        return self.look(), reward, self.t == self.length, False, {}

    def draw(self):
        return self.np_random.uniform(-1, 1)

    def look(self):
        return np.array([self.x], np.float32)

    def reward(self, action):
        return self.pay * (action == (self.x > 0))


class Flat(Plain):
    def reward(self, action):
        return self.pay


class DrawsFromGlobals(Plain):
    def draw(self):
        return random.random() - np.random.random()


class OwnGenerator(Plain):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng()

    def draw(self):
        return self.rng.uniform(-1, 1)


class SeedsGlobalsWithNone(Plain):
    """Its episodes are longer than any check plays."""

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        self.length = 10**6
        return super().reset(seed=seed)

    def reward(self, action):
        return np.random.random()


class DrawsItsTask(Plain):
    def __init__(self):
        super().__init__(pay=np.random.random())


class WalksASet(Plain):
    def reward(self, action):
        return list({f"depot {i}" for i in range(1000)}).index("depot 0")


class KeepsItsBalance(Plain):
    def reward(self, action):
        return self.steps / 100


class GetsHarderLate(Plain):
    def reward(self, action):
        return 1.0 if self.resets < 200 else 0.5


class EvaluatedAtItsLastLevel(Flat):
    """The manual's way to keep a curriculum to training."""

    def reset(self, *, seed=None, options=None):
        self.pay = 3 if seed is not None else min(self.resets // 20, 3)
        return super().reset(seed=seed)


class ClockInTheModule(Plain):
    """Each copy has its own clock, and keeps it where no snapshot looks."""

    def reset(self, **options):
        SHARED[id(self)] = 0
        return super().reset(**options)

    def reward(self, action):
        SHARED[id(self)] += 1
        return SHARED[id(self)]


class ClosesTheEngine(Flat):
    def __init__(self):
        super().__init__()
        SHARED["open"] = True

    def close(self):
        SHARED["open"] = False

    def reward(self, action):
        return float(SHARED["open"])


class StartsOnce(Flat):
    def __init__(self):
        super().__init__()
        if SHARED.setdefault("engine", self) is not self:
            raise RuntimeError("the engine cannot be started twice")


class TalksThroughAFile(Plain):
    def reset(self, **options):
        Path("clock.txt").write_text("0")
        return super().reset(**options)

    def reward(self, action):
        Path("clock.txt").write_text(str(clock := int(Path("clock.txt").read_text()) + 1))
        return float(clock == self.t + 1)


class WaitsForItsLicence(Flat):
    def __init__(self):
        super().__init__()
        self.lock = Path("licence").open("w")  # noqa: SIM115
        fcntl.flock(self.lock, fcntl.LOCK_EX)

    def close(self):
        self.lock.close()


class NestedBytes(Plain):
    observation_space = Dict({"deep": Tuple([Discrete(2), Box(0, 9, (32,), np.uint8)]), "level": Box(0, 1, (1,))})

    def look(self):
        first = np.zeros(32, np.uint8) if self.t == 0 else np.full(32, -0.5)
        return {"deep": (1, first), "level": np.zeros(1, np.float32)}


class NestedStrays(Plain):
    observation_space = Dict({"cell": MultiDiscrete([3, 3])})

    def look(self):
        return {"cell": np.array([0, self.t])}


class NoneIsMinusOne(Plain):
    observation_space = Discrete(2)

    def look(self):
        return -1 if self.t == 0 else int(self.x > 0)


class LeavesItsRangeLate(Plain):
    def look(self):
        return np.array([7 if self.steps > 700 and self.t == 5 else self.x], np.float32)


class FailsAtRandom(Plain):
    def reward(self, action):
        return 1 / (3 - self.t)


class NeedsVariety(Plain):
    """Only a change of action pays, and nothing shows the last one."""

    last = None

    def look(self):
        return np.zeros(1, np.float32)

    def reward(self, action):
        changed, self.last = self.t > 0 and action != self.last, action
        return float(changed)


class EditsItsFile(Flat):
    """Stands for a user who saves the file while the run goes on."""

    def __init__(self, text=None):
        super().__init__(pay=5.0)
        if Path("out").exists():
            Path(__file__).write_text(text or Path(__file__).read_text().replace("pay=5.0", "pay=500.0"))


class PaysLateFromASharedLedger(Plain):
    def __init__(self):
        super().__init__(length=300)

    def reset(self, **options):
        SHARED["ledger"] = 0
        return super().reset(**options)

    def reward(self, action):
        SHARED["ledger"] += 1
        return SHARED["ledger"] * (self.t == 299)


class DaysInTurn(Plain):
    def __init__(self, days=5, length=8):
        super().__init__(length=length)
        self.days = days

    def reward(self, action):
        return self.resets % self.days * (self.t == self.length - 1)


class SharedAndNoisy(OwnGenerator):
    def reset(self, **options):
        SHARED["clock"] = 0
        return super().reset(**options)

    def reward(self, action):
        SHARED["clock"] += 1
        return float(SHARED["clock"] == self.t + 1)


class AddsItsMask(Plain):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.array([0, -np.inf])}


class ListsLegalActions(Plain):
    def legal_actions(self):
        return [0]


class Swapped(Plain):
    def step(self, action):
        obs, _, over, *rest = super().step(action)
        return obs, over, 1.0, *rest


class OldReset(Plain):
    def reset(self):
        return super().reset()[0]


class HoldsATableAndAModel(Plain):
    def __init__(self):
        import pandas as pd
        import torch

        super().__init__()
        self.table, self.total = pd.DataFrame({"price": np.arange(10.0)}), torch.zeros(1)
        self.model = torch.nn.Linear(1, 1, bias=False)
        self.model.weight.data.fill_(0.5)

    def reward(self, action):
        self.total = self.model(self.total).detach() + float(action)
        return self.table.price[self.t] * self.total.item()


class DimPixels(Plain):
    observation_space = Box(0, 255, (8, 8), np.uint8)

    def look(self):
        return np.full((8, 8), 0.5)
