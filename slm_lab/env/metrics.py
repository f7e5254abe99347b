"""Numbers from `info`, reduced over each episode."""

import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from statistics import fmean
from typing import Any, Literal

import pydash
from pydantic import Field, model_validator

from slm_lab.env.contract import BrokenContract
from slm_lab.lib.errors import nearest
from slm_lab.lib.keys import Keys
from slm_lab.lib.objective import SUCCESS

MOST_KEYS = 60  # of an info, that a message lists


class MetricKeys(Keys, frozen=True):
    """A metric that is read from `info`. A single word in place of this block sets `reduce`."""

    path: str | None = Field(
        None,
        description="The key of `info` that holds the value, or a dotted path into `info`. Default: the metric's name.",
    )
    reduce: Literal["sum", "mean", "last", "min", "max"] = Field(
        "sum", description="How the values of an episode's steps are combined. Steps without a value are skipped."
    )
    default: float | None = Field(None, description="The metric's value for an episode in which no step reports it.")

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, block: Any) -> Any:
        return {"reduce": block} if isinstance(block, str) else block


Metrics = Mapping[str, MetricKeys]
Measured = Sequence[Mapping[str, float]]  # the metrics of some episodes


def metric_values(episodes: Measured, metrics: Metrics, known: Sequence[str]) -> dict[str, list[float | None]]:
    """Returns the episodes' values of each metric that is `known` to exist. A missing sum or success counts as 0."""
    values = {}
    for name in known:
        is_zero_if_missing = name == SUCCESS or (name in metrics and metrics[name].reduce == "sum")
        values[name] = [episode.get(name, 0.0 if is_zero_if_missing else None) for episode in episodes]
    return {name: numbers for name, numbers in values.items() if numbers.count(None) < len(numbers)}


def means(episodes: Measured, metrics: Metrics, known: Sequence[str]) -> dict[str, float]:
    values = metric_values(episodes, metrics, known)
    return {name: fmean(number for number in numbers if number is not None) for name, numbers in values.items()}


def never_seen(name: str, keys: MetricKeys, keys_seen: Sequence[str]) -> str:
    """Returns what to tell the user about a metric that no step has given."""
    path = keys.path or name
    held = f"The keys seen are: {', '.join(keys_seen)}." if keys_seen else "No key has been seen."
    near = nearest(path, keys_seen)
    hint = f" Did you mean '{near}'?" if near else ""
    return (
        f"'{path}' has not appeared in the info of any step. {held}{hint} If the key appears only rarely, give the "
        'metric a "default".'
    )


def read_metric(info: Any, path: str) -> float:
    """Returns the number at a key or a dotted path of one step's info, or NaN if there is none."""
    value = info.get(path) if isinstance(info, Mapping) else None
    if value is None and "." in path:
        value = pydash.get(info, path)
    if value is None:
        return math.nan
    is_one_element = not isinstance(value, Real) and hasattr(value, "item") and math.prod(value.shape) == 1
    number = value.item() if is_one_element else value
    if not isinstance(number, Real):
        held = f"The keys seen are: {', '.join(paths_in(info))}."
        raise BrokenContract(f"the metric info['{path}'] should be one number, not {reprlib.repr(value)}. {held}")
    return float(number)


def paths_in(info: Any, prefix: str = "", depth: int = 4) -> Iterator[str]:
    """Yields the dotted path of each entry of an info."""
    if not isinstance(info, Mapping):
        return
    for key, value in list(info.items())[:MOST_KEYS]:
        if isinstance(value, Mapping) and value and depth:
            yield from paths_in(value, f"{prefix}{key}.", depth - 1)
        else:
            yield f"{prefix}{key}"
