"""CrossQ (Bhatt et al. 2024)."""

import torch
from pydantic import Field
from torch import Tensor

from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.critics import Critics
from slm_lab.algorithm.twin_critic.sac import SACKeys, SoftActorCritic
from slm_lab.lib.batch import Batch
from slm_lab.lib.keys import Fraction
from slm_lab.net import training


class CrossQKeys(SACKeys, frozen=True):
    gamma: Fraction = Field(
        0.98, description="The discount factor. Without target networks, higher values learn slowly."
    )
    num_critics: int = Field(
        2, ge=2, le=2, description="Must be 2, because an ensemble cannot use batch normalisation."
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        has_norm = context.net_type == "MLPNet" and context.sets_net("batch_norm", "layer_norm")
        critic = {"layer_norm": False, "batch_renorm": not has_norm}
        return merged(super().defaults(context), algorithm={"noise_steps_spec": None}, critic_net=critic)


class CrossQ(SoftActorCritic):
    """SAC with batch-normalised critics and no target networks (Bhatt et al. 2024)."""

    Keys = CrossQKeys
    net_keys = frozenset({"log_std_init"})
    compilable = True

    def make_critics(self) -> Critics:
        return Critics(self, targets=None)

    def now_and_next(self, batch: Batch[Tensor], next_actions: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        nets = self.critics.nets
        actions = batch.action if self.discrete else torch.cat([batch.action, next_actions])
        with training(*nets):
            features = [critic.read_replay(batch) for critic in nets]
            joint = [torch.cat([both.now, both.next]) for both in features]
            values = [self.critics.values(*pair, actions).chunk(2) for pair in zip(nets, joint, strict=True)]
        return [now for now, _ in values], [next_q.detach() for _, next_q in values]
