"""Copies of the user's data files, kept in a run's `code` folder and laid out as in the spec's folder."""

import filecmp
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from slm_lab.runs.files import write_json

MOST_BYTES = 200_000_000  # in all, for one run
MOST_FILES = 10_000
_LIST = "_data/files.json"


def far_copy(name: str) -> str:
    """Returns where to keep a file that an argument names, but that is outside the spec's folder."""
    return f"_data/{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}/{Path(name).name}"


def read_list(code: Path) -> dict[str, str]:
    """Returns the original of each copy, by the copy's relative path. Files too large to keep are listed too."""
    path = code / _LIST
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def keep(code: Path, originals: Mapping[str, Path], store: Path | None = None) -> list[Path]:
    """Copies new files, smallest first, and returns those past the limits. Runs with one `store` share its copies."""
    if store:
        keep(store, originals)
    listed = read_list(code)
    left_out = []
    total = sum((code / name).stat().st_size for name in listed if (code / name).is_file())
    new = sorted((path.stat().st_size, name) for name, path in originals.items() if name not in listed)
    for size, name in new:
        listed[name] = str(originals[name])
        total += size
        if total > MOST_BYTES or len(listed) > MOST_FILES:
            left_out.append(originals[name])
            continue
        copy = code / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if store:
            with suppress(OSError):
                copy.hardlink_to(store / name)
        if not (store and copy.exists()):
            shutil.copy2(originals[name], copy)
    if new:
        (code / _LIST).parent.mkdir(parents=True, exist_ok=True)
        write_json(code / _LIST, listed)
    return left_out


def is_whole(code: Path) -> bool:
    return all((code / name).is_file() for name in read_list(code))


def changed(code: Path) -> list[str]:
    """Returns the originals that are gone, or differ from their copies."""
    pairs = [(code / name, Path(original)) for name, original in read_list(code).items() if (code / name).is_file()]
    return [str(original) for copy, original in pairs if not (original.is_file() and filecmp.cmp(copy, original))]


def stand_in(code: Path) -> bool:
    """Returns whether the copies should be used: every file has a copy, and some original has changed or gone."""
    return is_whole(code) and bool(changed(code))
