"""Checks that the user's code reads the same data throughout a run, and raises an error if a file has changed."""

import glob
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from slm_lab.lib.errors import InputError, LabError, RunError
from slm_lab.lib.secrets import note_secrets_in
from slm_lab.process.file_watch import FileWatch
from slm_lab.process.user_code import data_in_use
from slm_lab.runs import kept_data
from slm_lab.runs.data_kinds import holds_a_secret
from slm_lab.runs.pins import AS_GIVEN, LOG, PATTERN, Pin, Pins, digest_of, stamp_of

_HINT = (
    "Restore the original, or start a new run. If the data is meant to change during a run, list its path in "
    "meta.live_files."
)


class DataChanged(RunError):
    """A file differs from what the run first read. The session is retried, since the run's copy may be usable."""

    from_machine = True


@dataclass(eq=False)
class RunData(FileWatch):
    """Compares each file that the user's code opens with its pin, and redirects arguments to the run's copies."""

    code: Path  # the run's copies
    home: Path  # the folder that the spec's paths are from: the user's own, or `code`
    original: Path  # the user's own, even while the copies stand in
    study_code: Path | None = None
    live_patterns: Sequence[str] = ()
    exempt: Collection[Path] = ()  # files and folders that the user has asked for as they are now
    is_recording: bool = True  # whether a file that is read for the first time is noted in the run

    def __post_init__(self) -> None:
        super().__init__()
        self.pins = Pins([code / LOG for code in (self.study_code, self.code) if code], self.is_recording)
        self.originals = kept_data.read_list(self.code)
        self.refusal: DataChanged | None = None  # kept, since the user's code may catch it
        self._heard: set[str] = set()  # the keys of the files that Python has opened here
        self._handed_out: set[str] = set()  # and of the originals that arguments have led to
        self._seen: dict[tuple[str, Path], str] = {}  # the stamp of each file that was found to match its pin
        self._listings_seen: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return RunData, tuple(getattr(self, field.name) for field in fields(self))

    def on_read(self, name: str, path: Path, may_write: bool) -> None:
        if holds_a_secret(path):
            note_secrets_in(path)
        if self.may_change(path):
            return
        is_output = may_write or self.is_fresh(path)
        for key in self.keys_of(name, path):
            self._heard.add(key)
            self._hold_to_pin(key, path, is_output)
        pattern = self.pattern_of(path)
        if pattern and pattern not in self._listings_seen:
            self._listings_seen.add(pattern)
            self._hold_to_listing(pattern, is_output)

    def on_write(self, name: str, path: Path, by_a_hook: bool) -> None:
        """Marks a file as output, which may change. A hook cannot do this to a file that the environment reads."""
        keys = self.keys_of(name, path)
        pins = self.pins.all()
        touched = [pins[key] for key in keys if key in pins]
        if not path.exists():
            touched += [pin for pin in pins.values() if pin.is_a_listing and fnmatch(PATTERN + keys[0], pin.key)]
        elif touched and path.is_relative_to(self.code) and not touched[0].live:
            self._refuse(f"your code is about to overwrite the run's copy of {keys[0]}. {_HINT}")
        self.pins.add([Pin(pin.key, live=True) for pin in touched if not (pin.live or (pin.firm and by_a_hook))])

    def on_listing(self) -> None:
        self._listings_seen.clear()

    def may_change(self, path: Path) -> bool:
        """Returns whether a file is exempt from checks: a secret, an `exempt` path, or in `meta.live_files`."""
        if holds_a_secret(path) or any(map(path.is_relative_to, self.exempt)):
            return True
        if not self.live_patterns:
            return False
        names = [str(path), *map(self.key_of, (path, *path.parents))]
        return any(fnmatch(name, os.path.normpath(pattern)) for name in names for pattern in self.live_patterns)

    def key_of(self, path: Path) -> str:
        """Returns a file's name in the run, which is the same for an original and its copy."""
        for root in (self.code, self.home, self.original):
            if path.is_relative_to(root):
                return str(path.relative_to(root))
        from_here = os.path.relpath(path)  # the project may have moved to the current folder
        return from_here if not self.original.is_dir() and from_here in self.pins.all() else str(path)

    def keys_of(self, name: str, path: Path) -> list[str]:
        """Returns the keys of a file. A relative `name` adds one, since it can lead elsewhere from another folder."""
        keys = [self.key_of(path)]
        if not Path(name).is_absolute():
            keys.append(AS_GIVEN + os.path.normpath(name))
        return keys

    def first_pin(self, key: str, path: Path, firm: bool = False) -> Pin:
        """Returns the pin for a file that has none. Its copy counts if there is one, since that may be older."""
        is_kept = os.path.normpath(key) in self.originals and (self.code / key).is_file()
        return Pin.of_file(key, self.code / key if is_kept else path, firm)

    def listing(self, pattern: str) -> tuple[str, list[str]]:
        """Returns the key of an absolute pattern, and the files that it matches now."""
        for root in (self.code, self.home, self.original):
            inner = pattern.removeprefix(f"{glob.escape(str(root))}/")
            if inner != pattern:
                return PATTERN + inner, kept_data.listing(inner, root)
        return PATTERN + pattern, kept_data.listing(pattern, self.home)

    def argument(self, value: str, located: str) -> str:
        """Returns the path to pass for a file argument: the original until it changes, and then the run's copy."""
        path = Path(os.path.abspath(located))  # noqa: PTH100
        key = self.key_of(path)
        pins = self.pins.all()
        if self.may_change(path) or pins.get(key, Pin(key)).live:
            return located
        copy = self._copy_of(value)
        if copy and kept_data.differs(copy, path):
            if key in self._handed_out - self._heard:  # native code may have been reading the original all along
                self._refuse(_changed(key))
            return str(copy)
        if key in pins and path.is_file():
            self._hold_to_pin(key, path, is_output=False)
            self._handed_out.add(key)
        is_data = key in pins or any(other.startswith(f"{key}/") for other in pins)
        return os.path.join(Path.cwd(), located) if is_data else located  # noqa: PTH118 - which keeps a final slash

    def portable(self, text: str) -> tuple[str, str] | None:
        """Returns a path under the copies or the spec's folder as the name of that root and the rest."""
        for name, root in (("code", self.code), ("home", self.home), ("home", self.original)):
            if f"{text}/".startswith(f"{root}/"):
                return name, text.removeprefix(str(root))
        return None

    def refuse_other_data(self, error: type[LabError] = InputError) -> None:
        """Raises `error` if a file that the run has read is changed or missing, and the run has no copy of it."""
        copied = {original for name, original in self.originals.items() if (self.code / name).is_file()}
        for key, pin in self.pins.all().items():
            if pin.live or pin.is_a_listing or key in copied or self.may_change(self.home / key):
                continue
            path = Path(key) if key.startswith(AS_GIVEN) else self.home / key
            if pin.is_in_the_project and not path.exists():
                path = Path(key)  # the project may have moved here
            has_a_copy = pin.is_in_the_project and (self.code / key).is_file()
            if not (path.is_file() or has_a_copy):
                raise error(
                    f"{key.removeprefix(AS_GIVEN)} is gone, and the run has no copy of it. Restore the file. To make "
                    "a new run keep a copy of a file, list the file in meta.files."
                )
            if not has_a_copy and not self._matches(pin, path):
                raise error(_changed(key))

    def _copy_of(self, value: str) -> Path | None:
        names = (str(Path(value)), kept_data.far_copy(value))
        return next((self.code / name for name in names if name in self.originals), None)

    def _hold_to_pin(self, key: str, path: Path, is_output: bool) -> None:
        if self._seen.get((key, path)) == stamp_of(path):
            return
        if key not in self.pins.all() and not is_output:
            self.pins.add([self.first_pin(key, path)])
        pin = self.pins.all().get(key)
        if pin and not pin.live and not self._matches(pin, path):
            self._refuse(_changed(key))
        if pin:
            self._seen[key, path] = stamp_of(path)

    def _hold_to_listing(self, pattern: str, is_output: bool) -> None:
        now = Pin.of_listing(*self.listing(pattern))
        if now.key not in self.pins.all() and not is_output:
            self.pins.add([now])
        pin = self.pins.all().get(now.key)
        if pin and not pin.live and pin.digest != now.digest:
            pattern = now.key.removeprefix(PATTERN)
            self._refuse(f"the set of files that match {pattern} has changed since this run started. {_HINT}")

    def _matches(self, pin: Pin, path: Path) -> bool:
        return pin.stamp == stamp_of(path) or pin.digest == digest_of(path)

    def _refuse(self, text: str) -> None:
        self.refusal = DataChanged(text)
        raise self.refusal


def run_data() -> RunData | None:
    """Returns the data of the run whose code is in use in this process."""
    data = data_in_use()
    return data if isinstance(data, RunData) else None


def _changed(key: str) -> str:
    return f"{key.removeprefix(AS_GIVEN)} has changed since this run first read it. {_HINT}"
