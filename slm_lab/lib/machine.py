"""What this machine offers."""

import os
from pathlib import Path

import psutil


def available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def total_memory() -> int:
    """Bytes, or a container's limit where that is lower."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if os.access(limit, os.R_OK) else ""
    return int(min(psutil.virtual_memory().total, int(text) if text.isdecimal() else float("inf")))


def in_units(nbytes: float) -> str:
    for unit in ("bytes", "KB", "MB", "GB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"
