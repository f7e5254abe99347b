"""Digests of the data files that a run reads. All of the run's processes append them to one log.

A file's pin is its digest from when the run first read it. Later reads are compared with the pin.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from slm_lab.runs.locks import holding

LOG = "_data/reads.jsonl"  # under code/
AS_GIVEN = "./"  # begins the key of a path that the code gave from the current folder
PATTERN = "*:"  # begins the key of a listing
_MOST_HASHED = 2**30  # bytes; a larger file is known by its size and its time


class Pin(NamedTuple):
    """The digest of one file or folder listing. A key's first pin counts, unless a later pin marks it `live`."""

    key: str  # a path from the spec's folder, an absolute one, or one that begins with AS_GIVEN or PATTERN
    digest: str = ""
    stamp: str = ""  # while this is the same, the file need not be read
    firm: bool = False  # whether the check saw it read and never written
    live: bool = False  # whether it is output, or a secret, and so may change

    @classmethod
    def of_file(cls, key: str, path: Path, firm: bool = False) -> Self:
        return cls(key, digest_of(path), stamp_of(path), firm)

    @classmethod
    def of_listing(cls, key: str, names: Iterable[str], firm: bool = False) -> Self:
        return cls(key, hashlib.sha256(json.dumps(sorted(names)).encode()).hexdigest()[:32], firm=firm)

    @property
    def is_a_listing(self) -> bool:
        return self.key.startswith(PATTERN)

    @property
    def is_in_the_project(self) -> bool:
        return not self.key.startswith(("/", AS_GIVEN, PATTERN))


class Pins:
    """The pins of a run. It reads the first of `logs` and writes to all: a study's log, and then its cell's."""

    def __init__(self, logs: Sequence[Path], is_writable: bool = True) -> None:
        self.logs = logs
        self.is_writable = is_writable
        self._pins: dict[str, Pin] = {}
        self._bytes_read = 0

    def all(self) -> dict[str, Pin]:
        """Returns the pins by their keys, with those that other processes have added."""
        with suppress(FileNotFoundError), self.logs[0].open("rb") as log:
            log.seek(self._bytes_read)
            for line in log:
                if line.endswith(b"\n"):
                    self._bytes_read += len(line)
                    with suppress(TypeError, ValueError):  # a line that a full disk cut short
                        self._take(Pin(**json.loads(line)))
        return self._pins

    def add(self, pins: Sequence[Pin]) -> None:
        if self.is_writable and pins:
            lines = "".join(json.dumps(pin._asdict()) + "\n" for pin in pins).encode()
            for log in self.logs:
                log.parent.mkdir(parents=True, exist_ok=True)
                with holding(log), log.open("ab", buffering=0) as file:  # on NFS, two nodes' appends could overlap
                    file.write(lines)
            self.all()
        for pin in pins:
            self._take(pin)

    def _take(self, pin: Pin) -> None:
        if pin.live or pin.key not in self._pins:
            self._pins[pin.key] = pin


def stamp_of(path: Path) -> str:
    """Returns a file's size and times as text, to tell cheaply that the file has not changed."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def digest_of(path: Path) -> str:
    """Returns a hash of a file's contents, or the size and time of a file that is too large to hash."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size > _MOST_HASHED:
            return f"{status.st_size} bytes of {int(status.st_mtime)}"
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
