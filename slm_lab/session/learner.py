"""The data path after the source: transforms, a memory and an algorithm."""

import logging
from typing import Any

import numpy as np
import torch

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.untrained import untrained_notices
from slm_lab.build.dataset import refuse_other_data
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import restore_stream
from slm_lab.session.dataset import rollouts_of
from slm_lab.session.gauges import Inputs
from slm_lab.session.transforms import transformed, transforms_for
from slm_lab.spec.model import Spec

logger = logging.getLogger(__name__)


class Learner:
    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int, scale_rewards: bool) -> None:
        self.spec, self.algorithm, self.memory = spec, algorithm, spec.make_memory(algorithm, seed)
        self.transforms = transforms_for(spec, algorithm, scale_rewards)
        self.inputs, self._has_trained, self._may_be_away = Inputs(algorithm), False, bool(spec.spaces.team)

    def preload(self) -> None:
        """The dataset's steps take the same way as any others, so they are scaled alike and count in statistics."""
        refuse_other_data(self.spec)
        for rollout in rollouts_of(self.spec.dataset or "", self.algorithm.needs(), self.algorithm.info_columns):
            self._remember(rollout, 0)
        self._after_round()

    def learn_from(self, rollout: Batch[np.ndarray], frame: int) -> bool:
        """Returns whether it trained. An empty rollout asks for a round on what the memory holds."""
        if rollout.reward.size and not self._remember(rollout, frame):
            return False
        if self._may_be_away and not (rollout.weight.any() or self.memory.whole_episodes):
            return False
        if not torch.is_grad_enabled():  # an environment's `step` has turned them off, for a model of its own
            torch.set_grad_enabled(True)
        self.algorithm.train_round(self.memory, frame)
        self._check_round(frame)
        self._after_round()
        return True

    def _remember(self, rollout: Batch[np.ndarray], frame: int) -> bool:
        for transform in self.transforms.values():
            rollout = transformed(rollout, transform)
        if frame >= self.inputs.next_look:
            self.inputs.look_at(rollout, frame)
        return self.memory.add(rollout)

    def _after_round(self) -> None:
        for transform in self.transforms.values():
            transform.after_round()

    def _check_round(self, frame: int) -> None:
        if name := self.algorithm.meter.first_not_finite():
            cause = "Try a lower learning rate, clip_grad_val, or normalised observations and rewards."
            raise RunError(f"training diverged: {name} is NaN or infinite at frame {frame}. {cause}")
        if not self._has_trained and self.algorithm.gradient_steps:
            self._has_trained = True
            for notice in untrained_notices(self.algorithm):  # the plan cannot see layers made on first use
                logger.warning(notice)

    def state_dict(self) -> dict[str, Any]:
        return {
            "transforms": {name: transform.state_dict() for name, transform in self.transforms.items()},
            "memory": self.memory.state_dict(),
            "inputs": self.inputs.state_dict(),
            "memory_stream": self.memory.rng.bit_generator.state,
            "update_stream": self.algorithm.setup.generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.memory.load_state_dict(state["memory"])
        for name, transform in self.transforms.items():
            transform.load_state_dict(state["transforms"][name])
        if "inputs" in state:
            self.inputs.load_state_dict(state["inputs"])
        self.memory.rng.bit_generator.state = state["memory_stream"]
        restore_stream(self.algorithm.setup.generator, state["update_stream"])
