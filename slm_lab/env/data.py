"""The data files of an environment: finding those that its arguments name, and noting those that it reads."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from slm_lab.lib.spaces import Traits
from slm_lab.process.file_watch import FileWatch
from slm_lab.runs.kept_data import far_copy, listing
from slm_lab.runs.pins import stamp_of
from slm_lab.runs.run_data import run_data

_NATIVE_FILE = re.compile(rb"""["'}]/?([\w./-]+\.(?:h5|hdf5|nc|parquet|feather|arrow|xml|urdf|sdf|fmu|idf|epw))["']""")


def locate(value: Any, folder: Path) -> Any:
    """Returns arguments with each path leading to the spec's file from here, or in a run to the run's data."""
    if isinstance(value, dict):
        return {key: locate(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [locate(item, folder) for item in value]
    if not _looks_like_a_path(value):
        return value
    path = find(value, folder)
    data = run_data()
    return data.argument(value, path) if data else path


def find(name: str, folder: Path) -> str:
    """Returns a path, made absolute if it leads elsewhere from the spec's folder than from here."""
    for place in (far_copy(name), name):
        path = os.path.join(folder, place)  # noqa: PTH118 - which keeps a final slash
        if os.path.exists(path):  # noqa: PTH110
            return name if os.path.realpath(path) == os.path.realpath(name) else path
    return name


def named_in(value: Any) -> list[str]:
    """Returns the arguments that may name files."""
    return [name for _, name in named_by_key(value)]


def named_by_key(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yields the arguments that may name files, each after its key without a last word such as `file` or `path`."""
    if isinstance(value, dict):
        for inner_key, item in value.items():
            yield from named_by_key(item, inner_key)
    elif isinstance(value, list):
        for item in value:
            yield from named_by_key(item, key)
    elif _looks_like_a_path(value):
        yield re.sub(r"(?i)[-_]?(file|path|filename)$", "", key), value


def read_natively(code: Mapping[Path, bytes]) -> set[Path]:
    """Returns the files near the user's code that its text names, in formats whose readers Python does not hear."""
    files = set()
    for module, text in code.items():
        for match in _NATIVE_FILE.finditer(text):
            name = glob.escape(os.fsdecode(match[1]))
            files |= {module.parent / found for place in ("", "*/") for found in listing(place + name, module.parent)}
    return {Path(os.path.normpath(file)) for file in files}


class ReadLog(FileWatch):
    """Notes which files the environment reads, and which it or its simulator writes."""

    def __init__(self) -> None:
        super().__init__()
        self.read: dict[str, Path] = {}  # by the names that the code gave
        self.written: set[Path] = set()
        self.patterns: set[str] = set()

    def on_read(self, name: str, path: Path, may_write: bool) -> None:
        self.read[name] = path
        pattern = self.pattern_of(path)
        if pattern:
            self.patterns.add(pattern)

    def on_write(self, name: str, path: Path, by_a_hook: bool) -> None:
        self.written.add(path)

    def traits(self, named: list[Path]) -> dict[str, Any]:
        """Returns the fields of `Traits` that are about files. Native code may write the `named` ones unheard."""
        known = {path for path in (*self.read.values(), *named) if os.path.isfile(path)}  # noqa: PTH113
        outputs = self.written | set(filter(self.is_fresh, known))
        patterns = [pattern for pattern in self.patterns if not any(fnmatch(str(path), pattern) for path in outputs)]
        inputs = known - outputs
        return {
            "data": {name: stamp_of(path) for name, path in self.read.items() if path in inputs},
            "listings": tuple(sorted(patterns)),
            "outputs": tuple(sorted(map(str, known & outputs))),
        }


def has_changed(traits: Traits) -> bool:
    """Returns whether a file that the check saw read has been touched since."""
    return any(not Path(name).is_file() or stamp_of(Path(name)) != stamp for name, stamp in traits.data.items())


def _looks_like_a_path(value: Any) -> bool:
    """Returns whether an argument may be a path. A bare word such as `train` does not count."""
    return isinstance(value, str) and "\0" not in value and ("/" in value or "." in value.strip("."))
