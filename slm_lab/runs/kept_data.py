"""Copies of the user's data files, kept in a run's `code` folder and laid out as in the spec's folder."""

import filecmp
import glob
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from slm_lab.runs.files import write_json
from slm_lab.runs.pins import AS_GIVEN, LOG, PATTERN, Pin, Pins, digest_of

MOST_BYTES = 200_000_000  # in all, for one run
MOST_FILES = 10_000
_FAR = "_data/"
_LIST = f"{_FAR}files.json"


def far_copy(name: str) -> str:
    """Returns where to keep a file that an argument names, but that is outside the spec's folder."""
    return f"{_FAR}{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}/{Path(name).name}"


def opponent_copy(code: Path, opponent: str) -> Path:
    """Returns where a run keeps its copy of another run that is its opponent."""
    return code / far_copy(f"{opponent}/opponent")


def read_list(code: Path) -> dict[str, str]:
    """Returns the original of each copy, by the copy's relative path. Files too large to keep are listed too."""
    path = code / _LIST
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def copy_of(code: Path, name: str) -> Path | None:
    """Returns the run's copy of the file that a spec names, if it has one."""
    listed = read_list(code)
    copies = (code / place for place in (far_copy(name), str(Path(name))) if place in listed)
    return next(filter(Path.is_file, copies), None)


def keep(code: Path, originals: Mapping[str, Path], store: Path | None = None) -> list[Path]:
    """Copies new files into a run, smallest first, and returns those that exceed the limits.

    `originals` maps each copy's relative path to its source. Runs with the same `store` hard-link to its copies.
    """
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


def not_kept(code: Path) -> list[Pin]:
    """Returns the pins of the files in the spec's folder that the run reads or writes, and has no copy of."""
    pins = _read_pins(code)
    listed = [pins.get(name, Pin(name)) for name in read_list(code) if not name.startswith(_FAR)]
    inside = {pin.key: pin for pin in (*listed, *pins.values()) if pin.is_in_the_project}
    return [pin for name, pin in inside.items() if not (code / name).is_file()]


def has_all_copies(code: Path) -> bool:
    """Returns whether the copies hold all the data that the run has read from the spec's folder."""
    return all(pin.live for pin in not_kept(code))


def digests(code: Path) -> dict[str, str]:
    """Returns a digest of each file and listing of the run's data, whether it is kept or read in place."""
    pinned = {pin.key: pin.digest for pin in _read_pins(code).values() if not pin.key.startswith(AS_GIVEN)}
    unpinned = [name for name in read_list(code) if name not in pinned and (code / name).is_file()]
    pinned |= {name: digest_of(code / name) for name in unpinned}
    return {key: digest for key, digest in pinned.items() if digest}


def changed(code: Path) -> list[str]:
    """Returns the originals that are gone, or differ from their copies."""
    live = {pin.key for pin in _read_pins(code).values() if pin.live}
    originals = {name: original for name, original in read_list(code).items() if live.isdisjoint((name, original))}
    return [original for name, original in originals.items() if differs(code / name, Path(original))]


def differs(copy: Path, original: Path) -> bool:
    """Returns whether there is a copy, whose original is gone or has other contents."""
    return copy.is_file() and not (original.is_file() and filecmp.cmp(copy, original))


def listing(pattern: str, folder: Path) -> list[str]:
    """Returns the files that a pattern matches, relative to `folder`. Files inside run folders are skipped."""
    names = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    parents = {parent for name in names for parent in Path(name).parents[:-1]}
    runs = tuple(f"{parent}/" for parent in parents if is_a_run(folder / parent))
    return [name for name in names if not name.startswith(runs) and (folder / name).is_file()]


def is_a_run(path: Path) -> bool:
    return (path / "summary.json").is_file() and (path / "info").is_dir()


def has_other_listings(code: Path, original: Path) -> bool:
    """Returns whether files have been added to, or taken from, those that the run finds in its folders."""
    pins = [pin for pin in _read_pins(code).values() if pin.is_a_listing and not pin.live]
    return any(
        pin.digest != Pin.of_listing("", listing(pin.key.removeprefix(PATTERN), original)).digest for pin in pins
    )


def should_use_copies(code: Path, original: Path) -> bool:
    """Returns whether the run has copies of all its data, and an original has been changed, removed or added."""
    return has_all_copies(code) and bool(changed(code) or has_other_listings(code, original))


def _read_pins(code: Path) -> dict[str, Pin]:
    return Pins([code / LOG]).all()
