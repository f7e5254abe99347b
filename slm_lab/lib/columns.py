"""Declarations of a batch's extra columns. Environment processes import this module, so it avoids torch."""

from typing import NamedTuple

STATE = "global_state"  # this info column and the next are filled by any environment of several agents
NEXT_STATE = "next_global_state"


class Column(NamedTuple):
    """An extra of a batch: what it holds for one transition."""

    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    is_summed: bool = False  # whether n-step replay gives its discounted sum, as it does the reward's


class InfoColumn(NamedTuple):
    """An extra that is read from each step's `info`."""

    column: Column
    default: float | None = None  # for a step that lacks it; None makes that an error
    metric_path: str = ""  # where it is, if not at its own name; a NaN or an infinity there then gives the default too
