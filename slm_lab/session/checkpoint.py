"""A session's last two checkpoints. Each is written atomically and read without unrestricted pickle.

Replay is kept beside them in segments, each holding the rows that were new at one save. A save therefore copies
nothing, and takes time in proportion to the frames since the last one, however large the replay is.
"""

import io
import logging
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from slm_lab.lib.errors import InputError
from slm_lab.lib.keys.differences import differences
from slm_lab.runs.files import replacing
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.ring_rows import RingRows, stretches

logger = logging.getLogger(__name__)
FORMAT = 2  # of a checkpoint's contents
Segment = dict[str, Any]  # file, start, end and crc
_UNREADABLE = (
    OSError,
    EOFError,
    KeyError,
    RuntimeError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    zlib.error,
)


class _Unusable(Exception):
    pass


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
    """`identity` is whatever must be the same for a checkpoint to belong to this session."""

    def __init__(self, folder: RunFolder, trial: int, session: int, identity: dict[str, Any]) -> None:
        self.latest, self.previous = (folder.checkpoint(trial, session, previous) for previous in (False, True))
        self.prefix, self.identity = f"{folder.prefix(trial, session)}_replay", identity
        self._rings: dict[str, dict[str, Any]] = {}  # each ring's segments, and where its next one starts

    def save(self, state: dict[str, Any]) -> None:
        rings: dict[str, dict[str, Any]] = {}
        contents = {"format": FORMAT, "identity": self.identity, "state": self._pack(state, "", rings), "rings": rings}
        torch.save(contents, packed := io.BytesIO())
        with replacing(self.latest, durable=True, keep_old_as=self.previous) as file:
            file.write(packed.getbuffer())
        wanted = {segment["file"] for ring in (*rings.values(), *self._rings.values()) for segment in ring["segments"]}
        self._rings = rings
        for path in self.latest.parent.iterdir():
            if path.name.startswith(f"{self.prefix}_") and path.name not in wanted:
                path.unlink()

    def find(self) -> tuple[Path, dict[str, Any], list[str]] | None:
        """The newest checkpoint that is whole, its contents, and what is wrong with any newer one. Changes nothing."""
        faults: list[str] = []
        for path in (path for path in (self.latest, self.previous) if path.exists()):
            try:
                return path, self._read(path), faults
            except _Unusable as fault:
                faults.append(f"{path.name} {fault}")
        if faults:
            raise InputError(f"no checkpoint in {self.latest.parent} can be resumed: {'; '.join(faults)}")
        return None

    def peek(self, part: str) -> Any:
        """One part of the newest state, or None if there is no checkpoint. Changes nothing."""
        return self._unpack(found[1]["state"][part]) if (found := self.find()) else None

    def load(self) -> dict[str, Any] | None:
        if (found := self.find()) is None:
            return None
        path, contents, faults = found
        if path == self.previous:
            logger.warning("%s, so the run resumes from %s", *faults or [f"{self.latest.name} is missing"], path.name)
            if faults:  # or the next save would keep it in place of the good one
                self.latest.replace(self.latest.with_suffix(".unusable"))
        self._rings = contents["rings"]
        state = dict(self._unpack(contents["state"]))
        return _from_format_1(state) if contents["format"] == 1 else state

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise _Unusable("is damaged")
            contents = torch.load(path, map_location="cpu", weights_only=True)
            if contents["format"] > FORMAT:
                raise _Unusable(f"has format {contents['format']}, which needs a later slm-lab")
            if changed := differences(contents["identity"], self.identity, shared_only=True):
                raise _Unusable(f"belongs to another spec or session ({', '.join(changed[:5])})")
            for segment in (segment for ring in contents["rings"].values() for segment in ring["segments"]):
                if _crc(path.with_name(Path(segment["file"]).name)) != segment["crc"]:
                    raise _Unusable(f"needs {segment['file']}, which is damaged")
        except _UNREADABLE as error:
            missing = isinstance(error, FileNotFoundError)
            raise _Unusable("has lost part of its replay" if missing else "is cut off or damaged") from error
        return dict(contents)

    def _pack(self, value: Any, path: str, rings: dict[str, Any]) -> Any:
        """Only what torch.load reads with weights_only: NumPy values become bytes with their type and shape."""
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

    def _unpack(self, value: Any) -> Any:
        if isinstance(value, dict) and "__ring__" in value:
            return _SavedRows(self.latest.parent, self._rings[value["__ring__"]]["segments"])
        if isinstance(value, dict) and "__numpy__" in value:
            flat = np.frombuffer(value["__numpy__"].numpy().tobytes(), value["dtype"]).copy()
            return flat[0] if value["shape"] is None else flat.reshape(value["shape"])
        if isinstance(value, dict):
            return {key: self._unpack(item) for key, item in value.items()}
        return type(value)(map(self._unpack, value)) if isinstance(value, list | tuple) else value

    def _append_segment(self, rows: RingRows, number: int, before: dict[str, Any]) -> dict[str, Any]:
        oldest, serial = max(rows.end - rows.size, 0), before.get("serial", 0) + 1
        start, crc = max(before["settled"], oldest), 0
        path = self.latest.with_name(f"{self.prefix}_{number}_{serial}.bin")
        with replacing(path, durable=True) as file:
            for stretch in stretches(rows.fields, start, rows.end):
                file.write(stretch)
                crc = zlib.crc32(stretch, crc)
        kept = [segment for segment in before["segments"] if segment["end"] > oldest]
        newest = {"file": path.name, "start": start, "end": rows.end, "crc": crc}
        return {"segments": [*kept, newest], "settled": rows.settled, "serial": serial}


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has the source's and the transforms' state among the trainer's, and the scores with the recorder's."""
    trainer = state["trainer"]
    source = trainer.get("collector", {}) | {"frame": trainer["frame"], "history": trainer.get("history")}
    transforms = {"rewards": trainer.get("shaper"), "observations": {}}
    trainer = {"request": (1, 0)} | trainer | {"source": source, "transforms": transforms}
    return state | {"trainer": trainer, "scores": state["recorder"], "observers": {"recorder": state["recorder"]}}


def _crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 1 << 22), b""):
            crc = zlib.crc32(block, crc)
    return crc
