"""What several commands share. `--help` loads this too, so it imports nothing slow."""

import gc
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from slm_lab.lib.notices import printable

EPISODES = 30  # in an evaluation


class Invocation(NamedTuple):
    """How a command was started."""

    command: str
    may_fork: bool  # whether the process holds nothing but the lab, so that a copy of it can be a worker


def say(message: object) -> None:
    """Prints a message, as opposed to a result."""
    print(printable(str(message)), file=sys.stderr, flush=True)


def no_results() -> AbstractContextManager[object]:
    """Sends whatever is printed to standard error, since an environment may print too."""
    return redirect_stdout(sys.stderr)


def shown(path: Path) -> Path:
    """Returns a path relative to the current folder, if it is inside that folder."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def command_on(command: str, folder: Path, *options: str) -> str:
    """Returns a command line for the user to copy."""
    return shlex.join(["slm-lab", command, str(shown(folder)), *options])


def as_table(rows: Sequence[Sequence[str]]) -> str:
    """Returns the rows as lines of text, with the columns aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@contextmanager
def quick_imports() -> Iterator[None]:
    """Keeps the garbage collector away from torch's modules, which it would walk many times, and again at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
