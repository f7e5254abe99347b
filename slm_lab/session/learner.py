"""The data path after the source: transforms, a memory and an algorithm."""

from typing import Any

import numpy as np
import torch

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.parts.untrained import untrained_notices
from slm_lab.build.dataset import refuse_other_data
from slm_lab.build.factories import make_memory
from slm_lab.data.declared import held_out
from slm_lab.data.rollouts import rollouts_of
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import Diverged
from slm_lab.lib.notices import notify
from slm_lab.lib.seeds import restore_stream
from slm_lab.memory.base import Request
from slm_lab.session.gauges import InputSizes
from slm_lab.session.transforms import RewardScaling, transformed, transforms_for
from slm_lab.spec.model import Spec


class Learner:
    """Passes rollouts through the transforms into the memory, and trains the algorithm when the memory says so."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int, scale_rewards: bool = True) -> None:
        self.spec = spec
        self.algorithm = algorithm
        self.memory = make_memory(spec, algorithm, seed)
        self.transforms = transforms_for(spec, algorithm, scale_rewards)
        self.inputs = InputSizes(algorithm)
        self._has_trained = False

    def load_dataset(self) -> None:
        """Passes the spec's dataset, if any, along the same path as other steps: they are scaled and counted alike."""
        if self.spec.dataset:
            refuse_other_data(self.spec)
            kept_back = () if self.spec.has_simulator else held_out(self.spec.dataset)
            needs = self.algorithm.needs()
            for rollout in rollouts_of(self.spec.dataset, needs, self.algorithm.info_columns, kept_back):
                self.remember(rollout, 0)
            self._after_round()

    def reward_deviations(self) -> list[float]:
        scaling = self.transforms.get("rewards")
        is_divided = self.spec.env.normalize_reward is True
        return [scaling.deviation] if is_divided and isinstance(scaling, RewardScaling) else []

    def request(self, frame: int) -> Request:
        return self.memory.request(frame)

    def learn_from(self, rollout: Batch[np.ndarray], frame: int) -> bool:
        """Remembers a rollout, and trains if a round is then due. Returns whether it trained."""
        if not self.remember(rollout, frame):
            return False
        self.train(frame)
        return True

    def train(self, frame: int) -> None:
        if not torch.is_grad_enabled():  # an environment's `step` has turned them off, for a model of its own
            torch.set_grad_enabled(True)
        self.algorithm.train_round(self.memory, frame)
        diverged = self.algorithm.meter.first_not_finite()
        if diverged:
            hint = "Try a lower learning rate, clip_grad_val, or normalised observations and rewards."
            raise Diverged(f"training diverged: {diverged} is NaN or infinite at frame {frame}. {hint}")
        if not self._has_trained and self.algorithm.gradient_steps:
            self._has_trained = True
            for text in untrained_notices(self.algorithm):  # the plan cannot see layers made on first use
                notify(text)
        self._after_round()

    def cut_episodes(self) -> None:
        """Ends the memory's running episodes as at a time limit."""
        self.memory.cut()

    def take_sizes(self) -> dict[str, float]:
        return self.inputs.drain() if self.algorithm.has_nets else {}

    def close(self) -> None:
        if self.memory.needs.goal_reward:
            self.memory.needs.goal_reward.close()

    def remember(self, rollout: Batch[np.ndarray], frame: int) -> bool:
        """Passes a rollout through the transforms to the memory. Returns whether a round is due."""
        for transform in self.transforms.values():
            rollout = transformed(rollout, transform)
        if frame >= self.inputs.next_look:
            self.inputs.look_at(rollout, frame)
        return self.memory.add(rollout)

    def _after_round(self) -> None:
        for transform in self.transforms.values():
            transform.after_round()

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
        self.inputs.load_state_dict(state["inputs"])
        self.memory.rng.bit_generator.state = state["memory_stream"]
        restore_stream(self.algorithm.setup.generator, state["update_stream"])
