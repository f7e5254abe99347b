"""Learning from a dataset alone."""

import time
from typing import Any

from slm_lab.algorithm import Algorithm
from slm_lab.session.drivers.base import Driver
from slm_lab.session.learner import Learner
from slm_lab.spec.model import Spec


class OfflineTrainer(Driver):
    """Has no environment. A frame is one round, of one gradient step."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        self.compiler = algorithm.setup.compiler
        self.learner = Learner(spec, algorithm, seed)
        self.starting = True

    def step(self, limit: int) -> None:
        if not self.frame:  # after a resume, the memory has come back with the dataset in it
            self.learner.load_dataset()
        self.starting = False
        self.frame += 1
        start = time.perf_counter() - self.compiler.seconds
        self.learner.train(self.frame)
        self.update_seconds += time.perf_counter() - self.compiler.seconds - start

    def take_sizes(self) -> dict[str, float]:
        return self.learner.take_sizes()

    def state_dict(self) -> dict[str, Any]:
        return {"learner": self.learner.state_dict(), "frame": self.frame, "update_seconds": self.update_seconds}

    def restore(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state["learner"])
        self.frame = state["frame"]
        self.update_seconds = state["update_seconds"]

    def close(self) -> None:
        self.learner.close()
