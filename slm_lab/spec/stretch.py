"""Extending a run: the schedules that ended at the old last frame are moved to end at the new one."""

import copy
from typing import Any


def stretched(body: dict[str, Any], old_end: int, new_end: int, folder_format: int) -> dict[str, Any]:
    """Returns a copy of a resolved spec whose schedules end at `new_end` in place of `old_end`.

    A folder of format 1 goes on as it would have, but for a learning rate, which would stay at 0.
    """
    ends = ("frame",) if folder_format == 1 else ("frame", "end_step")
    body = copy.deepcopy(body)
    blocks = [block for block in body["agent"].values() if isinstance(block, dict)]
    schedules = [value for block in blocks for key, value in block.items() if key.endswith("_spec") and value]
    for schedule in schedules:
        for end in ends:
            if isinstance(schedule, dict) and schedule.get(end) == old_end:
                schedule[end] = new_end
    return body
