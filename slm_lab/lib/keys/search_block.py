"""The shape of a spec's `search` block, which both the spec reader and a search's report read."""

from collections.abc import Iterator
from typing import Any


def entries(nest: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yields each dotted key, such as `agent.algorithm.gamma__uniform`, and its arguments, however they are nested."""
    children = nest.items() if isinstance(nest, dict) else enumerate(nest)
    for key, value in children:
        parts = (*above, *str(key).split("."))
        is_list_of_blocks = isinstance(value, list) and all(isinstance(item, dict) for item in value)
        if (isinstance(value, dict) or is_list_of_blocks) and "__" not in parts[-1]:
            yield from entries(value, parts)
        elif parts[1:2] == ("0",):  # version 4's `agent` and `env` are one-item lists
            yield ".".join(parts[:1] + parts[2:]), value
        else:
            yield ".".join(parts), value
