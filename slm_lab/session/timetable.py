"""The frames at which a session writes a row of the training table, evaluates, and saves a checkpoint."""

import math
import time

from slm_lab.spec.meta import checkpoint_period
from slm_lab.spec.model import Spec

# With `checkpoint_frequency: auto`, checkpoints are skipped to keep saving within this share of the time.
_CHECKPOINT_SHARE = 0.02
_LONGEST_DELAY = 60  # seconds after a save, from which no checkpoint is skipped


class Timetable:
    """Remembers the frame of the last event of each type, and gives the frame of the next, or infinity if none."""

    def __init__(self, spec: Spec) -> None:
        self.meta = spec.meta
        self.last_row = 0
        self.last_evaluation = 0
        self.last_checkpoint = 0
        self._checkpoint_period = checkpoint_period(spec.meta.checkpoint_frequency, spec.env.num_envs)
        self._last_skipped = 0  # the frame of the last checkpoint that was skipped
        self._skip_until = 0.0  # a reading of `time.perf_counter`

    def next_row(self) -> float:
        return _next_multiple(self.last_row, self.meta.log_period)

    def next_early_row(self) -> float:
        return _next_multiple(self.last_row, self.meta.early_log_period(self.last_row))

    def next_evaluation(self) -> float:
        return _next_multiple(self.last_evaluation, self.meta.eval_frequency)

    def next_checkpoint(self) -> float:
        return _next_multiple(max(self.last_checkpoint, self._last_skipped), self._checkpoint_period)

    def may_skip_checkpoint(self) -> bool:
        """Returns whether the last save is too recent, for the time that it took, to be worth another."""
        return self.meta.checkpoint_frequency == "auto" and time.perf_counter() < self._skip_until

    def skip_checkpoint(self, frame: int) -> None:
        self._last_skipped = frame

    def record_save_time(self, seconds: float) -> None:
        """Takes the duration of the save that has just ended, which decides for how long checkpoints are skipped."""
        self._skip_until = time.perf_counter() + min(seconds / _CHECKPOINT_SHARE, _LONGEST_DELAY)

    def state_dict(self) -> list[int]:
        return [self.last_row, self.last_evaluation, self.last_checkpoint]

    def load_state_dict(self, state: list[int]) -> None:
        self.last_row, self.last_evaluation, self.last_checkpoint = state


def _next_multiple(frame: int, period: int | None) -> float:
    return (frame // period + 1) * period if period else math.inf
