"""`slm-lab run`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from slm_lab.cli.progress import terminal_observer
from slm_lab.lib.errors import InputError, match_name
from slm_lab.lib.run_folder import safe_name
from slm_lab.spec.draft import Draft, load_draft
from slm_lab.spec.jobs import expand, read_job

if TYPE_CHECKING:
    from slm_lab.report.result import Result

_MODE_WORDS = ("train", "dev")


def run_spec(
    file: str,
    name: str | None,
    mode: str | None,
    sets: Sequence[str],
    out: Path | None,
    workers: int | None,
    command: str,
) -> str:
    """Returns the worst status of the runs that the arguments stand for. All are checked before any starts."""
    job = read_job(file, sets) if name is None else None
    asked = [(one, mode) for draft, mode in job or [_draft_and_mode(file, name, mode, sets)] for one in expand(draft)]
    from slm_lab.experiment.control import Options, prepare

    def folder(number: int, draft: Draft) -> Path | None:
        return out / f"{number}_{safe_name(draft.name)}" if out and len(asked) > 1 else out

    runs = [prepare(draft, mode, Options(folder(i, draft), workers, command)) for i, (draft, mode) in enumerate(asked)]
    statuses = []
    for run in runs:
        with terminal_observer() as observer:
            result = run.launch(observer)
        print_result(result)
        statuses.append(result.status)
        if result.status == "interrupted":
            return result.status
    return "failed" if "failed" in statuses else "finished"


def _draft_and_mode(file: str, name: str | None, mode: str | None, sets: Sequence[str]) -> tuple[Draft, str]:
    """With NAME left out, the second argument is the mode, unless a spec has that very name."""
    try:
        return load_draft(file, name, sets), mode or "train"
    except InputError:
        if mode or not (name and match_name(name.partition("@")[0], _MODE_WORDS)):
            raise
    return load_draft(file, None, sets), name


def print_result(result: "Result") -> None:
    summary = result.folder.read_summary()
    trial = summary.trials[summary.best_trial or 0]
    if returns := trial.eval_returns:
        each = f" ({len(returns)} sessions: {', '.join(f'{value:.1f}' for value in returns)})" * (len(returns) > 1)
        print(f"Final evaluation return: {fmean(returns):.1f}{each}")
    if summary.status != "finished":
        print(f"Status: {summary.status}")
    print(f"Run folder: {shown(result.path)}")
    print(f"Report: {shown(result.report_path)}")


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
