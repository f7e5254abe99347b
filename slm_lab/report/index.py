"""An index of the runs in a folder, with the score from the top of each run's page."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from slm_lab.lib.errors import InputError
from slm_lab.report.outcome import Outcome, run_outcome
from slm_lab.report.page import link, render
from slm_lab.report.records import TrialRecord
from slm_lab.report.words import counted
from slm_lab.report.writing import refuse_to_replace, write_output
from slm_lab.runs.folder import RunFolder, safe_name

_DEPTH = 3


class Entry(NamedTuple):
    path: Path
    status: str
    kind: str = ""
    algorithm: str = ""
    environment: str = ""
    tags: Sequence[str] = ()
    started: str = ""
    score: float | None = None
    remark: str = ""  # what the score is, or why the folder cannot be read


def write_index(root: Path) -> Path:
    entries = sorted(map(entry_of, _run_folders(root, _DEPTH)), key=lambda entry: entry.started, reverse=True)
    if not entries:
        raise InputError(f"{root} is not a run folder and contains no run folders: no summary.json was found")
    page = root / "index.html"
    refuse_to_replace(page)
    write_output(page, render("index.html", root=root, entries=entries, link=link))
    return page


def _run_folders(root: Path, depth: int) -> Iterator[Path]:
    for path in sorted(root.glob("[!.]*/")):
        if any(path.glob("summary.json")):
            yield path
        elif depth > 1:
            yield from _run_folders(path, depth - 1)


def entry_of(path: Path) -> Entry:
    try:
        run = RunFolder(path.resolve(), "").read_standing()
        folder = RunFolder(path.resolve(), safe_name(run.name))
        entry = Entry(path, run.status, run.mode, tags=run.tags, started=run.started[:19].replace("T", " "))
        if run.study:
            cells = run.study.cells
            on_first_env = [folder.cell(cell.folder) for cell in cells if cell.env == cells[0].env]
            baselines = [folder.cell(cell.folder) for cell in cells if cell.variant == run.study.baseline]
            return entry._replace(
                algorithm=_values_of("agent.algorithm.name", on_first_env),
                environment=_values_of("env.name", baselines),
                remark=f"{counted(len(run.study.variants), 'variant')}, {counted(run.study.seeds, 'seed')}",
            )
        entry = entry._replace(
            algorithm=_values_of("agent.algorithm.name", [folder]), environment=_values_of("env.name", [folder])
        )
        outcome = run_outcome(run, folder)
        return _with_score(entry, outcome) if outcome else entry
    except (InputError, OSError) as error:
        return Entry(path, "unreadable", remark=str(error))


def _values_of(key: str, folders: Sequence[RunFolder]) -> str:
    names = (TrialRecord(folder).setting(key) for folder in folders)
    return ", ".join(dict.fromkeys(str(name) for name in names if name))


def _with_score(entry: Entry, outcome: Outcome) -> Entry:
    if not outcome.interval:
        return entry
    sessions = counted(len(outcome.trial.sessions), "session")
    if len(outcome.sessions) < len(outcome.trial.sessions):
        sessions = f"{len(outcome.sessions)} of {sessions}"
    quantity = outcome.quantity
    if not outcome.trial.tested:
        quantity = quantity.removeprefix("final evaluation ")
    remarks = [quantity, sessions]
    if outcome.subject.sign < 0:
        remarks.append(outcome.subject.direction)
    if outcome.constraints:
        remarks.append("breaks a constraint" if outcome.breaks else "keeps its constraints")
    return entry._replace(score=outcome.interval.mean, remark=", ".join(remarks))
