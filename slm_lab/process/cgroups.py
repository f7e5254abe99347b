"""The limits that Linux's control groups, of version 1 or 2, put on a process. Containers and Slurm set them.

Each function takes the process's folder under /proc. Where there is no limit, or none can be read, it gives infinity.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_VERSION_2 = ""  # its one hierarchy lists no controllers


def cpu_quota(process: Path) -> float:
    """Returns how many cores' worth of time the process may use."""
    quotas = [math.inf]
    for folder in _groups(process, _VERSION_2):
        quota, _, period = _read(folder / "cpu.max").partition(" ")
        quotas.append(_ratio(quota, period))
    for folder in _groups(process, "cpu"):
        quotas.append(_ratio(_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")))
    return min(quotas)


def memory_limit(process: Path) -> float:
    """Returns how many bytes of memory the process may use."""
    limits = [_read(folder / "memory.max") for folder in _groups(process, _VERSION_2)]
    for folder in _groups(process, "memory"):
        limits.append(_read(folder / "memory.limit_in_bytes"))
        # This line also covers the groups above a container's own, whose folders it cannot see.
        limits += re.findall(r"^hierarchical_memory_limit (\d+)$", _read(folder / "memory.stat"), re.MULTILINE)
    return min((int(limit) for limit in limits if limit.isdecimal()), default=math.inf)


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """Yields the folder of the process's group, and of each group around it, since all of their limits hold."""
    for line in _read(process / "cgroup").splitlines():
        match line.split(":", 2):
            case [_, controllers, path] if controller in controllers.split(","):
                group = PurePosixPath(path)
            case _:
                continue
        for root, mount_point in _mounts(process, controller):
            if group.is_relative_to(root) and ".." not in group.relative_to(root).parts:
                inner = group.relative_to(root)
                yield from (mount_point / part for part in (inner, *inner.parents))


def _mounts(process: Path, controller: str) -> Iterator[tuple[str, Path]]:
    """Yields, for each mount of the controller's hierarchy, the group at its top and the folder where that appears."""
    for line in _read(process / "mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        match mount.split(" "), file_system.split(" "):
            case [_, _, _, root, mount_point, *_], [kind, _, options]:
                is_version_1 = kind == "cgroup" and controller in options.split(",")
                if is_version_1 or (kind == "cgroup2" and controller == _VERSION_2):
                    yield _unescaped(root), Path(_unescaped(mount_point))


def _unescaped(path: str) -> str:
    """Undoes the octal escapes in which `mountinfo` writes spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def _ratio(quota: str, period: str) -> float:
    """Returns a quota in cores. Having none is written `max` in version 2, and -1 in version 1."""
    if quota.isdecimal() and period.isdecimal() and int(period):
        return int(quota) / int(period)
    return math.inf


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""
