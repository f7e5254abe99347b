"""`agent.init_from`: the weights files that a run's sessions start from."""

from pathlib import Path

from slm_lab.lib.errors import InputError, SpecError
from slm_lab.runs.folder import RunFolder


def start_files(init_from: str, sessions: int) -> list[Path]:
    """Session i takes the best weights of a run's session i, going round if that run has fewer."""
    if Path(init_from).is_file():
        return [Path(init_from)] * sessions
    try:
        summary = (folder := RunFolder.open(init_from)).read_summary()
        folder.refuse_a_study(summary)
    except InputError as error:
        raise SpecError("agent.init_from", str(error)) from error
    trial = summary.best_trial
    saved = [] if trial is None or not summary.trials else summary.trials[trial].sessions
    files = [path for one in saved if (path := folder.weights(trial or 0, one.index, best=True)).is_file()]
    if not files:
        raise SpecError("agent.init_from", f"{folder.path} has no weights that have been evaluated")
    return [files[i % len(files)] for i in range(sessions)]
