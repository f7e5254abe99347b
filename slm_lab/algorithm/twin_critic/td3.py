"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Algorithm, Round, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.critics import (
    Critics,
    TwinCriticKeys,
    add_dropout,
    learn_in_turn,
    random_until_started,
)
from slm_lab.algorithm.parts.replay import REPLAYS, n_step_discount
from slm_lab.algorithm.parts.targets import TargetNets, polyak_defaults
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.lib.math_util.targets import td_target
from slm_lab.memory import Memory
from slm_lab.net.distributions import normal_like
from slm_lab.net.heads import Output
from slm_lab.net.keys import TARGET_KEYS
from slm_lab.net.layers import training
from slm_lab.net.net import Net
from slm_lab.net.optimizer import descend


class TD3Keys(TwinCriticKeys, frozen=True):
    action_pdtype: Literal["default"] = Field("default", description="The actor is deterministic.")
    explore_var_spec: Schedule = Field(Schedule(start_val=0.1), description="The deviation of exploration noise.")
    target_noise: NonNegativeFloat = Field(0.2, description="The deviation of the noise on a target's action.")
    target_noise_clip: NonNegativeFloat = Field(0.5, description="The bound on that noise. Actions span [-1, 1].")

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        return merged(
            super().defaults(given, algorithm),
            algorithm={"policy_delay": 2, "explore_var_spec": {"start_val": 0.1}},
            net=polyak_defaults(given, polyak_coef=0.02),
        )


def smoothed(actions: Tensor, noise: Tensor, bound: Tensor) -> Tensor:
    """Target policy smoothing (Fujimoto et al. 2018, eq. 14), for actions in [-1, 1]."""
    return (actions + noise.clamp(-bound, bound)).clamp(-1, 1)


class TD3(Algorithm):
    """A deterministic actor, with delayed steps and smoothed targets."""

    Keys = TD3Keys
    keys: TD3Keys
    actor: Net
    target_actor: Net
    actions = ("continuous",)
    memories = REPLAYS
    net_keys = TARGET_KEYS
    metrics: ClassVar[tuple[str, ...]] = ("loss", "policy_loss", "q_value", "td_error", "grad_norm")
    has_critic = True
    more_dials = {"started": 0.0}

    def __init__(self, keys: TD3Keys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.targets = TargetNets(setup)
        self.add_net("actor", setup.net, lambda width: Output(setup.net.keys, width, setup.spaces.action.size))
        self.critics = Critics(self, self.targets)
        self.name_net("target_actor", self.targets.add(self.actor, self.optimizer_of("actor")))
        self.critic_step, self.actor_step = setup.compiler(self._critic_step), setup.compiler(self._actor_step)
        self.follow_schedules(0)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        actions = self.actor(features).tanh()
        if generator is not None:
            noisy = (actions + self.dials.explore_var * normal_like(actions, generator)).clamp(-1, 1)
            actions = random_until_started(self, noisy, mask, generator)
        return actions, features.new_zeros(len(features))

    def learn(self, memory: Memory) -> None:
        learn_in_turn(self, memory)

    def _critic_step(self, batch: Batch[Tensor]) -> Tensor:
        with torch.no_grad():
            actions = self.target_actor(self.target_actor.read_replay(batch).next).tanh()
            noise = self.dials.target_noise * normal_like(actions, self.setup.generator)
        now, following = self.critics.now_and_next(batch, smoothed(actions, noise, self.dials.target_noise_clip))
        discount = n_step_discount(self.dials.gamma, batch, self.keys.num_step_returns)
        targets = td_target(batch.reward, self.critics.lowest(following), batch.terminated, discount)
        return self.critics.fit(batch, now, targets)

    def _actor_step(self, batch: Batch[Tensor]) -> None:
        with training(self.actor):
            actions = self.actor(self.actor.read_replay(batch).now).tanh()
        loss = self.actor_loss(batch, actions, self.critics.for_actor(batch, actions, self.critics.nets[:1])[0])
        descend(loss, self.optimizer_of("actor"))
        self.meter.record(policy_loss=loss)

    def actor_loss(self, batch: Batch[Tensor], actions: Tensor, values: Tensor) -> Tensor:
        return -weighted_mean(values, batch.weight)

    def follow_schedules(self, frame: int) -> None:
        super().follow_schedules(frame)
        self.dials.set("started", frame >= self.keys.training_start_step)

    def work(self, batch_frames: int | None) -> Round:
        return Round(self.keys.training_iter * self.keys.critic_updates, batch_frames)

    def adapt_net(self, name: str, net: nn.Module) -> None:
        add_dropout(self, name, net)
        if name == "actor":
            net.get_parameter("head.layer.weight").data.mul_(self.setup.net.keys.head_gain)
