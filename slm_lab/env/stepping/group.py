"""What any way of stepping several environments offers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from slm_lab.lib.spaces import Spaces


class Episode(NamedTuple):
    env: int
    score: float  # the raw return
    length: int
    metrics: dict[str, float] = {}


class Seen(NamedTuple):
    """Where observations and infos have not been as declared. Parts go by their names."""

    strays: dict[str, set[float]] = {}
    misfits: frozenset[str] = frozenset()  # parts that their declared dtype would ruin
    late_mask: str | None = None  # the key of a mask that `step` gave and `reset` did not
    unseen: frozenset[str] = frozenset()  # metrics that no step has given
    keys: tuple[str, ...] = ()  # of the infos, while there were such


class StepBuffers(NamedTuple):
    """Where a group writes each step, a row for each environment, or for each of its agents."""

    frame: np.ndarray  # what each sees now; written only where an episode starts
    mask: np.ndarray  # the actions allowed now
    next_frame: np.ndarray  # what the step led to, before any reset
    next_mask: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: np.ndarray  # as an InfoReader lays it out
    idle: np.ndarray  # where the step only reset an environment, and is no transition

    @classmethod
    def blank(cls, spaces: Spaces, count: int, info_size: int = 0) -> "StepBuffers":
        count *= spaces.agents
        frame = np.zeros((count, spaces.obs.frame_size), spaces.obs.dtype)
        mask, flag = np.ones((count, spaces.action.mask_size), bool), np.zeros(count, bool)
        reward, info = np.zeros(count, np.float32), np.zeros((count, info_size))
        return cls(frame, mask, frame.copy(), mask.copy(), reward, flag, flag.copy(), info, flag.copy())


def parts_of(frames: np.ndarray, spaces: Spaces) -> list[np.ndarray]:
    """Views of each part of the frames [B, size], in its own shape."""
    parts = np.split(frames, np.cumsum([leaf.size for leaf in spaces.obs.leaves])[:-1], axis=1)
    return [part.reshape(len(frames), *leaf.shape) for part, leaf in zip(parts, spaces.obs.leaves, strict=True)]


class Group(Protocol):
    buffers: StepBuffers

    def reset(self, seeds: Sequence[int | None]) -> None:
        """Reset as many as there are seeds, from the first."""

    def step(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        """Step all, or at least the `active` ones. Returns the rows that start afresh, and finished episodes."""

    def look(self) -> Seen:
        """Warn of anything amiss in the observations that have not been looked over yet."""

    def unfinished(self) -> list[dict[str, float]]:
        """The metrics so far of each running episode."""

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        """A method of each environment, or of one of its wrappers."""

    def close(self) -> None: ...

    def save(self) -> Any:
        """The environments' state as plain data, or a string that says why they cannot be saved."""

    def restore(self, state: Any) -> str | None:
        """Go on from what `save` gave, after a reset. Returns the reason if that cannot be done."""
