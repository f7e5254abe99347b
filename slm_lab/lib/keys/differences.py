"""Where two specs differ."""

import json
from collections.abc import Collection
from typing import Any

from slm_lab.lib.keys.tags import without_tags


def by_path(nest: Any, prefix: str = "") -> dict[str, Any]:
    """Returns each value of a nest of dicts, under its dotted path."""
    if not (isinstance(nest, dict) and nest):
        return {prefix: nest}
    values = {}
    for key, value in nest.items():
        values.update(by_path(value, f"{prefix}.{key}".lstrip(".")))
    return values


def differences(old: Any, new: Any, among: Collection[str] | None = None) -> dict[str, str]:
    """Returns a line for each path at which two nests differ, or for those that overlap the paths `among`."""
    if without_tags(old) == old:  # JSON written by hand has no tags
        new = without_tags(new)
    before = by_path(old)
    after = by_path(new)
    return {
        path: f"{path}: {_shown(before, path)} -> {_shown(after, path)}"
        for path in before | after
        if before.get(path) != after.get(path) and (among is None or overlaps(path, among))
    }


def _shown(values: dict[str, Any], path: str) -> str:
    return json.dumps(values[path], ensure_ascii=False) if path in values else "absent"


def overlaps(path: str, others: Collection[str]) -> bool:
    """Returns whether a path is one of the lower-case `others`, lies inside one of them, or holds one."""
    path = f"{path.lower()}."
    return any(path.startswith(f"{other}.") or f"{other}.".startswith(path) for other in others)


def merged(block: Any, changes: Any) -> Any:
    """Returns a block with changes. Blocks are merged key by key, and anything else is replaced."""
    if not (isinstance(block, dict) and isinstance(changes, dict)):
        return changes
    return block | {key: merged(block.get(key), value) for key, value in changes.items()}
