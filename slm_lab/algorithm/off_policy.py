"""What the algorithms that learn from replay share: their rounds, their discounts and their target nets."""

from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from slm_lab.algorithm.base import Algorithm, LearnerKeys, Setup
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Count, changed
from slm_lab.memory import Needs
from slm_lab.net.keys import TARGET_KEYS
from slm_lab.net.net import Net
from slm_lab.net.optimizer import Optimizer
from slm_lab.net.target import Target


class ReplayLearnerKeys(LearnerKeys, frozen=True):
    training_frequency: Count = Field(1, description="Frames between rounds; at most one round for each vector step.")
    training_iter: Count = Field(1, description="Batches drawn in each round.")
    training_start_step: NonNegativeInt = Field(0, description="Training begins after this many frames.")
    num_step_returns: Count = Field(1, description="Rewards summed before a target bootstraps.")


class ReplayLearner(Algorithm):
    memories: ClassVar[tuple[str, ...]] = ("Replay", "PrioritizedReplay")

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.targets = nn.ModuleList()
        self.target_nets: list[Net] = []  # in the order added
        self._check_target_keys()

    def _check_target_keys(self) -> None:
        """Refuse keys that would leave the targets copied at every round, when they ask for something slower."""
        actor, (_, critic, path) = self.setup.net.keys, self.setup.critic_net
        for name in ("polyak_coef", "polyak_frequency"):
            if changed(critic, name) and getattr(critic, name) and "update_type" not in critic.model_fields_set:
                raise SpecError(f"{path}.{name}", 'needs "update_type": "polyak". The default is `replace`.')
        for name in sorted(TARGET_KEYS):
            if changed(actor, name) and not changed(critic, name):
                cause = f"target nets follow the critic's keys, which lack this. Set it in {path}, with no prefix."
                raise SpecError(f"agent.net.{name}", cause)

    def notices(self) -> list[str]:
        _, keys, path = self.setup.critic_net
        unread = ("update_frequency",) if keys.update_type == "polyak" else ("polyak_coef", "polyak_frequency")
        given = [name for name in unread if changed(keys, name) and self.targets]
        return [f"{path}.{name} has no effect: update_type is {keys.update_type}" for name in given]

    def needs(self) -> Needs:
        return replace(super().needs(), n_step=self.keys.num_step_returns)

    def first_round(self, round_frames: int) -> int:
        return int(self.keys.training_start_step // round_frames + 1) * round_frames

    @property
    def started(self) -> bool:
        return bool(self.frame > self.keys.training_start_step)

    def discount(self, batch: Batch[Tensor]) -> Tensor:
        return self.dials.gamma if self.keys.num_step_returns == 1 else self.dials.gamma**batch.steps

    def add_target(self, net: Net, optimizer: Optimizer) -> None:
        self.targets.append(target := Target(net, optimizer))
        self.target_nets.append(target.net)

    def target_updates_due(self) -> int:
        """Multiples of the update period passed since the last round: at most one for each vector step."""
        keys = self.setup.critic_net.keys
        period = keys.update_frequency if keys.update_type == "replace" else keys.polyak_frequency
        passed = self.frame // period - self.last_round // period
        return int(min(passed, max((self.frame - self.last_round) // self.setup.num_envs, 1)))

    def update_targets(self, times: int) -> None:
        """The online nets do not change between rounds, so several Polyak updates are one larger one."""
        keys = self.setup.critic_net.keys
        for target in self.targets if times else ():
            assert isinstance(target, Target)
            target.follow(1.0 if keys.update_type == "replace" else 1 - (1 - keys.polyak_coef) ** times)
