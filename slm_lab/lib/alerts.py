"""Warnings that a run's figures may be wrong. Each has a kind, and a run tells of each kind once."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from slm_lab.process.streams import printable

logger = logging.getLogger("slm_lab")
# More training may cure these.
NO_UPDATE, FAR_FROM_TRAINING, LAST_CUT = "no update", "evaluation far from training", "evaluation cut"
TEST_FAILED = "test failed"
_listeners: list[Callable[["Alert"], object]] = []


class Alert(NamedTuple):
    kind: str
    text: str  # the cause, and what to do

    @property
    def line(self) -> "AlertLine":
        line = AlertLine(f"Warning: {self.text}")
        line.alert = self
        return line


class AlertLine(str):
    """An alert as a notice. Two of one kind count as the same notice, whatever figures they quote."""

    alert: Alert


def once_each(listener: Callable[[Alert], object]) -> Callable[[Alert], None]:
    heard: set[str] = set()

    def hear(alert: Alert) -> None:
        if alert.kind not in heard:
            heard.add(alert.kind)
            listener(alert)

    return hear


def warn(kind: str, text: str) -> None:
    text = printable(text)  # it may quote the user's own, and is saved
    if _listeners:
        _listeners[-1](Alert(kind, text))
    else:
        logger.warning(Alert(kind, text).line)


@contextmanager
def alerts_to(listener: Callable[[Alert], object]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()
