"""Self-imitation learning (Oh et al. 2018): a part that two presets add to ActorCritic and to PPO."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from slm_lab.algorithm.keys import AlgorithmKeys, Defaults, DefaultsContext, merged
from slm_lab.algorithm.policy_gradient.actor_critic import ActorCritic
from slm_lab.algorithm.policy_gradient.keys import ActorCriticKeys
from slm_lab.algorithm.policy_gradient.ppo import PPOKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Repeats
from slm_lab.memory import Memory
from slm_lab.memory.imitation import IMITATING, Imitation
from slm_lab.net import descend, training


def imitation_losses(log_prob: Tensor, excess: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the policy's loss and the critic's (Oh et al. 2018, eq. 2 and 3). `excess` [T, B] is (R - V)+."""
    return weighted_mean(-log_prob * excess.detach(), weight), weighted_mean(excess.square(), weight) / 2


class SelfImitation:
    """After each round, replays the past steps whose returns beat the critic's present values."""

    metrics: ClassVar[tuple[str, ...]] = ("sil_loss",)
    memory_forms: ClassVar[Mapping[str, type[Memory]]] = IMITATING

    def __init__(self, algorithm: ActorCritic, keys: "ImitationKeys") -> None:
        self.algorithm = algorithm
        self.keys = keys
        self.steps = keys.training_iter * keys.training_batch_iter
        self.step = algorithm.setup.compiler(self._step)

    def learn(self, memory: Memory) -> None:
        assert isinstance(memory, Imitation)
        memory.remember(memory.latest._replace(reward=self._with_bootstraps(memory.latest)))
        if not memory.replay.ring.written:
            return
        for _ in range(self.keys.training_iter):
            past = memory.replay.sample(self.algorithm.frame)
            if self.algorithm.reward_scale:
                past = self.algorithm.reward_scale(past)
            for _ in range(self.keys.training_batch_iter):
                excess = self.step(past)
                self.algorithm.gradient_steps += 1
            memory.replay.feedback(excess)

    def _step(self, batch: Batch[Tensor]) -> Tensor:
        """Takes one gradient step on a batch whose rewards are returns, and returns their excess over the values."""
        algorithm = self.algorithm
        dials = algorithm.dials
        with training(*algorithm.nets):
            outputs = algorithm.read(batch, replayed=True)
            excess = (batch.reward - outputs.values).relu()
            log_prob = outputs.log_prob
        policy_loss, value_loss = imitation_losses(log_prob, excess, batch.weight)
        loss = dials.sil_policy_loss_coef * policy_loss + dials.sil_val_loss_coef * value_loss
        descend(loss, *algorithm.optimizers)
        algorithm.meter.record(sil_loss=loss)
        return excess.detach()

    @torch.no_grad()
    def _with_bootstraps(self, batch: Batch[Tensor]) -> Tensor:
        """Returns the rewards plus the value after each time limit, or late steps would look like endings."""
        rewards = batch.reward.clone()
        cut = batch.truncated & ~batch.terminated
        if cut.any():
            scale = self.algorithm.reward_scale
            values = self.algorithm.next_values_at(batch, cut)
            rewards[cut] += self.algorithm.dials.gamma * (values * scale.unit if scale else values)
        return rewards


class ImitationKeys(AlgorithmKeys, frozen=True):
    training_iter: Repeats = Field(
        1, description="The number of batches replayed for self-imitation after each on-policy update."
    )
    training_batch_iter: Repeats = Field(1, description="The number of gradient steps on each replayed batch.")
    sil_policy_loss_coef: NonNegativeFloat = Field(
        0.01, description="The coefficient of the self-imitation policy loss, which imitates good past actions."
    )
    sil_val_loss_coef: NonNegativeFloat = Field(
        0.01,
        description="The coefficient of the self-imitation value loss, which raises values toward good past returns.",
    )

    auxiliary_part = SelfImitation

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        return merged(super().defaults(context), memory={"batch_size": 8 if context.recurrent else 64})


class SILKeys(ImitationKeys, ActorCriticKeys, frozen=True):
    """Actor-critic with self-imitation: it also replays past steps whose returns beat the critic's values."""


class PPOSILKeys(ImitationKeys, PPOKeys, frozen=True):
    """PPO with self-imitation."""
