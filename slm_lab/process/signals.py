"""Signal handlers that apply to this process only. A process that an environment forks gets the default handlers."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_replaced: dict[int, Any] = {}  # the handlers from before the lab's
_forking = threading.local()


@contextmanager
def handling(number: int, handler: Callable[[int], object] = lambda number: None) -> Iterator[None]:
    """Answers a signal with `handler`. The default ignores it, but unlike SIG_IGN is not inherited by programs."""
    previous = signal.signal(number, lambda number, _frame: handler(number)) or signal.SIG_DFL
    outermost = number not in _replaced
    _replaced.setdefault(number, previous)
    try:
        yield
    finally:
        signal.signal(number, previous)
        if outermost:
            _replaced.pop(number, None)


def _hold() -> None:
    """Blocks signals during a fork, or one sent straight after it would meet the lab's handler and be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_replaced))


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _disinherit() -> None:
    if _replaced:
        signal.set_wakeup_fd(-1)
    while _replaced:
        signal.signal(*_replaced.popitem())
    _release()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_disinherit)
