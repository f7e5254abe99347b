"""The extras that can ride with a batch. Environments' processes read these, and never wait for torch."""

from typing import NamedTuple

STATE, NEXT_STATE = "global_state", "next_global_state"  # info columns that any environment of several agents fills


class Column(NamedTuple):
    """An extra of a batch: what it holds for one transition."""

    shape: tuple[int, ...] = ()
    dtype: str = "float32"


class InfoColumn(NamedTuple):
    """An extra that is read from each step's `info`."""

    column: Column
    default: float | None = None  # for a step that lacks it; None makes that an error
