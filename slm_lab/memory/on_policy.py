"""Memories that hand over what was just collected, and then forget it."""

from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor

from slm_lab.lib.batch import Batch, join
from slm_lab.lib.keys import Fraction
from slm_lab.memory.base import Layout, Memory, MemoryKeys, Needs, Request

EPISODIC_ROLLOUT = 256  # vector steps at a time, while waiting for episodes to end


class OnPolicyBatchReplay(Memory):
    """Trains every `frequency` vector steps."""

    rollout: Batch[np.ndarray]
    skips_idle_rows = True

    @classmethod
    def layout(cls, keys: MemoryKeys, needs: Needs) -> Layout:
        frames = needs.frequency * needs.num_envs
        return Layout(needs.frequency * needs.step_frames, frames, frames * needs.row_bytes)

    def request(self, frame: int) -> Request:
        return Request(self.needs.frequency)

    def add(self, rollout: Batch[np.ndarray]) -> bool:
        self.rollout = rollout
        return not self.needs.spaces.traits.idles or bool(rollout.weight.any())

    def sample(self, frame: int) -> Batch[Tensor]:
        return self.rollout.tensors(self.needs.device)


class OnPolicySegmentReplay(OnPolicyBatchReplay):
    """Trains every `frequency` vector steps, or sooner when an episode ends."""

    def request(self, frame: int) -> Request:
        return Request(self.needs.frequency, episodes=1)

    def add(self, rollout: Batch[np.ndarray]) -> bool:
        """Pads the rollout to the full length, so that every batch has one shape.

        The padding goes round the real rows, so that batch normalisation sees each about equally often.
        """
        last = len(rollout.reward) - 1
        rows = np.arange(self.needs.frequency)
        self.rollout = rollout.map(lambda field: field.take(rows, axis=0, mode="wrap"))
        self.rollout.truncated[last:] = True  # so that returns bootstrap here, and take in no padding
        self.rollout.weight[last + 1 :] = 0
        return bool(self.rollout.weight.any())


class EpisodeAssembler:
    """Cuts rollouts into whole episodes, each a batch of one column."""

    def __init__(self, num_envs: int) -> None:
        self.unfinished: list[list[Batch[np.ndarray]]] = [[] for _ in range(num_envs)]

    def add(self, rollout: Batch[np.ndarray]) -> list[Batch[np.ndarray]]:
        """Returns the episodes that this rollout completes."""
        episodes = []
        ended = rollout.terminated | rollout.truncated
        for column, pieces in enumerate(self.unfinished):
            if rollout.first[0, column]:
                pieces.clear()  # an episode that a resumed run could not continue
            start = 0
            for end in (np.flatnonzero(ended[:, column]) + 1).tolist():
                if rollout.weight[end - 1, column]:  # an idle row is no episode
                    episodes.append(join([*pieces, _piece(rollout, start, end, column)]))
                pieces.clear()
                start = end
            if start < len(rollout.reward):
                pieces.append(_piece(rollout, start, len(rollout.reward), column).map(np.copy))
        return episodes

    def state_dict(self) -> list[list[dict[str, Any]]]:
        return [[piece.state_dict() for piece in pieces] for pieces in self.unfinished]

    def load_state_dict(self, state: list[list[dict[str, Any]]]) -> None:
        self.unfinished = [[Batch.from_state(piece) for piece in pieces] for pieces in state]


def _piece(rollout: Batch[np.ndarray], start: int, end: int, column: int) -> Batch[np.ndarray]:
    return rollout.map(lambda field: field[start:end, column : column + 1])


class OnPolicyReplay(Memory):
    """Trains every `frequency` episodes, on those whole episodes end to end.

    With several environments, the episodes still running go on into the next round.
    """

    whole_episodes = True
    skips_idle_rows = True

    def __init__(self, keys: MemoryKeys, needs: Needs, rng: np.random.Generator) -> None:
        super().__init__(keys, needs, rng)
        self.assembler = EpisodeAssembler(needs.num_envs)
        self.episodes: list[Batch[np.ndarray]] = []

    @classmethod
    def layout(cls, keys: MemoryKeys, needs: Needs) -> Layout:
        return Layout(None, None, EPISODIC_ROLLOUT * needs.num_envs * needs.row_bytes)

    def request(self, frame: int) -> Request:
        return Request(EPISODIC_ROLLOUT, episodes=self.needs.frequency - len(self.episodes))

    def add(self, rollout: Batch[np.ndarray]) -> bool:
        self.episodes += self.assembler.add(rollout)
        return len(self.episodes) >= self.needs.frequency

    def sample(self, frame: int) -> Batch[Tensor]:
        batch = join(self.episodes)
        self.episodes = []
        return batch.tensors(self.needs.device)

    def state_dict(self) -> dict[str, Any]:
        episodes = [episode.state_dict() for episode in self.episodes]
        return {"unfinished": self.assembler.state_dict(), "episodes": episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.assembler.load_state_dict(state["unfinished"])
        self.episodes = [Batch.from_state(episode) for episode in state["episodes"]]


class CrossEntropyKeys(MemoryKeys, frozen=True):
    cross_entropy: Fraction = Field(
        1.0,
        description="Train only on the episodes whose return is at or above this quantile. The value 1 turns the "
        "filter off.",
    )


class OnPolicyCrossEntropy(OnPolicyReplay):
    """Trains on only the best of the episodes that it has collected."""

    Keys = CrossEntropyKeys

    def sample(self, frame: int) -> Batch[Tensor]:
        if self.keys.cross_entropy < 1:
            returns = [float(episode.reward.sum()) for episode in self.episodes]
            cutoff = np.quantile(returns, self.keys.cross_entropy)
            self.episodes = [episode for episode, total in zip(self.episodes, returns, strict=True) if total >= cutoff]
        return super().sample(frame)
