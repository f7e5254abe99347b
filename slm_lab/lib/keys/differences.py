"""Where two specs differ."""

import json
from typing import Any

from slm_lab.lib.keys.tags import without_tags


def by_path(nest: Any, prefix: str = "") -> dict[str, Any]:
    """Each value of a nest of dicts, under its dotted path."""
    if not (isinstance(nest, dict) and nest):
        return {prefix: nest}
    parts = (by_path(value, f"{prefix}.{key}".lstrip(".")) for key, value in nest.items())
    return {path: value for part in parts for path, value in part.items()}


def differences(old: Any, new: Any, shared_only: bool = False) -> list[str]:
    """`shared_only` passes over keys that one side lacks, as a spec saved by an earlier version does."""
    if without_tags(old) == old:  # it may have been saved by a version that had no tags
        new = without_tags(new)
    before, after = by_path(old), by_path(new)
    paths = [path for path in before | after if not shared_only or (path in before and path in after)]

    def shown(values: dict[str, Any], path: str) -> str:
        return json.dumps(values[path], ensure_ascii=False) if path in values else "absent"

    return [
        f"{path}: {shown(before, path)} -> {shown(after, path)}"
        for path in paths
        if before.get(path) != after.get(path)
    ]
