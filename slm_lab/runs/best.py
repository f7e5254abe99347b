"""Which session of a trial is the best, and so is the one that is evaluated, exported and loaded."""

import contextlib
import csv

from slm_lab.lib.errors import InputError
from slm_lab.lib.objective import Objective
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary, TrialSummary


def choose_session(folder: RunFolder, trial: int | None, session: int | None) -> tuple[int, SessionSummary]:
    """Returns a trial's index and one of its sessions. None chooses the best trial, or the best session."""
    summary = folder.read_summary()
    folder.refuse_a_study(summary)
    if trial is None:
        trial = summary.trial_to_use
    if trial is None:
        raise InputError(f"{folder.path} has no finished trial")
    if not 0 <= trial < len(summary.trials) + len(summary.checks):
        raise InputError(f"{folder.path} has no trial {trial}")
    sessions = summary.trial(trial).sessions
    if not sessions:
        raise InputError(f"trial {trial} never started: {summary.trial(trial).error}")
    if session is not None:
        if not 0 <= session < len(sessions):
            raise InputError(f"trial {trial} has no session {session}. Its sessions are 0 to {len(sessions) - 1}.")
        return trial, sessions[session]
    return trial, best_session(folder, summary.trial(trial), summary.goal)


def best_session(folder: RunFolder, trial: TrialSummary, goal: Objective) -> SessionSummary:
    """Returns the session that did best on the shared episodes, or else the one with the best evaluation."""

    def has_weights(session: SessionSummary) -> bool:
        return folder.weights(trial.index, session.index, best=True).is_file()

    def shared_rank(session: SessionSummary) -> tuple[float, float]:
        return goal.rank_of(session.figures("shared_return"), session.shared_safety)

    candidates = list(filter(has_weights, trial.sessions)) or trial.sessions
    if all(session.shared_return is not None for session in candidates):
        return max(candidates, key=shared_rank)
    return max(candidates, key=lambda session: _best_rank(folder, trial.index, session, goal))


def _best_rank(folder: RunFolder, trial: int, session: SessionSummary, goal: Objective) -> tuple[float, float]:
    """Returns the rank of a session's best evaluation. An unfinished session's is read from its table."""
    if session.status == "finished" and session.best_eval_return is not None:
        return goal.rank_of(session.figures("best_eval_return"), session.best_safety)
    with contextlib.suppress(OSError, TypeError, ValueError), folder.table(trial, session.index, "eval").open() as file:
        return max(map(goal.rank_of_row, csv.DictReader(file)))
    return goal.rank(None)
