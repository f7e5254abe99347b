"""A constraint for off-policy actors, which maximise the Q-value minus the multiplier times a cost critic's."""

import torch
from torch import Tensor, nn

from slm_lab.algorithm.constraints.channel import Constraint, CostCritic
from slm_lab.algorithm.constraints.limit import Limit
from slm_lab.algorithm.parts.targets import Target
from slm_lab.algorithm.twin_critic.base import OffPolicyActorCritic
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.math_util import td_target
from slm_lab.lib.math_util.targets import pick
from slm_lab.net import Net, ValueHead, descend

_RESPONSE_STEPS = 1000  # of the actor
_TARGET_SHARE = 0.02
_NARROWEST = 64


class ReplayConstraint(Constraint):
    """Has a single cost critic, since the minimum of two would underestimate costs. Its targets have no entropy."""

    algorithm: OffPolicyActorCritic

    def __init__(self, keys: Limit, algorithm: OffPolicyActorCritic) -> None:
        setup = algorithm.setup
        space = setup.spaces.action
        self.discrete = space.kind == "discrete"

        def head(width: int) -> nn.Module:
            return nn.Linear(width, space.choices[0]) if self.discrete else ValueHead(width)

        # The algorithm's own critics may be built of other layers, for which fewer and narrower ones are enough.
        widths = [max(width, _NARROWEST) for width in getattr(setup.critic_net.keys, "hid_layers", ())]
        changes = {"layer_norm": True, "hid_layers": tuple(widths * 2 if len(widths) == 1 else widths)}
        critic = CostCritic(algorithm, head, 0 if self.discrete else space.size, changes)
        critic.target = self.target = Target(critic.net, critic.optimizer)
        frames_a_step = max(algorithm.frequency, setup.num_envs) / algorithm.keys.training_iter
        super().__init__(keys, algorithm, critic, round(_RESPONSE_STEPS * algorithm.keys.policy_delay * frames_a_step))

    @property
    def is_warming_up(self) -> bool:
        return self.algorithm.frame <= self.algorithm.keys.training_start_step

    def update(self, batch: Batch[Tensor], next_actions: Tensor) -> None:
        """Takes one step of the critic. `next_actions` are the probabilities of discrete ones."""
        net = self.critic.net
        with torch.no_grad():
            next_values = self._values(self.target.net, self.target.net.read_replay(batch).next, next_actions)
            targets = td_target(self.scaled_costs(batch), next_values, self.ends(batch), self.algorithm.discount(batch))
        features = net.read_replay(batch).now
        values = pick(net(features), batch.action) if self.discrete else net(features, batch.action)
        loss = weighted_mean((values - targets).square(), batch.weight)
        descend(loss, self.critic.optimizer)
        self.target.follow(_TARGET_SHARE)
        self.meter.record(cost_value_loss=loss)

    def values(self, batch: Batch[Tensor], actions: Tensor) -> Tensor:
        """Returns what other actions at the batch's observations are worth to the actor, [T, B]."""
        with torch.no_grad():
            features = self.critic.net.read_replay(batch).now
        return self.price * self._values(self.critic.net, features, actions)

    def _values(self, net: Net, features: Tensor, actions: Tensor) -> Tensor:
        return (net(features) * actions).sum(-1) if self.discrete else net(features, actions)
