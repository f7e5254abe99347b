"""The shape of a spec's `search` block, which both the spec reader and a search's report read."""

from collections.abc import Iterator
from typing import Any


def entries(nest: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each dotted key, such as `agent.algorithm.gamma__uniform`, and its arguments.

    Keys may be nested or dotted, with or without version 4's one-item lists.
    """
    for key, value in nest.items() if isinstance(nest, dict) else enumerate(nest):
        parts = (*above, *str(key).split("."))
        blocks = isinstance(value, dict) or (isinstance(value, list) and all(isinstance(item, dict) for item in value))
        if blocks and "__" not in parts[-1]:
            yield from entries(value, parts)
        else:
            yield ".".join(parts[:1] + parts[2:] if parts[1:2] == ("0",) else parts), value
