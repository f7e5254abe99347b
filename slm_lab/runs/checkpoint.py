"""A session's last two checkpoints. Each is written atomically and read without unrestricted pickle.

Replay is kept beside them in segments, each holding the rows that were new at one save. A save therefore copies
nothing, and takes time in proportion to the frames since the last one, however large the replay is.
"""

import io
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from slm_lab.lib.errors import InputError
from slm_lab.lib.keys.differences import differences
from slm_lab.lib.notices import notify
from slm_lab.runs.files import replacing
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.migrate import migrate_checkpoint, migrate_identity
from slm_lab.runs.ring_rows import RingRows, stretches

FORMAT = 3  # of a checkpoint's contents
Segment = dict[str, Any]  # file, start, end and crc
_MAY_CHANGE = ("_spec.frame", "_spec.end_step", "meta.live_files")  # schedules' ends move when a run is made longer
_FORMAT_ERRORS = (pickle.UnpicklingError, zipfile.BadZipFile, zlib.error)
_UNREADABLE = (OSError, EOFError, KeyError, RuntimeError, TypeError, ValueError, *_FORMAT_ERRORS)


class _Unusable(Exception):
    """A checkpoint cannot be resumed. The message follows the file's name in a sentence."""


class _Checkpoint(NamedTuple):
    path: Path
    contents: dict[str, Any]
    faults: list[str]  # of any newer checkpoint


@dataclass(frozen=True)
class _SavedRows:
    folder: Path
    segments: list[Segment]

    def read_into(self, fields: Mapping[str, np.ndarray]) -> None:
        for segment in self.segments:
            with (self.folder / Path(segment["file"]).name).open("rb") as file:
                for stretch in stretches(fields, segment["start"], segment["end"]):
                    file.readinto(stretch)


class Checkpoints:
    """Saves and loads one session's checkpoints. A checkpoint is used only if it has the same `identity`."""

    def __init__(self, folder: RunFolder, trial: int, session: int, identity: dict[str, Any]) -> None:
        self.folder = folder
        self.trial = trial
        self.session = session
        self.identity = identity
        self.latest = folder.checkpoint(trial, session)
        self.previous = folder.checkpoint(trial, session, previous=True)
        self.prefix = f"{folder.prefix(trial, session)}_replay"
        self._rings: dict[str, dict[str, Any]] = {}  # each ring's segments, and where its next one starts

    def save(self, state: dict[str, Any]) -> None:
        rings: dict[str, dict[str, Any]] = {}
        contents = {"format": FORMAT, "identity": self.identity, "state": self._pack(state, "", rings), "rings": rings}
        packed = io.BytesIO()
        torch.save(contents, packed)
        with replacing(self.latest, durable=True, keep_old_as=self.previous) as file:
            file.write(packed.getbuffer())
        wanted = {segment["file"] for segment in _segments(rings) + _segments(self._rings)}
        self._rings = rings
        for path in self.latest.parent.iterdir():
            if path.name.startswith(f"{self.prefix}_") and path.name not in wanted:
                path.unlink()

    def find(self) -> _Checkpoint | None:
        """Returns the newest undamaged checkpoint, or None if there is no checkpoint. No file is changed."""
        faults: list[str] = []
        for path in filter(Path.exists, (self.latest, self.previous)):
            try:
                return _Checkpoint(path, self._read(path), faults)
            except _Unusable as fault:
                faults.append(f"{path.name} {fault}")
        if faults:
            raise InputError(f"no checkpoint in {self.latest.parent} can be resumed: {'; '.join(faults)}")
        return None

    def peek(self) -> dict[str, Any] | None:
        """Returns the newest state, or None if there is no checkpoint. No file is changed."""
        newest = self.find()
        return self._state_in(newest.contents) if newest else None

    def load(self) -> dict[str, Any] | None:
        """Returns the newest state, or None. The next save appends to that checkpoint's replay segments."""
        newest = self.find()
        if newest is None:
            return None
        if newest.path == self.previous:
            fault = newest.faults[0] if newest.faults else f"{self.latest.name} is missing"
            notify(f"{fault}, so the run resumes from {self.previous.name}")
            if newest.faults:  # or the next save would keep it in place of the good one
                self.latest.replace(self.latest.with_suffix(".unusable"))
        self._rings = newest.contents["rings"]
        return self._state_in(newest.contents)

    def _state_in(self, contents: dict[str, Any]) -> dict[str, Any]:
        state = dict(self._unpack(contents["state"], contents["rings"]))
        if contents["format"] == FORMAT:
            return state
        tables = self.folder.tables(self.trial, self.session)
        return migrate_checkpoint(state, contents["format"], self.identity, self.folder.read_spaces(self.trial), tables)

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise _Unusable("is damaged")
            contents = torch.load(path, map_location="cpu", weights_only=True)
            if contents["format"] > FORMAT:
                raise _Unusable(f"has format {contents['format']}, which needs a newer version of slm-lab")
            has_images = partial(self.folder.has_images, self.trial)
            identity = migrate_identity(contents["identity"], self.folder.format, has_images, self.identity)
            differing = differences(identity, self.identity).items()
            changed = {path: line for path, line in differing if not path.endswith(_MAY_CHANGE)}
            if changed:
                raise _Unusable(f"belongs to another spec or session ({', '.join(list(changed.values())[:5])})")
            for segment in _segments(contents["rings"]):
                if _crc(path.with_name(Path(segment["file"]).name)) != segment["crc"]:
                    raise _Unusable(f"needs {segment['file']}, which is damaged")
        except FileNotFoundError as error:
            raise _Unusable("needs a replay file that is missing") from error
        except _UNREADABLE as error:
            raise _Unusable("is cut off or damaged") from error
        return dict(contents)

    def _pack(self, value: Any, path: str, rings: dict[str, Any]) -> Any:
        """Returns only what torch.load reads with weights_only: NumPy values become bytes, a type and a shape."""
        if isinstance(value, RingRows):
            rings[path] = self._append_segment(value, len(rings), self._rings.get(path, {"segments": [], "settled": 0}))
            return {"__ring__": path}
        if isinstance(value, np.ndarray | np.generic):
            shape = value.shape if isinstance(value, np.ndarray) else None
            data = torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy())
            return {"__numpy__": data, "dtype": value.dtype.str, "shape": shape}
        if isinstance(value, torch.Tensor):
            return value.detach().to("cpu", copy=True)
        if isinstance(value, dict):
            return {key: self._pack(item, f"{path}/{key}", rings) for key, item in value.items()}
        if isinstance(value, list | tuple):
            items = [self._pack(item, path, rings) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if value is None or type(value) in (bool, int, float, str):
            return value
        raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}, at {path}")

    def _unpack(self, value: Any, rings: dict[str, Any]) -> Any:
        if isinstance(value, dict) and "__ring__" in value:
            return _SavedRows(self.latest.parent, rings[value["__ring__"]]["segments"])
        if isinstance(value, dict) and "__numpy__" in value:
            flat = np.frombuffer(value["__numpy__"].numpy().tobytes(), value["dtype"]).copy()
            return flat[0] if value["shape"] is None else flat.reshape(value["shape"])
        if isinstance(value, dict):
            return {key: self._unpack(item, rings) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._unpack(item, rings) for item in value)
        return value

    def _append_segment(self, rows: RingRows, number: int, before: dict[str, Any]) -> dict[str, Any]:
        oldest = max(rows.end - rows.size, 0)
        start = max(before["settled"], oldest)
        serial = 1 + max((ring["serial"] for ring in self._rings.values()), default=0)  # no kept file has it
        crc = 0
        path = self.latest.with_name(f"{self.prefix}_{number}_{serial}.bin")
        with replacing(path, durable=True) as file:
            for stretch in stretches(rows.fields, start, rows.end):
                file.write(stretch)
                crc = zlib.crc32(stretch, crc)
        kept = [segment for segment in before["segments"] if segment["end"] > oldest]
        newest = {"file": path.name, "start": start, "end": rows.end, "crc": crc}
        return {"segments": [*kept, newest], "settled": rows.settled, "serial": serial}


def _segments(rings: dict[str, Any]) -> list[Segment]:
    return [segment for ring in rings.values() for segment in ring["segments"]]


def _crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 1 << 22), b""):
            crc = zlib.crc32(block, crc)
    return crc
