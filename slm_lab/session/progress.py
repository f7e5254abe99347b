"""How far a session has got, as it tells whoever runs it."""

from typing import NamedTuple


class Progress(NamedTuple):
    frame: int
    fps: float | None = None
    train_return: float | None = None
    eval_return: float | None = None
    eval_metrics: dict[str, float] = {}
