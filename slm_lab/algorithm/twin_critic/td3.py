"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Generator, Tensor, nn

from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.critics import Critics, TwinCriticKeys
from slm_lab.algorithm.setup import Setup
from slm_lab.algorithm.twin_critic.base import OffPolicyActorCritic
from slm_lab.lib.batch import Batch
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.net import Net, Output, descend, normal_like, training


class TD3Keys(TwinCriticKeys, frozen=True):
    action_pdtype: Literal["default"] = Field(
        "default", description="Cannot be changed, because the actor is deterministic."
    )
    explore_var_spec: Schedule = Field(
        Schedule(start_val=0.1),
        description="The standard deviation of the Gaussian exploration noise, for actions scaled to [-1, 1].",
    )
    target_noise: NonNegativeFloat = Field(
        0.1, description="The standard deviation of the target policy smoothing noise. Default: 0.2 for TD3BC."
    )
    target_noise_clip: NonNegativeFloat = Field(
        0.25,
        description="The limit at which the smoothing noise is clipped, for actions scaled to [-1, 1]. Default: 0.5 "
        "for TD3BC.",
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        return merged(super().defaults(context), algorithm={"policy_delay": 2, "explore_var_spec": {"start_val": 0.1}})


def smoothed(actions: Tensor, noise: Tensor, bound: Tensor) -> Tensor:
    """Adds bounded noise to actions in [-1, 1]: target policy smoothing (Fujimoto et al. 2018, eq. 14)."""
    return (actions + noise.clamp(-bound, bound)).clamp(-1, 1)


class TD3(OffPolicyActorCritic):
    """Twin delayed DDPG: a deterministic actor, with delayed updates and target policy smoothing."""

    Keys = TD3Keys
    keys: TD3Keys
    target_actor: Net
    compilable = True

    def __init__(self, keys: TD3Keys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.add_net("actor", setup.net, lambda width: Output(setup.net.keys, width, setup.spaces.action.size))
        self.critics = Critics(self, self.targets)
        self.name_net("target_actor", self.targets.add(self.actor, self.optimizer_of("actor")))
        self.follow_schedules(0)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        actions = self.actor(features).tanh()
        if generator is not None:
            noise = self.noise.hold(normal_like(actions, generator), generator)
            noisy = (actions + self.dials.explore_var * noise).clamp(-1, 1)
            actions = self.random_until_started(noisy, mask, generator)
        return actions, features.new_zeros(len(features))

    def update_critics(self, batch: Batch[Tensor]) -> Tensor:
        with torch.no_grad():
            next_actions = self.next_actions(batch)
        now = self.critics.now(batch)
        next_values = self.critics.lowest(self.critics.next(batch, next_actions))
        return self.critics.fit(batch, now, self.backup(batch, next_values))

    def update_actor(self, batch: Batch[Tensor]) -> None:
        with training(self.actor):
            actions = self.actor(self.actor.read_replay(batch).now).tanh()
        values = self.critics.for_actor(batch, actions, self.critics.nets[:1])[0]
        loss = self.actor_loss(batch, actions, values)
        descend(loss, self.optimizer_of("actor"))
        self.meter.record(policy_loss=loss)

    def next_actions(self, batch: Batch[Tensor]) -> Tensor:
        """Returns the actions whose values the targets bootstrap from."""
        actions = self.target_actor(self.target_actor.read_replay(batch).next).tanh()
        noise = self.dials.target_noise * normal_like(actions, self.setup.generator)
        return smoothed(actions, noise, self.dials.target_noise_clip)

    def adapt_net(self, name: str, net: nn.Module) -> None:
        super().adapt_net(name, net)
        if name == "actor":
            net.get_parameter("head.layer.weight").data.mul_(self.setup.net.keys.head_gain)
