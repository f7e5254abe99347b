"""Tiny tasks for the off-policy corrections and for runs of several processes."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
from probes import Constant, Probe

# For each state and action. A time limit cuts the task, which never ends by itself.
NEXT_STATE = np.array([[0, 1], [0, 2], [1, 2]])
REWARD = np.array([[0.0, 0.5], [-1.0, 0.0], [0.0, 2.0]])


class Table(Probe):
    """Three states, shown one-hot, so that a net without hidden layers is a table."""

    size, length, time_limit = 3, 6, True

    def begin(self):
        self.state = int(self.np_random.integers(3))

    def observe(self):
        return np.arange(3) == self.state

    def pay(self, action):
        reward, self.state = REWARD[self.state, action], NEXT_STATE[self.state, action]
        return float(reward)


class Watched(Constant):
    """Adds a byte to a file named after its process for each step, and makes a second file when it is closed."""

    folder, steps = None, 0

    def pay(self, action):
        self.steps += 1
        with Path(self.folder, f"{os.getpid()}.steps").open("a") as file:
            file.write(".")
        return 1.0

    def close(self):
        if self.steps:
            Path(self.folder, f"{os.getpid()}.closed").touch()


class Doomed(Watched):
    """Goes wrong in the first process that reaches step 40, or `always` in each, but never in `spared`."""

    fault = spared = None
    always = False

    def pay(self, action):
        reward = super().pay(action)
        if self.steps != 40 or os.getpid() == self.spared:
            return reward
        try:
            Path(self.folder, "doomed").mkdir(exist_ok=self.always)
        except FileExistsError:
            return reward
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "sys.exit":
            sys.exit("no licence")
        raise (ConnectionResetError if self.fault == "connection" else ValueError)("the simulator is gone")
