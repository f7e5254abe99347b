"""Numbers from `info`, reduced over each episode."""

import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from statistics import fmean
from typing import Any, Literal

import numpy as np
import pydash
from pydantic import Field, model_validator

from slm_lab.env.contract import BrokenContract
from slm_lab.lib.errors import suggest
from slm_lab.lib.keys import Keys

SUCCESS = "is_success"  # read unasked, from an episode's last step
MOST_KEYS = 60


class MetricKeys(Keys, frozen=True):
    """A word alone stands for `reduce`."""

    path: str | None = Field(None, description="A key of `info`, or a dotted path into it. Default: the metric's name.")
    reduce: Literal["sum", "mean", "last", "min", "max"] = Field("sum", description="Over the steps that give it.")
    default: float | None = Field(None, description="Its value for an episode in which no step gives it.")

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, block: Any) -> Any:
        return {"reduce": block} if isinstance(block, str) else block


Metrics = Mapping[str, MetricKeys]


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


def each_episodes(
    episodes: Sequence[Mapping[str, float]], metrics: Metrics, known: Sequence[str]
) -> dict[str, list[float]]:
    """The values of the metrics that are `known` to exist. A sum over no steps is 0, as is an untold success."""
    values = {}
    for name in known:
        zero = name == SUCCESS or (name in metrics and metrics[name].reduce == "sum")
        values[name] = [episode.get(name, 0.0) for episode in episodes if zero or name in episode]
    return {name: numbers for name, numbers in values.items() if numbers}


def means(episodes: Sequence[Mapping[str, float]], metrics: Metrics, known: Sequence[str]) -> dict[str, float]:
    return {name: fmean(values) for name, values in each_episodes(episodes, metrics, known).items()}


def never_seen(name: str, keys: MetricKeys, keys_seen: Sequence[str]) -> str:
    path = keys.path or name
    near = hint if (hint := suggest(path, keys_seen)).startswith("Did") else ""
    held = f"The keys seen are: {', '.join(keys_seen)}." if keys_seen else "No key has been seen."
    return " ".join(
        filter(None, [f"no step's info has had '{path}'.", held, near, 'If it is rare, give it a "default".'])
    )


def read_metric(info: Any, path: str) -> float:
    """Returns the number at a key or a dotted path of one step's info, or NaN if there is none."""
    value = info.get(path) if isinstance(info, Mapping) else None
    if value is None and "." in path:
        value = pydash.get(info, path)
    return math.nan if value is None else _number(value, path, info)


def read_success(info: Mapping[str, Any]) -> float | None:
    """Returns the info's `is_success` if that is one finite number. It is read unasked, so it may be anything."""
    success = np.asarray(info.get(SUCCESS))
    if success.dtype.kind in "biuf" and success.size == 1 and np.isfinite(success).all():
        return float(success.item())
    return None


def _number(given: Any, path: str, info: Any) -> float:
    if isinstance(given, Real):
        return float(given)
    if hasattr(given, "item") and math.prod(given.shape) == 1 and isinstance(value := given.item(), Real):
        return float(value)
    held = ", ".join(paths_in(info))
    raise BrokenContract(
        f"the metric info['{path}'] should be one number, not {reprlib.repr(given)}. The keys seen are: {held}."
    )


def paths_in(info: Any, prefix: str = "", depth: int = 4) -> Iterator[str]:
    for key, value in list(info.items())[:MOST_KEYS] if isinstance(info, Mapping) else ():
        if isinstance(value, Mapping) and value and depth:
            yield from paths_in(value, f"{prefix}{key}.", depth - 1)
        else:
            yield f"{prefix}{key}"
