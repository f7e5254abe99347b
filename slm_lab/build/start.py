"""`agent.init_from`: the weights files that a run's sessions start from."""

from pathlib import Path

from slm_lab.lib.errors import InputError, SpecError
from slm_lab.runs.folder import RunFolder


def start_files(init_from: str, sessions: int) -> list[Path]:
    """Returns a file for each session. Session i takes the best weights of a run's session i, or goes round."""
    if Path(init_from).is_file():
        return [Path(init_from)] * sessions
    try:
        folder = RunFolder.open(init_from)
        summary = folder.read_summary()
        folder.refuse_a_study(summary)
    except InputError as error:
        raise SpecError("agent.init_from", str(error)) from error
    files = []
    if summary.best_trial is not None and summary.trials:
        trial = summary.trials[summary.best_trial]
        paths = (folder.weights(trial.index, session.index, best=True) for session in trial.sessions)
        files = [path for path in paths if path.is_file()]
    if not files:
        raise SpecError("agent.init_from", f"{folder.path} has no weights that have been evaluated")
    return [files[i % len(files)] for i in range(sessions)]
