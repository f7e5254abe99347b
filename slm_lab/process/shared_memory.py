"""Memory that several processes see: an unnamed file, passed on as a descriptor, so that none is ever left behind."""

import mmap
import os
import tempfile
from collections.abc import Sequence
from itertools import accumulate

from slm_lab.lib.arithmetic import ceil_div

_ALIGNMENT = 64


def open_shared() -> int:
    """Returns the descriptor of new, empty memory, which the caller closes."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("slm-lab")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def map_parts(fd: int, sizes: Sequence[int]) -> list[memoryview]:
    """Returns aligned stretches of these sizes. Every process that asks for the same sizes gets the same bytes."""
    *starts, total = accumulate((ceil_div(size, _ALIGNMENT) * _ALIGNMENT for size in sizes), initial=0)
    if os.fstat(fd).st_size == 0:
        os.ftruncate(fd, total or 1)
    memory = memoryview(mmap.mmap(fd, total or 1))
    return [memory[start : start + size] for start, size in zip(starts, sizes, strict=True)]
