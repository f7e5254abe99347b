"""Where a session's time goes."""

import time
from collections import defaultdict

from slm_lab.kernel import Compiler


class Stopwatch:
    """Adds up the seconds that a session spends on each activity."""

    def __init__(self, compiler: Compiler) -> None:
        self.compiler = compiler
        self.seconds: defaultdict[str, float] = defaultdict(float)  # by activity
        self.since = 0.0

    def start(self) -> None:
        self.since = time.perf_counter()

    def charge(self, activity: str) -> float:
        """Puts the time since the last charge down to `activity`, less any spent building kernels. Returns it."""
        now = time.perf_counter()
        seconds = now - self.since - self.compiler.seconds
        self.seconds[activity] += seconds
        self.seconds["build"] += self.compiler.seconds
        self.compiler.seconds = 0.0
        self.since = now
        return seconds
