"""The cores and memory that this process may use, and settings of the memory allocator."""

import ctypes
import os
import platform
from pathlib import Path

import psutil

from slm_lab.process.cgroups import cpu_quota, memory_limit

_THIS_PROCESS = Path("/proc/self")


def available_cpus(process: Path = _THIS_PROCESS) -> int:
    """Returns how many cores this process can keep busy: those of its affinity, or its quota where that is lower.

    A quota is rounded down, since threads that exceed it are all stopped for the rest of its period.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    granted = os.environ.get("SLURM_CPUS_ON_NODE", "")  # not every cluster holds a job to what it was granted
    if granted.isdecimal():
        cores = min(cores, int(granted))
    return max(int(min(cores, cpu_quota(process))), 1)


def total_memory(process: Path = _THIS_PROCESS) -> int:
    """Returns the bytes of memory, or the limit of a container or a job where that is lower."""
    return int(min(psutil.virtual_memory().total, memory_limit(process)))


def in_units(nbytes: float) -> str:
    """Returns a number of bytes as text, such as `1.5 GB`."""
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
