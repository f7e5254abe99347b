"""What moves a session's frame count. The usual driver is the data path: source, transforms, memory, algorithm."""

import logging
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.untrained import untrained_notices
from slm_lab.experiment.session.gauges import Inputs
from slm_lab.experiment.session.source import Finished, Source
from slm_lab.experiment.session.transforms import transformed, transforms_for
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import restore_stream
from slm_lab.memory.base import Request
from slm_lab.spec.model import Spec

logger = logging.getLogger(__name__)


class Driver(Protocol):
    frame: int
    update_seconds: float
    starting: bool  # whether it is still waiting for other processes' first work

    def step(self, limit: int) -> None:
        """Do a little work toward frame `limit`."""

    def take_episodes(self) -> list[Finished]: ...

    def take_sizes(self) -> dict[str, float]:
        """Of what the nets have been given, for a row of the training table."""

    def state_dict(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> str | None:
        """Go on from a state dict. Returns the reason if its episodes had to start afresh."""

    def close(self) -> None: ...


class Trainer:
    def __init__(
        self, spec: Spec, algorithm: Algorithm, seed: int, make_source: Callable[[Spec, Algorithm, int], Source]
    ) -> None:
        self.algorithm, self.memory = algorithm, spec.make_memory(algorithm, seed)
        self.source = make_source(spec, algorithm, seed)
        self.transforms = transforms_for(spec, algorithm, scale_rewards=not self.source.scales_rewards)
        self.frame, self.update_seconds, self.starting = 0, 0.0, self.source.starting
        self._request, self._has_trained = self.memory.request(0), False
        self.inputs = Inputs(algorithm)

    def step(self, limit: int) -> None:
        rollout = self.source.collect(self._request, limit - self.frame)
        self.frame, self.starting = self.source.frame, self.source.starting
        if rollout is not None:
            self.learn_from(rollout, self.frame)
            self._request = self.memory.request(self.frame + self.source.idle_rows)

    def learn_from(self, rollout: Batch[np.ndarray], frame: int) -> None:
        compiler, transforms = self.algorithm.setup.compiler, self.transforms.values()
        start = time.perf_counter() - compiler.seconds
        for transform in transforms:
            rollout = transformed(rollout, transform)
        if frame >= self.inputs.next_look:
            self.inputs.look_at(rollout, frame)
        if self.memory.add(rollout):
            if not torch.is_grad_enabled():  # an environment's `step` has turned them off, for a model of its own
                torch.set_grad_enabled(True)
            self.algorithm.train_round(self.memory, frame)
            self._check_round(frame)
            for transform in transforms:
                transform.after_round()
            self.source.after_round()
        self.update_seconds += time.perf_counter() - compiler.seconds - start

    def _check_round(self, frame: int) -> None:
        if name := self.algorithm.meter.first_not_finite():
            cause = "Try a lower learning rate, clip_grad_val, or normalised observations and rewards."
            raise RunError(f"training diverged: {name} is NaN or infinite at frame {frame}. {cause}")
        if not self._has_trained and self.algorithm.gradient_steps:
            self._has_trained = True
            for notice in untrained_notices(self.algorithm):  # the plan cannot see layers made on first use
                logger.warning(notice)

    def take_episodes(self) -> list[Finished]:
        return self.source.take_episodes()

    def take_sizes(self) -> dict[str, float]:
        return self.inputs.drain() if self.algorithm.has_nets else {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "source": self.source.state_dict(),
            "transforms": {name: transform.state_dict() for name, transform in self.transforms.items()},
            "memory": self.memory.state_dict(),
            "inputs": self.inputs.state_dict(),
            "request": tuple(self._request),
            "memory_stream": self.memory.rng.bit_generator.state,
            "update_stream": self.algorithm.setup.generator.get_state(),
            "update_seconds": self.update_seconds,
        }

    def restore(self, state: dict[str, Any]) -> str | None:
        self.memory.load_state_dict(state["memory"])
        self.source.load_state_dict(state["source"])
        for name, transform in self.transforms.items():
            transform.load_state_dict(state["transforms"][name])
        if "inputs" in state:
            self.inputs.load_state_dict(state["inputs"])
        self.memory.rng.bit_generator.state = state["memory_stream"]
        restore_stream(self.algorithm.setup.generator, state["update_stream"])
        self.frame, self.update_seconds = self.source.frame, state["update_seconds"]
        self._request = Request(*state["request"])
        return self.mend_episodes()

    def mend_episodes(self) -> str | None:
        """After the source's environments have been restored. Returns the reason if its episodes started afresh."""
        if self.source.inexact and not self.source.mid_rollout:
            self.memory.cut()
        return self.source.inexact

    def close(self) -> None:
        self.source.close()
