"""On-policy memories that also keep whole past episodes, with each step's return, for self-imitation."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from slm_lab.lib.batch import Batch
from slm_lab.lib.math_util import calc_returns
from slm_lab.memory.base import Layout, Memory, Needs
from slm_lab.memory.on_policy import EpisodeAssembler, OnPolicyBatchReplay, OnPolicyReplay
from slm_lab.memory.prioritized import PrioritizedKeys, PrioritizedReplay
from slm_lab.memory.replay import Replay

_REPLAYS: dict[str, type[Replay]] = {"Replay": Replay, "PrioritizedReplay": PrioritizedReplay}


class ImitationMemoryKeys(PrioritizedKeys, frozen=True):
    sil_replay_name: Literal["Replay", "PrioritizedReplay"] = Field(
        "Replay",
        description="The type of the replay buffer that keeps past episodes for self-imitation. With "
        "PrioritizedReplay, a step's priority is the amount by which its return exceeds its value.",
    )


class Imitation(Memory):
    """Adds a replay of past episodes to the on-policy memory that follows it among a class's bases."""

    Keys = ImitationMemoryKeys

    def __init__(self, keys: ImitationMemoryKeys, needs: Needs, rng: np.random.Generator) -> None:
        super().__init__(keys, needs, rng)
        self.replay = _REPLAYS[keys.sil_replay_name](keys, replace(needs, num_envs=1, compiler=None), rng)
        self.pending = EpisodeAssembler(1 if self.whole_episodes else needs.num_envs)

    @classmethod
    def layout(cls, keys: Any, needs: Needs) -> Layout:
        layout = super().layout(keys, needs)
        replay = _REPLAYS[keys.sil_replay_name].layout(keys, replace(needs, num_envs=1))
        return layout._replace(nbytes=layout.nbytes + replay.nbytes)

    def sample(self, frame: int) -> Batch[Tensor]:
        self.latest: Batch[Tensor] = super().sample(frame)  # type: ignore[safe-super]
        return self.latest

    def remember(self, batch: Batch[Tensor]) -> None:
        """Puts each episode in the replay once it is whole, with returns in place of its rewards."""
        for episode in self.pending.add(batch.map(lambda field: field.cpu().numpy())):
            rewards = torch.from_numpy(episode.reward)
            returns = calc_returns(rewards, torch.zeros_like(rewards), self.needs.gamma)
            self.replay.add(episode._replace(reward=returns.numpy()))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"replay": self.replay.state_dict(), "pending": self.pending.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.replay.load_state_dict(state["replay"])
        self.pending.load_state_dict(state["pending"])


class ImitationOfRollouts(Imitation, OnPolicyBatchReplay):
    pass


class ImitationOfEpisodes(Imitation, OnPolicyReplay):
    pass


IMITATING: dict[str, type[Memory]] = {"OnPolicyBatchReplay": ImitationOfRollouts, "OnPolicyReplay": ImitationOfEpisodes}
