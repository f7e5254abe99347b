"""TEMPORARY"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pydash

from slm_lab.env.metrics import MOST_KEYS, SUCCESS, Metrics, _number, paths_in


class Tally:
    """The running episode of each of several environments. A NaN counts as not given."""

    def __init__(self, metrics: Metrics, count: int) -> None:
        self.metrics = metrics
        self.running: list[dict[str, list[float]]] = [{} for _ in range(count)]  # a value so far, and its steps
        self.defaults = {name: keys.default for name, keys in metrics.items() if keys.default is not None}
        self.unseen = {name for name, keys in metrics.items() if keys.default is None}
        self.keys_seen: dict[str, None] = {}  # while any is unseen

    def add(self, i: int, info: Any) -> None:
        if self.unseen and len(self.keys_seen) < MOST_KEYS:
            self.keys_seen |= dict.fromkeys(paths_in(info))
        for name, keys in self.metrics.items():
            path = keys.path or name
            given = info.get(path) if isinstance(info, Mapping) else None
            if given is None and ("." not in path or (given := pydash.get(info, path)) is None):
                continue
            if not math.isfinite(value := _number(given, path, info)):
                continue
            if (held := self.running[i].get(name)) is None:
                self.running[i][name] = [value, 1]
                self.unseen.discard(name)
            elif keys.reduce in ("sum", "mean"):
                held[:] = held[0] + value, held[1] + 1
            else:
                held[0] = value if keys.reduce == "last" else (min if keys.reduce == "min" else max)(held[0], value)

    def given(self, i: int) -> dict[str, float]:
        held = self.running[i].items()
        return {name: value / steps if self.metrics[name].reduce == "mean" else value for name, (value, steps) in held}

    def of(self, i: int, last_info: Any = None) -> dict[str, float]:
        found = self.defaults | self.given(i)
        if isinstance(last_info, Mapping) and SUCCESS not in self.metrics:
            success = np.asarray(last_info.get(SUCCESS))
            if success.dtype.kind in "biuf" and success.size == 1 and np.isfinite(success).all():
                found[SUCCESS] = float(success.item())
            elif not self.keys_seen:  # for the message, should it be the objective
                self.keys_seen = dict.fromkeys(paths_in(last_info))
        return found
