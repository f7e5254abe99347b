"""Behaviour cloning (Pomerleau 1988)."""

from typing import Any

from pydantic import Field
from torch import Generator, Tensor

from slm_lab.algorithm.base import ANY_ACTIONS, Algorithm, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.offline.keys import OfflineKeys
from slm_lab.algorithm.parts.replay import REPLAYS
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.memory import Memory
from slm_lab.net import Net, PolicyHead, descend, training


class BCKeys(OfflineKeys, frozen=True):
    num_step_returns: int = Field(
        1, ge=1, le=1, description="Cannot be changed, because behaviour cloning does not use rewards."
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        # With a deviation that ignores the state, the mean is fitted by least squares.
        net = {"log_std_init": 0.0} if context.spaces.action.has_numbers else {}
        return merged(super().defaults(context), net=net)

    def search_space(self) -> dict[str, list[Any]]:
        return {key: values for key, values in super().search_space().items() if "gamma" not in key}


class BC(Algorithm):
    """Behaviour cloning: maximises the likelihood of the logged actions, and ignores the rewards."""

    Keys = BCKeys
    keys: BCKeys
    actor: Net
    actions = ANY_ACTIONS
    memories = tuple(name for name in REPLAYS if name != "PrioritizedReplay")
    net_keys = frozenset({"log_std_init"})
    metrics = ("loss", "entropy", "grad_norm")
    compilable = True

    def __init__(self, keys: BCKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        space = setup.spaces.action
        self.add_net("actor", setup.net, lambda width: PolicyHead(setup.net.keys, width, space, "default"))
        self.update = setup.compiler(self._update)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        return self.actor.policy(features, mask).draw(generator)

    def action_probabilities(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.actor.policy(features, mask).probabilities()

    def learn(self, memory: Memory) -> None:
        self.update(memory.borrow(self.frame))
        self.gradient_steps += 1

    def _update(self, batch: Batch[Tensor]) -> None:
        with training(self.actor):
            policy = self.actor.policy(self.actor.read_replay(batch).now, batch.mask)
        loss = -weighted_mean(policy.log_prob(batch.action), batch.weight)
        entropy = weighted_mean(policy.entropy(), batch.weight)
        self.meter.record(loss=loss, entropy=entropy, grad_norm=descend(loss, *self.optimizers))
