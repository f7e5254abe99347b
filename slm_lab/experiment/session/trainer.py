"""What moves a session's frame count. The usual driver is the loop of one process: collect, remember, learn."""

import time
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.actor import Actor
from slm_lab.env import Envs
from slm_lab.experiment.session.collector import Collector, Finished
from slm_lab.experiment.session.rewards import RewardShaper
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import derive, restore_stream, torch_stream
from slm_lab.memory.base import Request
from slm_lab.spec.model import Spec

_MOST_STEPS = 256  # at a time, so that a long rollout still shows progress and hears Ctrl-C


def make_collector(spec: Spec, algorithm: Algorithm, seed: int) -> Collector:
    envs = Envs(spec.source, spec.spaces, spec.env.num_envs, training=True)
    envs.reset([derive(seed, "env", i) for i in range(envs.count)])
    actor = Actor(algorithm, envs.count, torch_stream(seed, "actions", algorithm.setup.device))
    return Collector(envs, actor, spec.env.name)


class Driver(ABC):
    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        self.spec, self.algorithm, self.seed = spec, algorithm, seed
        self.frame = 0
        self.finished: list[Finished] = []
        self.update_seconds = 0.0
        self.inexact: str | None = None  # why, after `load_state_dict`, its episodes had to start afresh
        self.starting = False  # whether it is still waiting for its processes' first work

    @abstractmethod
    def step(self, limit: int) -> None:
        """Do a little work toward frame `limit`."""

    @abstractmethod
    def close(self) -> None: ...

    def take_episodes(self) -> list[Finished]:
        finished, self.finished = self.finished, []
        return finished

    def add_frames(self, frames: int, finished: list[Finished]) -> None:
        """Count frames collected elsewhere, whose episodes are placed from the start of those frames."""
        self.finished += [episode._replace(frame=self.frame + episode.frame) for episode in finished]
        self.frame, self.starting = self.frame + frames, False

    def state_dict(self) -> dict[str, Any]:
        return {"frame": self.frame, "update_seconds": self.update_seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frame, self.update_seconds = state["frame"], state["update_seconds"]
        self.inexact = "they were in the processes of an asynchronous run"


class Learner(Driver):
    """Trains in this process, on rollouts from wherever a subclass gets them."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        super().__init__(spec, algorithm, seed)
        self.memory = spec.make_memory(algorithm, seed)

    def learn_from(self, rollout: Batch[np.ndarray], frame: int) -> None:
        algorithm, normalizer = self.algorithm, self.algorithm.preprocess.normalizer
        start = time.perf_counter() - algorithm.setup.compiler.seconds
        if normalizer:
            normalizer.absorb(rollout.obs[..., -self.spec.spaces.obs.frame_size :])
        if self.memory.add(rollout):
            algorithm.train_round(self.memory, frame)
            if name := algorithm.meter.first_not_finite():
                cause = "Try a lower learning rate, clip_grad_val, or normalised observations and rewards."
                raise RunError(f"training diverged: {name} is NaN or infinite at frame {frame}. {cause}")
            if normalizer:
                normalizer.publish()
        self.update_seconds += time.perf_counter() - algorithm.setup.compiler.seconds - start

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "memory": self.memory.state_dict(),
            "memory_stream": self.memory.rng.bit_generator.state,
            "update_stream": self.algorithm.setup.generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.memory.load_state_dict(state["memory"])
        self.memory.rng.bit_generator.state = state["memory_stream"]
        restore_stream(self.algorithm.setup.generator, state["update_stream"])


class Trainer(Learner):
    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int, acting: Algorithm | None = None) -> None:
        super().__init__(spec, algorithm, seed)
        self.shaper = RewardShaper(spec.env, algorithm.needs().gamma)
        self.collector = make_collector(spec, algorithm if acting is None else acting, seed)
        self._request = self.memory.request(0)
        if (normalizer := algorithm.preprocess.normalizer) and not normalizer.count:
            normalizer.centre_on(self.collector.envs.slots.frame)

    def step(self, limit: int) -> None:
        """Collect a little, never a whole vector step past `limit`, and train if that completes a round."""
        most_steps = min(-(-(limit - self.frame) // self.spec.env.num_envs), _MOST_STEPS)
        rollout = self.collector.collect(self._request, most_steps)
        self.frame = self.collector.frame
        if rollout is not None:
            self.shaper.shape(rollout)
            self.learn_from(rollout, self.frame)
            self._request = self.memory.request(self.frame)

    def take_episodes(self) -> list[Finished]:
        return self.collector.take_episodes()

    def close(self) -> None:
        self.collector.envs.close()

    def state_dict(self) -> dict[str, Any]:
        own = {"collector": self.collector.state_dict(), "shaper": self.shaper.state_dict()}
        return super().state_dict() | own | {"request": tuple(self._request)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._request = Request(*state["request"])
        self.collector.load_state_dict(state["collector"])
        self.shaper.load_state_dict(state["shaper"])
        self.inexact = self.collector.envs.restore(state["collector"]["envs"])
        seeds = [derive(self.seed, "env", i, self.frame) for i in range(self.spec.env.num_envs)]
        if self.inexact and not self.collector.restart(seeds):
            self.memory.cut()
