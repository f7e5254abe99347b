"""What this machine offers."""

import ctypes
import os
import platform
from pathlib import Path

import psutil


def available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def total_memory() -> int:
    """Returns the bytes of memory, or a container's limit where that is lower."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if os.access(limit, os.R_OK) else ""
    return int(min(psutil.virtual_memory().total, int(text) if text.isdecimal() else float("inf")))


def in_units(nbytes: float) -> str:
    for unit in ("bytes", "KB", "MB", "GB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks, for a process of our own.

    By default it hands each back to the system, so a convolutional net faults in all of its activations' pages again
    at every step.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(-1, 1 << 29)  # M_TRIM_THRESHOLD
        ctypes.CDLL(None).mallopt(-3, 1 << 25)  # M_MMAP_THRESHOLD


def release_freed_memory() -> None:
    """Hands back what `keep_freed_memory` has kept, before a block that is too large to be made from it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
