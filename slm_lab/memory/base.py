"""The contract of a memory: it says how much to collect, takes rollouts, and serves batches."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from slm_lab.kernel import Compiler
from slm_lab.lib.batch import Batch, blank_batch
from slm_lab.lib.columns import Column, InfoColumn
from slm_lab.lib.goals import GoalReward
from slm_lab.lib.keys import Keys
from slm_lab.lib.spaces import Spaces

HOST = torch.device("cpu")


class MemoryKeys(Keys, frozen=True):
    name: str = Field(
        description="The name of a built-in memory (a rollout buffer or a replay buffer), or `file.py:Class` for your "
        "own."
    )

    @classmethod
    def defaults(cls, max_frame: int) -> dict[str, Any]:
        """Returns the defaults that depend on the length of the run."""
        return {}

    def info_columns(self) -> dict[str, InfoColumn]:
        """Returns what the memory needs from each step's `info`."""
        return {}


@dataclass(frozen=True)
class Needs:
    """What an algorithm and its environments ask of a memory."""

    spaces: Spaces
    num_envs: int
    device: torch.device  # of the nets
    frequency: int  # of training rounds, in the memory's own unit
    gamma: float = 1.0
    n_step: int = 1
    state_size: int = 0
    window: int = 1
    burn_in: int = 0
    extras: Mapping[str, Column] = field(default_factory=dict, hash=False)  # that every rollout carries
    compiler: Compiler | None = None  # given if the run is compiled
    goal_reward: GoalReward | None = None  # given to a memory that `changes_goals`
    replay_device: torch.device = HOST  # holds a replay's storage; batches go to `device`

    @property
    def step_frames(self) -> int:
        """Counts the frames of one vector step. `num_envs` counts columns, and each of several agents has one."""
        return self.num_envs // self.spaces.agents

    def blank_batch(self, rows: int, columns: int) -> Batch[np.ndarray]:
        return blank_batch(self.spaces, self.state_size, rows, columns, self.extras)

    @property
    def row_bytes(self) -> int:
        return sum(array.nbytes for array in self.blank_batch(1, 1).arrays())


class Request(NamedTuple):
    steps: int  # vector steps in the next rollout
    episodes: int = 0  # if not 0, the rollout ends early once this many episodes have ended


class Layout(NamedTuple):
    """A memory's sizes, known without making it. A size is None if it depends on how long episodes are."""

    round_frames: int | None
    batch_frames: int | None
    nbytes: int


class Memory(ABC):
    Keys: ClassVar[type[MemoryKeys]] = MemoryKeys
    whole_episodes: ClassVar[bool] = False  # then batches vary in length
    skips_idle_rows: ClassVar[bool] = False  # whether it knows that a rollout's rows of weight 0 are no transitions
    changes_goals: ClassVar[bool] = False

    def __init__(self, keys: Any, needs: Needs, rng: np.random.Generator) -> None:
        self.keys = keys
        self.needs = needs
        self.rng = rng

    @classmethod
    @abstractmethod
    def layout(cls, keys: Any, needs: Needs) -> Layout:
        """Returns the memory's sizes. Raises a `SpecError` if the keys cannot meet the needs."""

    @abstractmethod
    def request(self, frame: int) -> Request: ...

    @abstractmethod
    def add(self, rollout: Batch[np.ndarray]) -> bool:
        """Takes a rollout, whose arrays are reused after this round, and returns whether a round is due."""

    @abstractmethod
    def sample(self, frame: int) -> Batch[Tensor]: ...

    def borrow(self, frame: int) -> Batch[Tensor]:
        """Samples a batch that the next call may overwrite, which saves a compiled run from allocating one."""
        return self.sample(frame)

    def feedback(self, errors: Tensor) -> None:  # noqa: B027
        """Takes the nets' errors, [T, B], on the last sample."""

    def cut(self) -> None:  # noqa: B027
        """Ends the running episodes, because the next rollout starts new ones."""

    def state_dict(self) -> dict[str, Any]:
        """Returns whatever is held between rounds, as arrays, numbers, strings, lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass
