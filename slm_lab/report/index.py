"""An index of the runs in a folder, made from their summaries alone."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from slm_lab.lib.errors import InputError
from slm_lab.report.page import link, render
from slm_lab.report.project import chosen_trial
from slm_lab.report.records import TrialRecord
from slm_lab.report.words import counted
from slm_lab.report.writing import refuse_to_replace, write_output
from slm_lab.runs.folder import RunFolder, safe_name
from slm_lab.runs.summary import Summary, TrialSummary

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
    entries = sorted(map(_entry, _run_folders(root, _DEPTH)), key=lambda entry: entry.started, reverse=True)
    if not entries:
        raise InputError(f"{root} is not a run folder, and holds none: there is no summary.json")
    refuse_to_replace(page := root / "index.html")
    write_output(page, render("index.html", root=root, entries=entries, link=link))
    return page


def _run_folders(root: Path, depth: int) -> Iterator[Path]:
    for path in sorted(root.glob("[!.]*/")):
        if any(path.glob("summary.json")):
            yield path
        elif depth > 1:
            yield from _run_folders(path, depth - 1)


def _entry(path: Path) -> Entry:
    try:
        run = RunFolder(path.resolve(), "").read_standing()
        folder = RunFolder(path.resolve(), safe_name(run.name))
        entry = Entry(path, run.status, run.mode, tags=run.tags, started=run.started[:19].replace("T", " "))
        if study := run.study:
            firsts = [folder.cell(cell.folder) for cell in study.cells if cell.env == study.cells[0].env]
            baselines = [folder.cell(cell.folder) for cell in study.cells if cell.variant == study.baseline]
            remark = f"{counted(len(study.variants), 'variant')}, {counted(study.seeds, 'seed')}"
            return entry._replace(
                algorithm=_named(firsts, "agent.algorithm.name"),
                environment=_named(baselines, "env.name"),
                remark=remark,
            )
        entry = entry._replace(
            algorithm=_named([folder], "agent.algorithm.name"), environment=_named([folder], "env.name")
        )
        return _scored(entry, run, chosen_trial(run, folder))
    except (InputError, OSError) as error:
        return Entry(path, "unreadable", remark=str(error))


def _named(folders: Sequence[RunFolder], key: str) -> str:
    names = (TrialRecord(folder, TrialSummary(index=0)).setting(key) for folder in folders)
    return ", ".join(dict.fromkeys(str(name) for name in names if name))


def _scored(entry: Entry, run: Summary, trial: TrialRecord | None) -> Entry:
    """As `compare` would score it."""
    if trial is None:
        return entry
    tested = any(session.test_return is not None for session in trial.summary.sessions)
    figures = trial.summary.figures("test_return" if tested else "eval_return")
    if (score := figures.get(run.goal.metric)) is None:
        return entry
    done, seeds = len(trial.finished), len(trial.sessions)
    words = [
        ("test " if tested else "") + run.goal.metric,
        (f"{done} of " if done < seeds else "") + counted(seeds, "session"),
    ]
    words += ["lower is better"] * (run.goal.goal == "min") + ["breaks a constraint"] * (
        run.goal.shortfall(figures) > 0
    )
    return entry._replace(score=score, remark=", ".join(words))
