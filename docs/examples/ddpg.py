"""Deep deterministic policy gradient (Lillicrap et al. 2016), with the lower of two critics in its targets."""

import torch
from pydantic import Field
from torch import nn

from slm_lab.extend import Critics, OffPolicyActorCritic, TwinCriticKeys, descend, training


class DDPGKeys(TwinCriticKeys, frozen=True):
    noise: float = Field(0.1, ge=0, description="The deviation of exploration noise. Actions span [-1, 1].")


class DDPG(OffPolicyActorCritic):
    """A deterministic actor that maximises the values of its critics."""

    Keys = DDPGKeys
    compilable = True

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        size = setup.spaces.action.size
        actor, optimizer = self.add_net("actor", setup.net, lambda width: nn.Linear(width, size))
        self.critics = Critics(self, self.targets)
        self.name_net("target_actor", self.targets.add(actor, optimizer))

    def choose(self, features, mask, generator):
        actions = self.actor(features).tanh()
        if generator is not None:
            noise = torch.randn(actions.shape, generator=generator, device=actions.device)
            actions = (actions + self.dials.noise * noise).clamp(-1, 1)
            actions = self.random_until_started(actions, mask, generator)
        return actions, features.new_zeros(len(features))

    def update_critics(self, batch):
        with torch.no_grad():
            next_actions = self.target_actor(self.target_actor.read_replay(batch).next).tanh()
            next_values = self.critics.lowest(self.critics.next(batch, next_actions))
        return self.critics.fit(batch, self.critics.now(batch), self.backup(batch, next_values))

    def update_actor(self, batch):
        with training(self.actor):
            actions = self.actor(self.actor.read_replay(batch).now).tanh()
        values = self.critics.for_actor(batch, actions)[0]
        loss = self.actor_loss(batch, actions, values)
        descend(loss, self.optimizer_of("actor"))
        self.meter.record(policy_loss=loss)
