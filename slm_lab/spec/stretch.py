"""Making a run longer. The schedules that ended with it then end with the longer run."""

import copy
from collections.abc import Iterator
from typing import Any

_ENDS = ("frame", "end_step")


def schedule_ends(agent: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Yields each schedule of a resolved `agent` block that has an end, with the key of that end."""
    for block in agent.values():
        for key, value in block.items() if isinstance(block, dict) else ():
            if key.endswith("_spec") and isinstance(value, dict):
                yield from ((value, end) for end in _ENDS if value.get(end) is not None)


def stretched(body: dict[str, Any], old_end: int, new_end: int) -> dict[str, Any]:
    """Returns a copy of a resolved spec whose schedules end at `new_end` in place of `old_end`."""
    body = copy.deepcopy(body)
    for schedule, end in schedule_ends(body["agent"]):
        if schedule[end] == old_end:
            schedule[end] = new_end
    return body
