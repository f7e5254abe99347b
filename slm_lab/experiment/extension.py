"""Making a finished run longer without risk to its result.

The result's files are copied aside until the longer run has finished, and come back if it fails. Its checkpoints stay
where they are and its tables are set aside, so that the next attempt goes on from where this one got to.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slm_lab.experiment.outputs import result_of
from slm_lab.experiment.run import Run
from slm_lab.lib.errors import InputError, RunError
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import FailedExtension
from slm_lab.spec.model import Spec


@contextmanager
def keeping_the_finished_result(run: Run, spec: Spec, extends: bool) -> Iterator[None]:
    """Raises `RunError` if a run that was once finished has now failed. Any other run is left alone."""
    folder, earlier = run.folder, run.summary.failed_extension
    finished, attempt = folder.path / ".finished", folder.path / ".extension"
    if not (extends or finished.exists()):  # a seed that is added and fails is a result, and must not be hidden
        yield
        return
    if earlier and spec.session_frames < earlier.frames:
        raise InputError(f"env.max_frame: an earlier extension got to {earlier.frames:,} frames, so ask for no fewer")
    if run.summary.status == "finished":
        finished.mkdir(exist_ok=True)
        for path in filter(Path.exists, _result_files(run)):
            shutil.copyfile(path, finished / path.name)
        run.summary.status, run.summary.failed_extension = "running", None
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
    """The summary comes last, since it says which state the others are in."""
    folder, sessions = run.folder, range(len(run.summary.trials[0].sessions))
    weights = [folder.weights(0, i, best) for i in sessions for best in (False, True)]
    tables = [path for i in sessions for path in _tables(folder, i)]
    return [*tables, *weights, folder.spec(), folder.spec(0), folder.summary]


def _tables(folder: RunFolder, session: int) -> list[Path]:
    return [folder.table(0, session, "train"), folder.table(0, session, "eval"), folder.episodes(0, session)]


def _put_back(run: Run, finished: Path, attempt: Path) -> None:
    """By renaming, since the disk may be full."""
    attempt.mkdir(exist_ok=True)
    for path in _result_files(run):
        if (copy := finished / path.name).exists():
            if path.suffix == ".csv" and path.exists() and path.read_bytes() != copy.read_bytes():
                path.replace(attempt / path.name)
            copy.replace(path)
    shutil.rmtree(finished)


def _note_failure(run: Run, spec: Spec) -> None:
    summary, trial = run.folder.read_summary(), run.summary.trials[0]
    reached = [one.frames for one in (*trial.sessions, summary.failed_extension) if one]
    error = trial.error or "it could not be recorded"
    summary.failed_extension = FailedExtension(max_frame=spec.env.max_frame, frames=max(reached), error=error)
    run.folder.write_summary(summary)
    result_of(run.folder).write_outputs()
