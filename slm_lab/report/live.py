"""A run's pages, rewritten while it goes on.

A page that was opened from disk may read no file, but it may load a script. So each page has a twin, a script with
its stamp and, while it is live, its contents. info/pulse.js says that the run's process is alive, and when each live
page last changed.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from slm_lab.runs.files import write_text
from slm_lab.runs.folder import RunFolder, pulse_of

if TYPE_CHECKING:
    from slm_lab.report.page import Page

_BEAT = 2.0  # seconds, which is also the least time between two writings of a page
_FIRST_WAIT = 3.0  # seconds before a new run's first page, so that a short run writes only its final page
_SHARE = 0.012  # of one core, for the run's own page
_SUBPAGES_SHARE = 0.004  # for the pages of its trials or cells


class LivePages:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._pulse = pulse_of(folder.study or folder.path)
        self._changed: dict[str, float] = {}  # when each live page was last written, by its key
        self._began = time.monotonic()
        self._subpages_due = 0.0
        self._stopping = threading.Event()

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Tells open pages that the run is alive. When this ends, they load whatever was written last."""
        with suppress(OSError):
            self._beat()
        try:
            with _repeating(self._beat, _BEAT, threading.Event()):
                yield
        finally:
            with suppress(OSError):
                write_text(self._pulse, "pulse(null, {})")

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Keeps the pages up to date, on a thread."""
        first_wait = 0.05 if self.folder.report.exists() else _FIRST_WAIT  # an outdated page does not wait
        with _repeating(self._rewrite, first_wait, self._stopping):
            yield

    def _beat(self) -> float:
        write_text(self._pulse, f"pulse({time.time()}, {json.dumps(self._changed.copy())})")
        return _BEAT

    def _rewrite(self) -> float:
        """Rewrites the pages, and returns a wait that keeps the cost to its share however large the pages grow."""
        from slm_lab.report.outputs import Outputs  # these load pandas, which the first frame should not wait for
        from slm_lab.report.page import compile_templates

        start = time.thread_time()
        outputs = Outputs(self.folder)
        if outputs.run.status != "running":
            return 0.25
        subpages = outputs.stale_subpages()
        cost = time.thread_time() - start
        compile_templates(outputs.page.template)  # done only once, so not counted
        running = [page for page in subpages if page.is_live]
        if running and time.monotonic() >= self._subpages_due:
            spent = self._write(running)
            self._subpages_due = time.monotonic() + spent / _SUBPAGES_SHARE
        self._write([page for page in subpages if not page.is_live])
        if self._stopping.is_set():
            return 0
        start = time.thread_time()
        self._write([outputs.page])
        outputs.write_study_table()
        cost += time.thread_time() - start
        return max(_BEAT, cost / _SHARE, min((time.monotonic() - self._began) / 50, 60))

    def _write(self, pages: Sequence["Page"]) -> float:
        """Writes the pages, and returns the CPU time that this took."""
        start = time.thread_time()
        for page in pages:
            if self._stopping.is_set():
                break
            page.write()
            if page.is_live:
                self._changed[page.key] = time.time()
            else:
                self._changed.pop(page.key, None)
        return time.thread_time() - start


@contextmanager
def _repeating(work: Callable[[], float], first_wait: float, stop: threading.Event) -> Iterator[None]:
    """Does `work` on a thread, after each wait that it asks for. A lasting error shows in the run's last outputs."""

    def repeat() -> None:
        wait = first_wait
        while not stop.wait(wait):
            wait = 5 * _BEAT
            with suppress(Exception):
                wait = work()

    thread = threading.Thread(target=repeat, name="live pages", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
