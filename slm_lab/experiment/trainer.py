"""The loop of one process: collect, remember, learn."""

import time
from typing import Any

import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.actor import Actor
from slm_lab.env import Envs
from slm_lab.experiment.collector import Collector, Finished
from slm_lab.experiment.rewards import RewardShaper
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import derive, torch_stream
from slm_lab.spec.model import Spec

_MOST_STEPS = 256  # at a time, so that a long rollout still shows progress and hears Ctrl-C


def make_collector(spec: Spec, algorithm: Algorithm, seed: int) -> Collector:
    envs = Envs(spec.source, spec.spaces, spec.env.num_envs, training=True)
    envs.reset([derive(seed, "env", i) for i in range(envs.count)])
    actor = Actor(algorithm, envs.count, torch_stream(seed, "actions", algorithm.setup.device))
    return Collector(envs, actor, spec.env.name)


class Trainer:
    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        self.spec, self.algorithm = spec, algorithm
        self.memory = spec.make_memory(algorithm, seed)
        self.shaper = RewardShaper(spec.env, algorithm.needs().gamma)
        self.collector = make_collector(spec, algorithm, seed)
        self.update_seconds = 0.0
        self._rollout_start = 0
        if (normalizer := algorithm.preprocess.normalizer) and not normalizer.count:
            normalizer.centre_on(self.collector.envs.slots.frame)

    @property
    def frame(self) -> int:
        return self.collector.frame

    def step(self, limit: int) -> None:
        """Collect a little, never a whole vector step past frame `limit`, and train if that completes a round."""
        most_steps = min(-(-(limit - self.frame) // self.spec.env.num_envs), _MOST_STEPS)
        rollout = self.collector.collect(self.memory.request(self._rollout_start), most_steps)
        if rollout is not None:
            self._rollout_start = self.frame
            self.shaper.shape(rollout)
            self.learn_from(rollout, self.frame)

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

    def take_episodes(self) -> list[Finished]:
        finished, self.collector.finished = self.collector.finished, []
        return finished

    def close(self) -> None:
        self.collector.envs.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "rollout_start": self._rollout_start,
            "collector": self.collector.state_dict(),
            "shaper": self.shaper.state_dict(),
            "memory": self.memory.state_dict(),
            "memory_stream": self.memory.rng.bit_generator.state,
            "update_stream": self.algorithm.setup.generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rollout_start = state["rollout_start"]
        self.collector.load_state_dict(state["collector"])
        self.shaper.load_state_dict(state["shaper"])
        self.memory.load_state_dict(state["memory"])
        self.memory.rng.bit_generator.state = state["memory_stream"]
        self.algorithm.setup.generator.set_state(state["update_stream"])
