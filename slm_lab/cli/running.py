"""`slm-lab run`."""

import contextlib
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from slm_lab.cli.common import EPISODES, quick_imports, shown
from slm_lab.cli.listing import as_table
from slm_lab.cli.progress import terminal_observer
from slm_lab.lib.errors import InputError, match_name
from slm_lab.process.streams import printable
from slm_lab.runs.folder import find_run, safe_name
from slm_lab.spec.jobs import expand, read_job
from slm_lab.spec.raw import RawSpec, load_raw_spec

if TYPE_CHECKING:
    from slm_lab.experiment.launch import Launchable
    from slm_lab.report.result import Result

_MODE_WORDS = ("train", "dev", "search", "study")


def run_spec(
    file: str,
    name: str | None,
    mode: str | None,
    sets: Sequence[str],
    out: Path | None,
    workers: int | None,
    ray: str | None,
    command: str,
) -> str:
    """Returns the worst status of the runs that the arguments stand for. All are checked before any starts."""
    word, _, path = (mode or name or "").partition("@")
    if path and (playing_mode := match_name(word, ("enjoy", "eval"))):
        from slm_lab.cli import playing

        saved = playing.saved_at(
            path, file, load_raw_spec(file, name if mode else None, sets).name if path == "latest" else None
        )
        saved = playing.as_asked(saved, file, name if mode else None, sets)
        if playing_mode == "enjoy":
            playing.watch(saved)
        else:
            playing.print_evaluation(saved, EPISODES, sample=False, seed=0, as_json=False)
        return "finished"
    job = read_job(file, sets) if name is None else None
    asked = [(one, mode) for raw, mode in job or [_draft_and_mode(file, name, mode, sets)] for one in expand(raw)]
    with quick_imports():
        from slm_lab.experiment.control import Options, prepare

    def folder(number: int, raw: RawSpec) -> Path | None:
        return out / f"{number}_{safe_name(raw.name)}" if out and len(asked) > 1 else out

    with contextlib.redirect_stdout(sys.stderr):  # whatever the environment prints is not a result
        runs = [
            prepare(raw, mode, Options(folder(i, raw), workers, ray, command)) for i, (raw, mode) in enumerate(asked)
        ]
    return launch_all(runs, ray)


def resume_run(folder: str, sets: Sequence[str], workers: int | None, ray: str | None) -> str:
    with quick_imports():
        from slm_lab.experiment.control import Options, resumption

    with contextlib.redirect_stdout(sys.stderr):
        run = resumption(find_run(folder), Options(None, workers, ray), sets=sets)
    return launch_all([run], ray)


def launch_all(runs: Sequence["Launchable"], ray: str | None) -> str:
    statuses = []
    for run in runs:
        with contextlib.redirect_stdout(sys.stderr), terminal_observer() as observer:
            result = run.launch(observer)
        print_result(result)
        statuses.append(result.status)
        if result.status == "interrupted":
            words = ["slm-lab", "resume", str(shown(result.path)), *(["--ray", ray] if ray else [])]
            print(printable(f"Go on with: {shlex.join(words)}"), file=sys.stderr)
            return result.status
    return "failed" if "failed" in statuses else "finished"


def _draft_and_mode(file: str, name: str | None, mode: str | None, sets: Sequence[str]) -> tuple[RawSpec, str]:
    """With NAME left out, the second argument is the mode, unless a spec has that very name."""
    try:
        return load_raw_spec(file, name, sets), mode or "train"
    except InputError:
        if mode or not (name and match_name(name.partition("@")[0], _MODE_WORDS)):
            raise
    return load_raw_spec(file, None, sets), name


def print_result(result: "Result") -> None:
    from slm_lab.report.project import outcome_lines

    summary = result.folder.read_summary()
    if summary.study:
        print_study(result)
    elif summary.mode == "search":
        print_search(result)
    elif returns := summary.trials[0].eval_returns:
        each = (
            f" ({len(returns)} sessions: {', '.join(f'{value:.1f}' for value in returns)})" if len(returns) > 1 else ""
        )
        print(f"Final evaluation return: {fmean(returns):.1f}{each}")
    for line in outcome_lines(summary, result.folder):
        print(line)
    if summary.status != "finished":
        print(f"Status: {summary.status}")
    paper = result.path / "paper" / "table.tex"
    if paper.exists() and paper.stat().st_mtime < result.folder.summary.stat().st_mtime:
        print(f"The paper files are out of date: slm-lab report {shlex.quote(str(shown(result.path)))} --paper")
    print(f"Run folder: {shown(result.path)}")
    if result.report_path.exists():
        print(f"Report: {shown(result.report_path)}")


def print_search(result: "Result") -> None:
    from slm_lab.report.search.words import name_of, search_outcome, with_interval

    summary = result.folder.read_summary()
    print(search_outcome(summary))
    for candidate in summary.verdict.candidates if summary.verdict else ():
        params = {} if candidate.trial is None else summary.trials[candidate.trial].params
        values = ", ".join(
            f"{path}={value:.4g}" if isinstance(value, float) else f"{path}={value}" for path, value in params.items()
        )
        print(f"  {name_of(candidate.trial)}: {with_interval(candidate)}  {values}".rstrip())
    if result.folder.best_spec.exists():
        print(f"Best spec: {shown(result.folder.best_spec)}")


def print_study(result: "Result") -> None:
    from slm_lab.report.study.page import effect_words, study_notes
    from slm_lab.report.study.verdicts import judge, study_outcome

    verdicts = judge(record := result.study())
    rows = [
        [one.variant, one.env or "all (normalised)", one.verdict, effect_words(one.effect), one.remark]
        for one in verdicts
    ]
    if rows:
        print(as_table([["VARIANT", "ENVIRONMENT", "VERDICT", "EFFECT (95% INTERVAL)", ""], *rows]), end="\n\n")
    print(study_outcome(record, verdicts), *study_notes(record), sep="\n")
    print(f"Scores: {shown(result.folder.study_table)}")
