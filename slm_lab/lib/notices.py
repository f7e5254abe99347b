"""Notices and warnings for the user, from any layer. Each goes to the innermost listener."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from slm_lab.lib.secrets import scrubbed

# Kinds of warning that more training may fix.
NO_UPDATE = "no update"
FAR_FROM_TRAINING = "evaluation far from training"
LAST_CUT = "evaluation cut"
TEST_FAILED = "test failed"

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Notice(NamedTuple):
    """A message for the user. With a `kind`, it is a warning that results may be wrong, and is saved with the run."""

    text: str  # the cause, and what to do
    kind: str | None = None
    subject: str = ""  # what a warning is about, where several of one kind can arise

    @property
    def key(self) -> str:
        """The notice's identity. Warnings with the same key count as one, even if they quote different numbers."""
        if self.kind is None:
            return self.text
        return f"{self.kind} {self.subject}" if self.subject else self.kind

    def __str__(self) -> str:
        return self.text if self.kind is None else f"Warning: {self.text}"


Listener = Callable[[Notice], object]


def log(notice: Notice) -> None:
    """Writes a notice to the `slm_lab` logger, which is where it goes if nobody listens."""
    logging.getLogger("slm_lab").warning(str(notice))


_listeners: list[Listener] = [log]


def current_listener() -> Listener:
    return _listeners[-1]


def tell(notice: Notice) -> None:
    """Passes a notice to the innermost listener."""
    _listeners[-1](notice)


def notify(text: str) -> None:
    """Tells the user something that does not affect the results."""
    tell(Notice(text))


def warn(kind: str, text: str, subject: str = "") -> None:
    """Tells the user that results may be wrong."""
    tell(Notice(printable(text), kind, subject))  # the text may quote the user's own, and is saved


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Hands every notice to `listener`, and to no outer listener. The listener must not call `tell` itself."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def warnings_to(listener: Listener) -> AbstractContextManager[None]:
    """Hands warnings to `listener`, and passes plain notices on to the outer listener."""
    outer = current_listener()
    return listening(lambda notice: outer(notice) if notice.kind is None else listener(notice))


@contextmanager
def collect_warnings() -> Iterator[list[Notice]]:
    """Yields a list that gains the first warning of each key. Plain notices are passed on."""
    warnings: list[Notice] = []
    with warnings_to(once_each(warnings.append)):
        yield warnings


def once_each(listener: Listener) -> Listener:
    """Returns a listener that hands `listener` only the first notice of each key."""
    heard: set[str] = set()

    def hear(notice: Notice) -> None:
        if notice.key not in heard:
            heard.add(notice.key)
            listener(notice)

    return hear


def printable(text: str) -> str:
    """Writes out control codes and lone surrogates as JSON does, so that a terminal shows them and obeys none.

    Secrets are left out.
    """
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", scrubbed(text))
