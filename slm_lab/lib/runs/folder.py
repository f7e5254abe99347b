"""The names of the files in a run folder. The layout is SLM Lab's, with summary.json and report.html added."""

import fcntl
import filecmp
import glob
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ValidationError

from slm_lab.lib.errors import InputError
from slm_lab.lib.runs.files import file_name, write_text
from slm_lab.lib.runs.summary import FORMAT, Summary

DATA = Path("data")
_PARTS = ("info", "model", "graph", "log")
Mode = Literal["train", "eval"]


def safe_name(name: str) -> str:
    """A spec's name as part of a file name: it cannot leave the folder, or make a name too long."""
    cleaned = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]', "_", unicodedata.normalize("NFC", name)).strip(". ")
    return file_name(cleaned.encode()[:120].decode(errors="ignore")) or "spec"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    name: str

    @classmethod
    def create(cls, name: str, out: str | os.PathLike[str] | None) -> Self:
        """Make `out`, which must be new or empty, or else a folder under data/ named for the spec and the time."""
        name = safe_name(name)
        try:
            if out is None:
                path = _new_folder(f"{name}_{datetime.now():%Y_%m_%d_%H%M%S}")
            else:
                path = Path(out).expanduser()
                path.mkdir(parents=True, exist_ok=True)
                if any(path.iterdir()):
                    raise FileExistsError
            for part in _PARTS:
                (path / part).mkdir()
        except FileExistsError:
            raise InputError(f"{out} already holds something. Choose a new or empty folder for --out.") from None
        except OSError as error:
            raise InputError(f"cannot make the run folder {out or DATA}: {error.strerror}") from error
        return cls(path.resolve(), name)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        folder = cls(Path(path).expanduser().resolve(), "")
        return cls(folder.path, safe_name(folder.read_summary().name))

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def code(self) -> Path:
        """Copies of the user's own Python files."""
        return self.path / "code"

    @property
    def search_spec(self) -> Path:
        """A search's spec as it was written, with its seed."""
        return self.path / f"{self.name}_search_spec.json"

    @property
    def best_spec(self) -> Path:
        return self.path / "best_spec.json"

    @property
    def experiment_table(self) -> Path:
        return self.path / f"{self.name}_experiment_df.csv"

    def session_files(self, trial: int, session: int) -> list[Path]:
        """Everything that one session has written."""
        pattern = f"{glob.escape(self.prefix(trial, session))}[_.]*"
        return [
            path for part in ("info", "model", "log") for path in (self.path / part).glob(pattern) if path.is_file()
        ]

    def resume_files(self, trial: int, session: int) -> list[Path]:
        """A session's checkpoints and saved replay."""
        prefix = glob.escape(self.prefix(trial, session))
        return [path for kind in ("checkpoint", "replay") for path in (self.path / "model").glob(f"{prefix}_{kind}*")]

    def user_code(self) -> Path:
        """The user's own folder while its files are unchanged, since data may lie beside them; otherwise the copies."""
        original = self.read_summary().spec_folder
        copies = [str(path.relative_to(self.code)) for path in self.code.rglob("*.py")]
        if original and filecmp.cmpfiles(self.code, original, copies, shallow=False)[0] == copies:
            return Path(original)
        return self.code

    def spec(self, trial: int | None = None) -> Path:
        return self.path / f"{self.prefix(trial)}_spec.json"

    def spaces(self, trial: int) -> Path:
        return self.path / "info" / f"{self.prefix(trial)}_spaces.json"

    def table(self, trial: int, session: int, mode: Mode) -> Path:
        return self.info(f"session_df_{mode}.csv", trial, session)

    def episodes(self, trial: int, session: int) -> Path:
        return self.info("episodes.csv", trial, session)

    def info(self, suffix: str, trial: int | None = None, session: int | None = None) -> Path:
        return self.path / "info" / f"{self.prefix(trial, session)}_{suffix}"

    def weights(self, trial: int, session: int, best: bool) -> Path:
        return self.path / "model" / f"{self.prefix(trial, session)}{'_ckpt-best' if best else ''}_net_model.pt"

    def checkpoint(self, trial: int, session: int, previous: bool = False) -> Path:
        return self.path / "model" / f"{self.prefix(trial, session)}_checkpoint{'-previous' if previous else ''}.pt"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The right to write this run. The system takes it back however the process ends."""
        with (self.path / ".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another process is writing {self.path}") from None
            for part in _PARTS:  # some ways of copying a folder leave out the empty ones
                (self.path / part).mkdir(exist_ok=True)
            for leftover in self.path.rglob(".*.partial"):
                leftover.unlink()
            yield

    def is_locked(self) -> bool:
        try:
            with (self.path / ".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def log(self, trial: int, session: int) -> Path:
        return self.path / "log" / f"{self.prefix(trial, session)}.log"

    def prefix(self, trial: int | None = None, session: int | None = None) -> str:
        return self.name + ("" if trial is None else f"_t{trial}") + ("" if session is None else f"_s{session}")

    def read_spec(self, trial: int | None = None) -> dict[str, Any]:
        return dict(read_json(self.spec(trial)))

    def read_summary(self) -> Summary:
        if not self.summary.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no summary.json")
        contents = read_json(self.summary)
        if isinstance(found := contents.get("format"), int) and found > FORMAT:
            raise InputError(f"{self.path} has format {found}, and this version reads up to {FORMAT}. Upgrade slm-lab.")
        try:
            return Summary.model_validate(contents)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise InputError(f"{self.summary} is damaged: {'.'.join(map(str, error['loc']))}: {error['msg']}") from None

    def write_summary(self, summary: Summary) -> None:
        write_text(self.summary, summary.text())


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from error


def list_runs(root: Path = DATA) -> list[Path]:
    """Run folders, oldest first."""
    return [summary.parent for summary in sorted(root.glob("*/summary.json"), key=lambda path: path.stat().st_mtime)]


def find_run(path: str, name: str | None = None) -> RunFolder:
    """A run folder, also by its name under data/, or the `latest` one there of the spec `name`."""
    if path != "latest":
        return RunFolder.open(path if Path(path).exists() or not (DATA / path).exists() else DATA / path)
    runs = []
    for candidate in list_runs():
        try:
            summary = RunFolder.open(candidate).read_summary()
        except InputError:
            continue
        if name in (None, summary.name):
            runs.append((summary.started, candidate))
    if not runs:
        raise InputError(f"there is no run{f' of {name}' if name else ''} under {DATA.resolve()}")
    return RunFolder.open(sorted(runs, key=lambda run: run[0])[-1][1])


def _new_folder(stem: str) -> Path:
    DATA.mkdir(exist_ok=True)
    for attempt in count(1):
        path = DATA / (stem if attempt == 1 else f"{stem}_{attempt}")
        try:
            path.mkdir()
        except FileExistsError:
            continue
        return path
    raise AssertionError("unreachable")
