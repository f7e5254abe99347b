"""The parts of a constraint in any algorithm: a cost for each step, a critic of those costs, and a multiplier."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slm_lab.algorithm.base import Algorithm, MakeHead
from slm_lab.algorithm.constraints.costs import ABSENT, RunningCosts
from slm_lab.algorithm.constraints.limit import Limit
from slm_lab.algorithm.constraints.multiplier import Multiplier
from slm_lab.algorithm.parts.channels import RewardChannel
from slm_lab.algorithm.parts.meter import TrainingState
from slm_lab.algorithm.parts.reward_scale import LARGEST_RETURN, ReturnStatistics, RewardScale
from slm_lab.lib.batch import Batch, staying
from slm_lab.lib.columns import Column, InfoColumn
from slm_lab.net import Optimizer
from slm_lab.net.heads import start_near_zero


class CostCritic(TrainingState):
    """A net that predicts a constraint's discounted costs, in units of their own.

    It does not act, so checkpoints hold it and weight files do not. Its recurrent state rides beside the other nets'.
    """

    def __init__(self, algorithm: Algorithm, head: MakeHead, extra: int, changes: dict[str, Any]) -> None:
        super().__init__()
        choice = algorithm.setup.critic_net
        changes = {"batch_norm": False, "batch_renorm": False, "noisy": False} | changes
        keys = choice.keys.model_copy(update={key: changes[key] for key in changes if hasattr(choice.keys, key)})
        preprocess = algorithm.preprocess_for("cost_critic")
        self.net = choice._replace(keys=keys).make(preprocess, head, extra, state_start=algorithm.state_size)
        start_near_zero(self.net.head)
        algorithm.nets.append(self.net.to(algorithm.setup.device).eval())
        self.optimizer = Optimizer(self.net, keys)
        self.scale = RewardScale(LARGEST_RETURN).to(algorithm.setup.device)
        self.reward_scale = RewardScale(LARGEST_RETURN)  # fed only where the algorithm scales no rewards itself


class Constraint(RewardChannel):
    """Adds each step's cost to a rollout, and moves the multiplier by the episodes that end in it."""

    keys: Limit
    metrics = ("cost_value_loss",)

    def __init__(self, keys: Limit, algorithm: Algorithm, critic: CostCritic, response_frames: int) -> None:
        super().__init__(keys, algorithm)
        setup = algorithm.setup
        self.algorithm = algorithm
        self.critic = critic
        self.source = f"metric {keys.metric}"
        self.cost = f"cost {keys.metric}"
        self.columns = {self.cost: Column(is_summed=True)}
        algorithm.info_columns[self.source] = InfoColumn(Column(dtype="float64"), ABSENT, metric_path=keys.path)
        algorithm.add_module(f"cost_critic_{len(algorithm.reward_channels)}", critic)
        self.costs = RunningCosts(keys, setup.num_envs)
        self.multiplier = Multiplier(keys.bounds, response_frames, setup.num_envs)
        gamma = algorithm.dials.get("gamma")
        self.statistics = [
            ReturnStatistics(scale, gamma, setup.num_envs) for scale in (critic.scale, critic.reward_scale)
        ]
        self._dials = staying(torch.zeros(2, device=setup.device))

    @property
    def price(self) -> Tensor:
        """Returns the reward that a unit of the critic's output is worth."""
        return self._dials[0]

    @property
    def weight(self) -> Tensor:
        """Returns the absolute value of the multiplier."""
        return self._dials[1]

    @property
    def is_warming_up(self) -> bool:
        """Tells whether the policy is yet to act, so that its multiplier could change nothing."""
        return False

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        costs, episodes = self.costs(rollout, rollout.extras[self.source])
        of_costs, of_rewards = self.statistics
        of_costs(rollout._replace(reward=costs))
        if not self.setup.scales_rewards:
            of_rewards(rollout)
        self.multiplier.update(episodes, costs.size, steers=not self.is_warming_up)
        self._set_dials()
        self.critic.optimizer.follow_schedule(self.algorithm.frame, self.algorithm.rounds - self.algorithm.idle_rounds)
        return rollout.with_extras(**{self.cost: costs})

    def scaled_costs(self, batch: Batch[Tensor]) -> Tensor:
        return batch.extras[self.cost] / self.critic.scale.unit

    def ends(self, batch: Batch[Tensor]) -> Tensor:
        """Returns where no cost follows. A time limit settles a `last` value, and later changes would only undo it."""
        return batch.terminated | batch.truncated if self.keys.reduce == "last" else batch.terminated

    def settings(self) -> dict[str, float]:
        recent = self.multiplier.metric.mean if self.multiplier.length.mean else math.nan
        return {f"multiplier.{self.keys.metric}": abs(self.multiplier.value), f"recent.{self.keys.metric}": recent}

    def _set_dials(self) -> None:
        value = self.multiplier.value
        self._dials.copy_(torch.tensor([-value * float(self.critic.reward_scale.unit), abs(value)]))

    def state_dict(self) -> dict[str, Any]:
        return {
            "costs": self.costs.state_dict(),
            "multiplier": self.multiplier.state_dict(),
            "statistics": [statistics.state_dict() for statistics in self.statistics],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.costs.load_state_dict(state["costs"])
        self.multiplier.load_state_dict(state["multiplier"])
        for statistics, saved in zip(self.statistics, state["statistics"], strict=True):
            statistics.load_state_dict(saved)
        self._set_dials()
