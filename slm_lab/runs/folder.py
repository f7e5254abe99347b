"""The names of the files in a run folder. The layout is SLM Lab's, with summary.json and report.html added."""

import glob
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ValidationError

from slm_lab.lib.errors import InputError
from slm_lab.lib.spaces import Spaces
from slm_lab.runs.data_kinds import assigns_a_secret, holds_a_secret
from slm_lab.runs.files import file_name, write_text
from slm_lab.runs.kept_data import far_copy, is_a_run, should_use_copies
from slm_lab.runs.locks import holding, is_held
from slm_lab.runs.migrate import migrate_code, migrate_spaces, migrate_spec, migrate_summary
from slm_lab.runs.run_data import RunData
from slm_lab.runs.sb3_archive import refuse_sb3_archive
from slm_lab.runs.soundness import spaces_faults, summary_faults
from slm_lab.runs.summary import FORMAT, Summary
from slm_lab.runs.tickets import TicketFile

DATA = Path("data")
_PARTS = ("info", "model", "graph", "log")
_CELLS = "cells"
_OUTSIDE = "_outside"  # under code/, for files from beyond the spec's folder
Mode = Literal["train", "eval"]
Record = TypeVar("Record", bound=BaseModel)


def safe_name(name: str) -> str:
    """Returns a spec's name as part of a file name, which is neither too long nor leaves the folder."""
    cleaned = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]', "_", unicodedata.normalize("NFC", name)).strip(". ")
    return file_name(cleaned.encode()[:120].decode(errors="ignore")) or "spec"


@dataclass(frozen=True)
class _File:
    """A path in a run folder, as an attribute of it. `{name}` stands for the spec's name."""

    pattern: str

    def __get__(self, folder: "RunFolder", owner: type) -> Path:
        return folder.path / self.pattern.format(name=folder.name)


@dataclass(frozen=True)
class RunFolder:
    """The paths in one run's folder, with methods that read its summary, specs and code."""

    path: Path
    name: str
    format: int = field(default=FORMAT, compare=False)

    summary = _File("summary.json")
    report = _File("report.html")
    code = _File("code")  # copies of the user's own Python files and data
    search_spec = _File("{name}_search_spec.json")  # as it was written, with its seed
    best_spec = _File("best_spec.json")
    experiment_table = _File("{name}_experiment_df.csv")
    study_spec = _File("{name}_study_spec.json")  # as it was written, with its seed and whatever has been added
    study_table = _File("study.csv")
    slurm_changes = _File("slurm_options.json")  # those that were given on resuming, over the specs' own
    tickets = _File("log/slurm/sessions")

    @classmethod
    def create(cls, name: str, out: str | os.PathLike[str] | None) -> Self:
        """Makes `out`, which must be new or empty, or else a folder under data/ named for the spec and the time."""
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
            raise InputError(
                f"{out} already exists and is not an empty folder. Choose a new or empty folder for --out."
            ) from None
        except OSError as error:
            raise InputError(f"cannot make the run folder {out or DATA}: {error.strerror}") from error
        return cls(path.resolve(), name)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        folder = cls(Path(path).expanduser().resolve(), "")
        summary = folder.read_summary()
        return cls(folder.path, safe_name(summary.name), summary.format)

    def cell(self, name: str) -> Self:
        """Returns a study's cell, whose folder and spec have one name."""
        return type(self)(self.path / _CELLS / name, name, self.format)

    @property
    def study(self) -> Path | None:
        """The folder of the study that this is a cell of."""
        above = self.path.parent
        return above.parent if above.name == _CELLS and is_a_run(above.parent) else None

    def trial_report(self, trial: int) -> Path:
        return self.path / "trials" / f"{trial}.html"

    def refuse_a_study(self, summary: Summary) -> None:
        """Raises an `InputError` if this folder is a study, for commands that need a single run."""
        if summary.study:
            first = self.cell(summary.study.cells[0].folder).path
            raise InputError(
                f"{self.path} is a study. Give the folder of one variant on one environment, such as {first}"
            )

    def session_files(self, trial: int, session: int) -> list[Path]:
        """Returns everything that one session has written."""
        pattern = f"{glob.escape(self.prefix(trial, session))}[_.]*"
        paths = (path for part in ("info", "model", "log") for path in (self.path / part).glob(pattern))
        return list(filter(Path.is_file, paths)) + self.event_files(trial, session)

    def event_files(self, trial: int, session: int) -> list[Path]:
        """Returns what a session has written for TensorBoard."""
        return list((self.path / "log" / self.prefix(trial, session)).glob("events.out.tfevents.*"))

    def resume_files(self, trial: int, session: int) -> list[Path]:
        """Returns a session's checkpoints and saved replay."""
        prefix = glob.escape(self.prefix(trial, session))
        return [path for kind in ("checkpoint", "replay") for path in (self.path / "model").glob(f"{prefix}_{kind}*")]

    @property
    def slurm_logs(self) -> Path:
        """The folder of batch scripts and jobs' logs. A study's cells share one, as they do job arrays."""
        return (self.study or self.path) / "log" / "slurm"

    def ticket(self, trial: int, session: int) -> TicketFile:
        return TicketFile(self.tickets / f"{self.prefix(trial, session)}.ticket")

    def ticket_files(self) -> list[TicketFile]:
        """Returns the ticket of each session that has had a Slurm job, here or in a study's cells."""
        folders = [self.tickets, *self.path.glob(f"{_CELLS}/*/{self.tickets.relative_to(self.path)}")]
        paths = [path for folder in folders for kind in ("*.ticket", "*.lock") for path in folder.glob(kind)]
        return list({TicketFile(path.with_suffix(".ticket")) for path in paths})

    def user_code(self) -> Path:
        """Returns the user's own folder while it exists and its data is as it was; otherwise the copies."""
        original = self.read_summary().spec_folder
        return self.home_for(Path(original)) if original else self.code

    def home_for(self, original: Path) -> Path:
        """Returns the folder that the spec's paths are relative to: `original`, or the copies if it has changed."""
        return original if original.is_dir() and not should_use_copies(self.code, original) else self.code

    def data(self, home: Path, live_patterns: Sequence[str], **options: Any) -> RunData:
        study_code = self.study and self.study / self.code.name
        original = self.summary.is_file() and self.read_summary().spec_folder  # a Ray node has no summary
        return RunData(self.code, home, Path(original or home), study_code, live_patterns, **options)

    def write_code(self, texts: Mapping[Path, bytes], spec_folder: Path) -> None:
        """Copies the user's Python files into the run, except files that contain a secret."""
        for path, text in texts.items():
            if holds_a_secret(path) or assigns_a_secret(text):  # it stays where it is, unless `meta.files` names it
                continue
            inside = path.is_relative_to(spec_folder)
            copy = self.code / (path.relative_to(spec_folder) if inside else f"{_OUTSIDE}{path}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(text)

    def read_code(self) -> dict[Path, bytes]:
        """Returns the text of each file that the run started with, by the path at which its spec finds that file."""
        original = self.read_summary().spec_folder
        home = self.user_code()
        texts = {}
        for copy in self.code.rglob("*.py"):
            name = copy.relative_to(self.code)
            text = migrate_code(str(name), copy.read_bytes())
            if name.parts[0] == _OUTSIDE and original:
                outside = Path("/", *name.parts[1:])
                texts[outside] = text
                name = Path(os.path.relpath(outside, original))
            texts[Path(os.path.normpath(home / name))] = text
        return texts

    def start(self, init_from: str, session: int) -> Path:
        """Returns the path of the copy of the weights that a session starts from."""
        return self.code / far_copy(f"{init_from}/s{session}.pt")

    def owner_of(self, weights: Path) -> tuple[int, int] | None:
        """Returns the trial and the session that a file of weights is from, by its name."""
        match = re.fullmatch(rf"{re.escape(self.name)}_t(\d+)_s(\d+)(_ckpt-best)?_net_model\.pt", weights.name)
        return (int(match[1]), int(match[2])) if match else None

    def spec(self, trial: int | None = None) -> Path:
        return self.path / f"{self.prefix(trial)}_spec.json"

    def spaces(self, trial: int) -> Path:
        return self.path / "info" / f"{self.prefix(trial)}_spaces.json"

    def table(self, trial: int, session: int, mode: Mode) -> Path:
        return self.info(f"session_df_{mode}.csv", trial, session)

    def episodes(self, trial: int, session: int) -> Path:
        return self.info("episodes.csv", trial, session)

    def shown_episodes(self, trial: int, session: int) -> Path:
        return self.info("shown_episodes.json", trial, session)

    def clip(self, trial: int, session: int, frame: int) -> Path:
        """Returns the path of the clip of a session's best weights, which are those of `frame`."""
        return self.path / "video" / f"{self.prefix(trial, session)}_clip_{frame}.mp4"

    def tables(self, trial: int, session: int) -> dict[str, Path]:
        modes: tuple[Mode, ...] = ("train", "eval")
        return {mode: self.table(trial, session, mode) for mode in modes} | {"episodes": self.episodes(trial, session)}

    def info(self, suffix: str, trial: int | None = None, session: int | None = None) -> Path:
        return self.path / "info" / f"{self.prefix(trial, session)}_{suffix}"

    def weights(self, trial: int, session: int, best: bool) -> Path:
        return self.path / "model" / f"{self.prefix(trial, session)}{'_ckpt-best' if best else ''}_net_model.pt"

    def checkpoint(self, trial: int, session: int, previous: bool = False) -> Path:
        return self.path / "model" / f"{self.prefix(trial, session)}_checkpoint{'-previous' if previous else ''}.pt"

    @contextmanager
    def locked(self, across_nodes: bool = False) -> Iterator[None]:
        """Holds the right to write this run. It ends with the process, however that ends."""
        with ExitStack() as stack:
            try:
                stack.enter_context(holding(self._lock, wait=False, across_nodes=across_nodes))
            except BlockingIOError:
                raise InputError(f"another process is writing {self.path}") from None
            for part in _PARTS:  # some ways of copying a folder leave out the empty ones
                (self.path / part).mkdir(exist_ok=True)
            if not any(file.read() or file.is_locked() for file in self.ticket_files()):  # or a job may be writing one
                for leftover in self.path.rglob(".*.partial"):
                    leftover.unlink()
            yield

    def is_locked(self) -> bool:
        return is_held(self._lock)

    @property
    def _lock(self) -> Path:
        """A study's cells share its lock, since a process may open only so many files."""
        return (self.study or self.path) / ".lock"

    def read_standing(self) -> Summary:
        """Returns the summary, with the status `running` changed to `killed` if no process holds the run's lock."""
        locked = self.is_locked()  # asked first, so that a run that ends now is not taken for killed
        summary = self.read_summary()
        if summary.status == "running" and not (locked or self.is_locked()):
            summary.status = "killed"
            for trial in (*summary.trials, *summary.checks):
                if trial.status == "running":
                    trial.status = "killed"
                for session in trial.sessions:
                    if session.status == "running":
                        session.status = "killed"
        return summary

    def log(self, trial: int, session: int) -> Path:
        return self.path / "log" / f"{self.prefix(trial, session)}.log"

    def prefix(self, trial: int | None = None, session: int | None = None) -> str:
        """Returns how the names of a run's, a trial's or a session's files begin, such as `name_t0_s1`."""
        prefix = self.name
        if trial is not None:
            prefix += f"_t{trial}"
        if session is not None:
            prefix += f"_s{session}"
        return prefix

    def read_spec(self, trial: int | None = None) -> dict[str, Any]:
        return migrate_spec(read_json(self.spec(trial)), self.format, lambda: self.has_images(trial or 0))

    def has_images(self, trial: int = 0) -> bool:
        """Returns whether a trial that has begun sees images."""
        return self.spaces(trial).is_file() and self.read_spaces(trial).obs.has_images

    def read_spaces(self, trial: int) -> Spaces:
        return _validated(self.spaces(trial), migrate_spaces(read_json(self.spaces(trial))), Spaces, spaces_faults)

    def read_summary(self) -> Summary:
        if not self.summary.is_file():
            refuse_sb3_archive(self.path)
            raise InputError(f"{self.path} is not a run folder: it has no summary.json")
        contents = read_json(self.summary)
        stored = contents.get("format")
        if isinstance(stored, int) and stored > FORMAT:
            cause = f"has format {stored}, and this version reads up to {FORMAT}"
            raise InputError(f"{self.path} {cause}. Upgrade slm-lab.")
        return migrate_summary(_validated(self.summary, contents, Summary, summary_faults))

    def write_summary(self, summary: Summary) -> None:
        write_text(self.summary, summary.text())


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from error


def _validated(path: Path, contents: Any, model: type[Record], faults: Callable[[Record], Iterator[str]]) -> Record:
    """Parses a stored file's contents as `model`, and raises an `InputError` if they are damaged."""
    try:
        record = model.model_validate(contents)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise InputError(f"{path} is damaged: {'.'.join(map(str, error['loc']))}: {error['msg']}") from None
    fault = next(faults(record), None)
    if fault:
        raise InputError(f"{path} is damaged: {fault}")
    return record


def files_matching(pattern: str, folder: Path) -> list[Path]:
    """Returns the files under `folder` that a pattern matches, or whose folder it matches. Run folders are skipped."""
    files: set[Path] = set()
    for name in glob.glob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207
        path = Path(os.path.normpath(folder / name))
        if path.is_relative_to(folder):
            files.update(filter(Path.is_file, (path, *path.rglob("*"))))
    return sorted(file for file in files if not any(map(is_a_run, file.parents[: -len(folder.parts)])))


def list_runs(root: Path = DATA) -> list[Path]:
    """Returns the run folders, oldest first."""
    return [summary.parent for summary in sorted(root.glob("*/summary.json"), key=lambda path: path.stat().st_mtime)]


def pulse_of(home: Path) -> Path:
    """Returns the path of the script that tells open report pages that a run or a study is still running."""
    return home / "info" / "pulse.js"


def find_run(path: str, name: str | None = None) -> RunFolder:
    """Opens a run folder, also by its name under data/, or the `latest` one there of the spec `name`."""
    if path != "latest":
        is_under_data = not Path(path).exists() and (DATA / path).exists()
        return RunFolder.open(DATA / path if is_under_data else path)
    runs = []
    for candidate in list_runs():
        with suppress(InputError):
            summary = RunFolder.open(candidate).read_summary()
            if name in (None, summary.name):
                runs.append((summary.started, candidate))
    if not runs:
        wanted = f"run of {name}" if name else "run"
        raise InputError(f"there is no {wanted} under {DATA.resolve()}")
    _, latest = sorted(runs, key=lambda run: run[0])[-1]  # of runs that started together, the last one written
    return RunFolder.open(latest)


def _new_folder(stem: str) -> Path:
    DATA.mkdir(exist_ok=True)
    for attempt in count(1):
        path = DATA / (stem if attempt == 1 else f"{stem}_{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
