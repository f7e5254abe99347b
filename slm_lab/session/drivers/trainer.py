"""The drivers that learn in this process: from the rollouts of a source, or from a dataset alone."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.env.adapters.base import Inexact
from slm_lab.lib.batch import Batch
from slm_lab.memory.base import Request
from slm_lab.session.drivers.base import Driver
from slm_lab.session.late_rewards import LateRewards
from slm_lab.session.learner import Learner
from slm_lab.session.multi_agent import make_learner
from slm_lab.session.source import Source
from slm_lab.session.training_envs import Finished
from slm_lab.spec.model import Spec


class Trainer(Driver):
    """Collects rollouts from a source, and gives each to a learner."""

    offset = 0  # from its own frames to those that schedules follow: a worker's are those of its whole session

    def __init__(
        self, spec: Spec, algorithm: Algorithm, seed: int, make_source: Callable[[Spec, Algorithm, int], Source]
    ) -> None:
        self.compiler = algorithm.setup.compiler
        self.source = make_source(spec, algorithm, seed)
        self.envs = self.source.envs
        try:
            self.learner = make_learner(spec, algorithm, seed, scale_rewards=not self.source.scales_rewards)
        except BaseException:
            self.source.close()
            raise
        self.starting = self.source.starting or bool(spec.dataset)
        self._request = self.learner.request(0)
        self._late_rewards = LateRewards(spec) if spec.spaces.multi_agent else None

    def step(self, limit: int) -> None:
        if self.starting and not self.frame:  # after a resume, the memory has come back with the dataset in it
            self.learner.load_dataset()
        rollout = self.source.collect(self._request, limit - self.frame)
        self.frame = self.source.frame
        self.starting = self.source.starting
        if rollout is None:
            return
        if self._late_rewards:
            for settled, frame in self._late_rewards.settle(rollout, self.frame):
                self.learn_from(settled, frame)
        else:
            self.learn_from(rollout, self.frame + self.offset)
        self._request = self.learner.request(self.frame + (self.envs.idle_rows if self.envs else 0))

    def learn_from(self, rollout: Batch[np.ndarray], frame: int) -> None:
        start = time.perf_counter() - self.compiler.seconds
        if self.learner.learn_from(rollout, frame):
            self.source.after_round()
        self.update_seconds += time.perf_counter() - self.compiler.seconds - start

    def take_episodes(self) -> list[Finished]:
        return self.source.take_episodes()

    def take_sizes(self) -> dict[str, float]:
        return self.learner.take_sizes()

    def reward_deviations(self) -> list[float]:
        return self.learner.reward_deviations()

    def state_dict(self) -> dict[str, Any]:
        return {
            "learner": self.learner.state_dict(),
            "source": self.source.state_dict(),
            "request": tuple(self._request),
            "late_rewards": self._late_rewards.state_dict() if self._late_rewards else None,
            "update_seconds": self.update_seconds,
        }

    def restore(self, state: dict[str, Any]) -> Inexact | None:
        self.learner.load_state_dict(state["learner"])
        self._request = Request(*state["request"])
        if self._late_rewards:
            self._late_rewards.load_state_dict(state["late_rewards"])
        self.update_seconds = state["update_seconds"]
        return self._restore_source(state["source"])

    def _restore_source(self, state: dict[str, Any]) -> Inexact | None:
        inexact = self.source.restore(state)
        self.frame = self.source.frame
        if inexact and not self.source.mid_rollout:
            if self._late_rewards and self._late_rewards.held:
                self._late_rewards.cut()
            else:
                self.learner.cut_episodes()
        return inexact

    def paused(self) -> AbstractContextManager[None]:
        assert self.envs
        return self.envs.closed(partial(self._restore_source, self.source.state_dict()))

    def close(self) -> None:
        self.source.close()
        self.learner.close()


class OfflineTrainer(Driver):
    """Trains on a dataset, with no environment. A frame is one round, of one gradient step."""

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

    def reward_deviations(self) -> list[float]:
        return self.learner.reward_deviations()

    def state_dict(self) -> dict[str, Any]:
        return {"learner": self.learner.state_dict(), "frame": self.frame, "update_seconds": self.update_seconds}

    def restore(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state["learner"])
        self.frame = state["frame"]
        self.update_seconds = state["update_seconds"]

    def close(self) -> None:
        self.learner.close()
