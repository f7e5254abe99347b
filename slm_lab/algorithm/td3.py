"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Given, Setup
from slm_lab.algorithm.twin_critics import Proposal, TwinCriticKeys, TwinCritics
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.net.distributions import normal_like
from slm_lab.net.heads import Output
from slm_lab.net.layers import training
from slm_lab.net.optimizer import descend


class TD3Keys(TwinCriticKeys, frozen=True):
    action_pdtype: Literal["default"] = Field("default", description="The actor is deterministic.")
    explore_var_spec: Schedule = Field(Schedule(start_val=0.1), description="The deviation of exploration noise.")
    target_noise: NonNegativeFloat = Field(0.2, description="The deviation of the noise on a target's action.")
    target_noise_clip: NonNegativeFloat = Field(0.5, description="The bound on that noise. Actions span [-1, 1].")


class TD3(TwinCritics):
    """A deterministic actor, with delayed steps and smoothed targets."""

    Keys = TD3Keys
    actions = ("continuous",)

    def __init__(self, keys: TD3Keys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.add_target(self.actor, self.optimizers[0])
        self.follow_schedules(0)

    def adapt_net(self, name: str, net: nn.Module) -> None:
        if name == "actor":
            net.get_parameter("head.layer.weight").data.mul_(self.setup.net.keys.head_gain)

    @classmethod
    def defaults(cls, given: Given) -> dict[str, dict[str, Any]]:
        defaults = super().defaults(given)
        defaults["algorithm"] |= {"policy_delay": 2, "explore_var_spec": {"start_val": 0.1}}
        if str(given.net.get("update_type")).lower() != "replace":
            defaults["net"] |= {"update_type": "polyak", "polyak_coef": 0.02}
        return defaults

    def make_actor_head(self, width: int) -> nn.Module:
        return Output(self.setup.net.keys, width, self.setup.spaces.action.size)

    def explore(self, features: Tensor, mask: Tensor, generator: Generator | None) -> Tensor:
        actions = self.actor(features).tanh()
        if generator is None:
            return actions
        return (actions + self.dials.explore_var * normal_like(actions, generator)).clamp(-1, 1)

    def propose_next(self, batch: Batch[Tensor]) -> Proposal:
        target, bound = self.target_nets[-1], self.dials.target_noise_clip
        actions = target(target.read_replay(batch).next).tanh()
        noise = (self.dials.target_noise * normal_like(actions, self.setup.generator)).clamp(-bound, bound)
        return Proposal((actions + noise).clamp(-1, 1), torch.zeros_like(batch.reward))

    def _actor_step(self, batch: Batch[Tensor]) -> None:
        with training(self.actor):
            actions = self.actor(self.actor.read_replay(batch).now).tanh()
        with torch.no_grad():
            features = self.critics[0].read_replay(batch).now
        loss = -weighted_mean(self.critics[0](features, actions), batch.weight)
        descend(loss, self.optimizers[0])
        self.meter.record(policy_loss=loss)
