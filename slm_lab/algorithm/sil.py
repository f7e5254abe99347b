"""Self-imitation learning (Oh et al. 2018)."""

from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from slm_lab.algorithm.actor_critic import ActorCritic, ActorCriticKeys
from slm_lab.algorithm.base import Given, Round, Setup
from slm_lab.algorithm.ppo import PPO, PPOKeys
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Count, Keys
from slm_lab.memory import Memory
from slm_lab.memory.imitation import IMITATING, Imitation
from slm_lab.net.layers import training
from slm_lab.net.optimizer import descend


class ImitationKeys(Keys, frozen=True):
    training_iter: Count = Field(1, description="Replayed batches after each round.")
    training_batch_iter: Count = Field(1, description="Gradient steps on each of them.")
    sil_policy_loss_coef: NonNegativeFloat = Field(0.01, description="The weight of imitating good past actions.")
    sil_val_loss_coef: NonNegativeFloat = Field(0.01, description="The weight of raising values to good past returns.")


class SILKeys(ImitationKeys, ActorCriticKeys, frozen=True):
    pass


class PPOSILKeys(ImitationKeys, PPOKeys, frozen=True):
    pass


class SIL(ActorCritic):
    """An actor-critic that also replays the past steps whose returns beat its present values."""

    Keys: ClassVar[Any] = SILKeys
    metrics: ClassVar[tuple[str, ...]] = (*ActorCritic.metrics, "sil_loss")
    memories: ClassVar[tuple[str, ...]] = tuple(IMITATING)
    memory_forms = IMITATING

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.imitate = setup.compiler(self._imitate)

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        defaults = super().defaults(given)
        defaults.setdefault("memory", {})["batch_size"] = 8 if given.net_type == "RecurrentNet" else 64
        return defaults

    def work(self, batch_frames: int | None) -> Round:
        own = super().work(batch_frames)
        return own._replace(steps=own.steps + self.keys.training_iter * self.keys.training_batch_iter)

    def learn(self, memory: Memory) -> None:
        assert isinstance(memory, Imitation)
        self.train_on(batch := memory.sample(self.frame))
        memory.remember(batch._replace(reward=self._with_bootstraps(batch)))
        for _ in range(self.keys.training_iter if memory.replay.ring.written else 0):
            past = memory.replay.sample(self.frame)
            for _ in range(self.keys.training_batch_iter):
                surprises = self.imitate(past)
                self.gradient_steps += 1
            memory.replay.feedback(surprises)

    @torch.no_grad()
    def _with_bootstraps(self, batch: Batch[Tensor]) -> Tensor:
        """Rewards, plus the value that follows each time limit. Without it, late steps would look like endings."""
        rewards, cut = batch.reward.clone(), batch.truncated & ~batch.terminated
        if cut.any():
            rewards[cut] += self.dials.gamma * self.next_values_at(batch, cut)
        return rewards

    def _imitate(self, batch: Batch[Tensor]) -> Tensor:
        """The batch's rewards are returns."""
        with training(*self.nets):
            seen = self.assess(batch, replayed=True)
            surprises, log_prob = (batch.reward - seen.values).relu(), seen.log_prob
        policy_loss = weighted_mean(-log_prob * surprises.detach(), batch.weight)
        value_loss = weighted_mean(surprises.square(), batch.weight) / 2
        loss = self.dials.sil_policy_loss_coef * policy_loss + self.dials.sil_val_loss_coef * value_loss
        descend(loss, *self.optimizers)
        self.meter.record(sil_loss=loss)
        return surprises.detach()


class PPOSIL(SIL, PPO):
    """PPO with self-imitation."""

    Keys = PPOSILKeys
    memories = PPO.memories
    metrics = (*PPO.metrics, "sil_loss")
