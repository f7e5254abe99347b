"""The learners of several agents."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.multi_agent import MultiAgentAlgorithm
from slm_lab.build.factories import group_seed
from slm_lab.lib.batch import Batch
from slm_lab.memory.base import Request
from slm_lab.session.learner import Learner
from slm_lab.spec.model import Spec


class GroupLearner(Learner):
    """Learns for agents that share their nets. It takes no round on a rollout in which all of them were away."""

    def remember(self, rollout: Batch[np.ndarray], frame: int) -> bool:
        return super().remember(rollout, frame) and (self.memory.whole_episodes or bool(rollout.weight.any()))


class MultiAgentLearner:
    """Has a learner for each agent group, which gets its own columns of each rollout."""

    def __init__(self, algorithm: MultiAgentAlgorithm, learners: Sequence[Learner]) -> None:
        self.algorithm = algorithm
        self.learners = learners

    def load_dataset(self) -> None:
        pass  # a dataset is one agent's

    def reward_deviations(self) -> list[float]:
        return [deviation for learner in self.learners for deviation in learner.reward_deviations()]

    def request(self, frame: int) -> Request:
        return min(learner.request(frame) for learner in self.learners)

    def learn_from(self, rollout: Batch[np.ndarray], frame: int) -> bool:
        groups = zip(self.learners, self.algorithm.joint.columns, strict=True)
        trained = [learner.learn_from(columns.rollout(rollout), frame) for learner, columns in groups]
        self.algorithm.frame = frame
        self.algorithm.gradient_steps = sum(member.gradient_steps for member in self.algorithm.members)
        return any(trained)

    def cut_episodes(self) -> None:
        for learner in self.learners:
            learner.cut_episodes()

    def take_sizes(self) -> dict[str, float]:
        sizes = [learner.take_sizes() for learner in self.learners]
        return {name: max(group.get(name, 0.0) for group in sizes) for name in sizes[0]}

    def close(self) -> None:
        for learner in self.learners:
            learner.close()

    def state_dict(self) -> dict[str, Any]:
        return {f"group {i}": learner.state_dict() for i, learner in enumerate(self.learners)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for i, learner in enumerate(self.learners):
            learner.load_state_dict(state[f"group {i}"])


def make_learner(spec: Spec, algorithm: Algorithm, seed: int, scale_rewards: bool) -> Learner | MultiAgentLearner:
    if not isinstance(algorithm, MultiAgentAlgorithm):
        return (GroupLearner if spec.spaces.multi_agent else Learner)(spec, algorithm, seed, scale_rewards)
    groups = enumerate(zip(spec.groups, algorithm.members, strict=True))
    learners = [GroupLearner(group, member, group_seed(seed, i), scale_rewards) for i, (group, member) in groups]
    return MultiAgentLearner(algorithm, learners)
