"""What several commands share. `--help` loads this too, so it imports nothing slow."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EPISODES = 30  # in an evaluation


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


@contextmanager
def quick_imports() -> Iterator[None]:
    """Keep the garbage collector away from torch's modules, which it would walk many times, and again at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
