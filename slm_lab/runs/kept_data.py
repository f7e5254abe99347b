"""Copies of the user's data files, which lie among the copies of their code as they lay in the spec's folder."""

import filecmp
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from slm_lab.runs.files import write_json

MOST_BYTES, MOST_FILES = 200_000_000, 10_000  # in all, for one run
_LIST = "_data/files.json"


def far_copy(name: str) -> str:
    """The place of a file that an argument names, but that is not in the spec's folder."""
    return f"_data/{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}/{Path(name).name}"


def read_list(code: Path) -> dict[str, str]:
    """The original of each place, whether or not it was small enough to keep."""
    return dict(json.loads(path.read_bytes())) if (path := code / _LIST).is_file() else {}


def keep(code: Path, originals: Mapping[str, Path], store: Path | None = None) -> list[Path]:
    """Copy files that have no copy yet, the smallest first. Returns those that were past the limits.

    Runs that have one `store` share its copies.
    """
    if store:
        keep(store, originals)
    listed, left_out = read_list(code), []
    total = sum((code / place).stat().st_size for place in listed if (code / place).is_file())
    new = sorted((path.stat().st_size, place) for place, path in originals.items() if place not in listed)
    for size, place in new:
        listed[place] = str(originals[place])
        if (total := total + size) > MOST_BYTES or len(listed) > MOST_FILES:
            left_out.append(originals[place])
        else:
            (code / place).parent.mkdir(parents=True, exist_ok=True)
            if store:
                with suppress(OSError):
                    (code / place).hardlink_to(store / place)
            if not (store and (code / place).exists()):
                shutil.copy2(originals[place], code / place)
    if new:
        (code / _LIST).parent.mkdir(parents=True, exist_ok=True)
        write_json(code / _LIST, listed)
    return left_out


def is_whole(code: Path) -> bool:
    return all((code / place).is_file() for place in read_list(code))


def changed(code: Path) -> list[str]:
    """The originals that are no longer as their copies are."""
    pairs = [(code / place, Path(original)) for place, original in read_list(code).items() if (code / place).is_file()]
    return [str(original) for copy, original in pairs if not (original.is_file() and filecmp.cmp(copy, original))]


def stand_in(code: Path) -> bool:
    """Whether the copies should be used: every file has one, and some original has changed or gone."""
    return is_whole(code) and bool(changed(code))
