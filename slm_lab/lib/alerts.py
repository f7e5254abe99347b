"""TEMPORARY: forwards to lib/notices.py until every caller has been converted. Then this whole file goes."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from slm_lab.lib import notices
from slm_lab.lib.notices import FAR_FROM_TRAINING, LAST_CUT, NO_UPDATE, TEST_FAILED, Notice, warn

__all__ = ["FAR_FROM_TRAINING", "LAST_CUT", "NO_UPDATE", "TEST_FAILED", "warn"]


class Alert(NamedTuple):
    kind: str
    text: str

    @property
    def key(self) -> str:
        return self.kind

    @property
    def line(self) -> "AlertLine":
        line = AlertLine(f"Warning: {self.text}")
        line.alert = self
        return line


class AlertLine(str):
    alert: Alert


once_each: Any = notices.once_each


def alerts_to(listener: Callable[[Alert], object]) -> AbstractContextManager[None]:
    return notices.warnings_to(lambda notice: listener(Alert(notice.key, notice.text)))


def as_notice(line: Notice | str) -> Notice:
    if isinstance(line, AlertLine):
        return Notice(line.alert.text, line.alert.kind)
    return line if isinstance(line, Notice) else Notice(line)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notices.tell(as_notice(record.msg if isinstance(record.msg, AlertLine | Notice) else record.getMessage()))


@contextmanager
def logged_lines_as_notices() -> Iterator[None]:
    """Only under a listener that does not log."""
    handler = _Handler()
    logging.getLogger("slm_lab").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("slm_lab").removeHandler(handler)
