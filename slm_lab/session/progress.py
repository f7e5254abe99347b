"""How a session reports its progress to the code that runs it, and how that code stops the session."""

from typing import NamedTuple


class Progress(NamedTuple):
    """A session's frame count, speed and latest scores."""

    frame: int
    fps: float | None = None
    train_return: float | None = None
    eval_return: float | None = None
    eval_metrics: dict[str, float] = {}


class Interrupted(BaseException):
    """Raised by a progress callback to stop a session at a point where its state can be saved."""
