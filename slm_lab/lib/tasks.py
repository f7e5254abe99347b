"""The task that a policy is scored on, read from a spec's `env` block as plain values."""

from collections.abc import Collection
from typing import Any

from slm_lab.lib.keys.differences import merged

Block = dict[str, Any]
LOGS = "the logs"  # the `env.name` of a run that has a dataset and no simulator
DROP = "drop_kwargs"  # in `meta.eval_env` and `meta.test_env`: the arguments of `env` that they do not inherit


def with_changes(env: Block, changes: Block | None) -> Block:
    """Returns an `env` block with `meta.eval_env` or `meta.test_env` merged over it."""
    changes = dict(changes or {})
    dropped = changes.pop(DROP, ())
    kwargs = {name: value for name, value in env.get("kwargs", {}).items() if name not in dropped}
    return dict(merged(env | {"kwargs": kwargs}, changes))


def task_of(env: Block, agent_side: Collection[str]) -> Block:
    """Returns the keys that decide what a score means, without the arguments and wrappers named in `agent_side`."""
    return {
        "name": env.get("name"),
        "kwargs": {name: value for name, value in env.get("kwargs", {}).items() if name not in agent_side},
        "wrappers": [wrapper for wrapper in env.get("wrappers", ()) if wrapper["name"] not in agent_side],
        "max_t": env.get("max_t"),
    }
