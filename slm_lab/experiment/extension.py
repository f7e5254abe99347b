"""Making a finished run longer without risk to its result.

The result's files are copied aside until the longer run has finished, and come back if it fails. Its checkpoints stay
where they are and its tables are set aside, so that the next attempt goes on from where this one got to.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slm_lab.experiment.run import Run
from slm_lab.lib.errors import InputError, RunError
from slm_lab.runs.summary import FailedExtension
from slm_lab.spec.model import Spec


@contextmanager
def keeping_the_finished_result(run: Run, spec: Spec, extends: bool) -> Iterator[None]:
    """Restores a run's finished result, and raises `RunError`, if its extension fails. Leaves other runs alone."""
    folder = run.folder
    earlier = run.summary.failed_extension
    finished = folder.path / ".finished"
    attempt = folder.path / ".extension"
    if not (extends or finished.exists()):  # a seed that is added and fails is a result, and must not be hidden
        yield
        return
    if earlier and spec.session_frames < earlier.frames:
        raise InputError(
            f"env.max_frame: an earlier extension got to {earlier.frames:,} frames, so set it to at least that"
        )
    if run.summary.status == "finished":
        finished.mkdir(exist_ok=True)
        for path in filter(Path.exists, _result_files(run)):
            shutil.copyfile(path, finished / path.name)
        run.summary.status = "running"
        run.summary.failed_extension = None
        run.save()
    for path in list(attempt.glob("*.csv")):
        path.replace(folder.path / "info" / path.name)
    try:
        yield
    finally:
        failed = run.summary.status in ("failed", "running") and finished.exists()
        if failed:
            _put_back(run, finished, attempt)
            _note_failure(run, spec)
        elif run.summary.status == "finished":
            shutil.rmtree(finished, ignore_errors=True)
            shutil.rmtree(attempt, ignore_errors=True)
    if failed:
        kept = f"The finished result stays in {folder.path}"
        raise RunError(f"the extension to {spec.env.max_frame:,} frames failed: {run.summary.trials[0].error}. {kept}")


def _result_files(run: Run) -> list[Path]:
    """Returns the files of a result. The summary comes last, since it says which state the others are in."""
    folder = run.folder
    paths = []
    for i in range(len(run.summary.trials[0].sessions)):
        paths += [folder.table(0, i, "train"), folder.table(0, i, "eval"), folder.episodes(0, i)]
        paths += [folder.weights(0, i, best=False), folder.weights(0, i, best=True), folder.shown_episodes(0, i)]
    return [*paths, folder.spec(), folder.spec(0), folder.summary]


def _put_back(run: Run, finished: Path, attempt: Path) -> None:
    """Restores the finished result by renaming, since the disk may be full."""
    for ticket in run.folder.ticket_files():
        ticket.stop_job()
    attempt.mkdir(exist_ok=True)
    for path in _result_files(run):
        copy = finished / path.name
        if copy.exists():
            if path.suffix == ".csv" and path.exists() and path.read_bytes() != copy.read_bytes():
                path.replace(attempt / path.name)
            copy.replace(path)
    shutil.rmtree(finished)


def _note_failure(run: Run, spec: Spec) -> None:
    summary = run.folder.read_summary()
    trial = run.summary.trials[0]
    reached = [part.frames for part in (*trial.sessions, summary.failed_extension) if part]
    error = trial.error or "it could not be recorded"
    summary.failed_extension = FailedExtension(max_frame=spec.env.max_frame, frames=max(reached), error=error)
    run.folder.write_summary(summary)
    run.result().write_outputs()
