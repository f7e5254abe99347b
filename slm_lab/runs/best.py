"""Which session of a trial is the best, and so is the one that is evaluated, exported and loaded."""

import contextlib
import csv

from slm_lab.lib.objective import Objective
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary, TrialSummary


def best_session(folder: RunFolder, trial: TrialSummary, goal: Objective) -> SessionSummary:
    """Returns the session that did best on the episodes that all played, or else on its own."""
    with_weights = [rival for rival in trial.sessions if folder.weights(trial.index, rival.index, best=True).is_file()]
    rivals = with_weights or trial.sessions
    if all(rival.shared_return is not None for rival in rivals):
        return max(rivals, key=lambda rival: goal.rank_of(rival.figures("shared_return"), rival.shared_safety))
    return max(rivals, key=lambda rival: _best_rank(folder, trial.index, rival, goal))


def _best_rank(folder: RunFolder, trial: int, session: SessionSummary, goal: Objective) -> tuple[float, float]:
    """Ranks a session's best evaluation. One that is running or was killed is ahead of its summary."""
    if session.status == "finished" and session.best_eval_return is not None:
        return goal.rank_of(session.figures("best_eval_return"), session.best_safety)
    with contextlib.suppress(OSError, TypeError, ValueError), folder.table(trial, session.index, "eval").open() as file:
        return max(map(goal.rank_of_row, csv.DictReader(file)))
    return goal.rank(None)
