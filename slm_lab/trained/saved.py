"""Choosing a run's weights, and loading them."""

import contextlib
import csv
from collections.abc import Sequence
from dataclasses import dataclass

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.weights import load_weights
from slm_lab.experiment.record import load_trial_spec
from slm_lab.lib.errors import InputError
from slm_lab.lib.objective import Objective
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary
from slm_lab.session import SessionConfig, checkpoints_of
from slm_lab.spec.model import Spec, Which
from slm_lab.spec.raw import RawSpec
from slm_lab.trained.changes import refuse_another_spec, with_sets


@dataclass(frozen=True)
class Saved:
    """Which weights of a run: by default the best of its best session."""

    folder: RunFolder
    trial: int | None = None
    session: int | None = None
    best: bool = True
    sets: Sequence[str] = ()  # changes to the environment that they play in
    raw: RawSpec | None = None  # a spec that was named beside the run
    on: Which = "eval"

    def load(self) -> tuple[Spec, Algorithm, str]:
        """The spec, the algorithm, and a name for files that are made from them."""
        trial, session = choose_session(self.folder, self.trial, self.session)
        name = self.folder.prefix(trial, session.index) + ("_ckpt-best" if self.best else "")
        spec, algorithm = load_algorithm(self.folder, trial, session, self.best)
        if self.on == "test" and spec.meta.test_env is None:
            raise InputError(f"{self.folder.path} has no meta.test_env. Name other data with --set env.kwargs.NAME=...")
        base = spec.on(self.on)
        played = with_sets(base, self.sets) if self.sets else base
        if self.raw:
            own = played if base is spec else with_sets(spec, self.sets) if self.sets else spec
            refuse_another_spec(self.folder, own, self.raw)
        algorithm.follow_schedules(session.frames or spec.session_frames)  # sampling explores as training last did
        return played, algorithm, name

    def broken_constraint(self) -> str | None:
        """What a user of these weights should know, if their session's own figures break one."""
        goal, session = self.folder.read_summary().goal, choose_session(self.folder, self.trial, self.session)[1]
        measured = {"test_return": "the test", "shared_return": "evaluation", "best_eval_return": "evaluation"}
        for when, where in measured.items() if self.best else [("eval_return", "evaluation")]:
            if (figures := session.figures(when)) and goal.shortfall(figures):
                values = ", ".join(f"{name} {figures[name]:.4g}" for name in goal.subject_to if name in figures)
                return f"in {where}, session {session.index} had {values}, which breaks: {goal.constraints}."
        return None


def choose_session(folder: RunFolder, trial: int | None, session: int | None) -> tuple[int, SessionSummary]:
    """The session asked for, or the best trial's best: on the episodes that all have played, or else on its own."""
    folder.refuse_a_study(summary := folder.read_summary())
    trial = summary.best_trial if trial is None else trial
    if trial is None or not 0 <= trial < len(summary.trials) + len(summary.checks):
        raise InputError(f"{folder.path} has no {'finished trial' if trial is None else f'trial {trial}'}")
    if not (sessions := summary.trial(trial).sessions):
        raise InputError(f"trial {trial} never started: {summary.trial(trial).error}")
    if session is not None:
        if not 0 <= session < len(sessions):
            raise InputError(f"trial {trial} has no session {session}; it has 0 to {len(sessions) - 1}")
        return trial, sessions[session]
    saved = [one for one in sessions if folder.weights(trial, one.index, best=True).is_file()] or sessions
    if all(one.shared_return is not None for one in saved):
        return trial, max(saved, key=lambda one: summary.goal.rank_of(one.figures("shared_return")))
    return trial, max(saved, key=lambda one: _best_rank(folder, trial, one, summary.goal))


def _best_rank(folder: RunFolder, trial: int, session: SessionSummary, goal: Objective) -> tuple[float, float]:
    """The summary is behind for a session that is running or was killed, but its table is not."""
    if session.status == "finished" and session.best_eval_return is not None:
        return goal.rank_of(session.figures("best_eval_return"))
    with contextlib.suppress(OSError, TypeError, ValueError), folder.table(trial, session.index, "eval").open() as file:
        return max(map(goal.rank_of_row, csv.DictReader(file)))
    return goal.rank(None)


def load_algorithm(folder: RunFolder, trial: int, session: SessionSummary, best: bool) -> tuple[Spec, Algorithm]:
    """The last weights of a session that has not finished are those in its checkpoint."""
    spec = load_trial_spec(folder, trial)
    algorithm = spec.make_algorithm()
    path = folder.weights(trial, session.index, best)
    checkpoints = checkpoints_of(spec, folder, SessionConfig(trial, session.index, session.seed, compiled=False))
    if best and not path.exists() and checkpoints.latest.exists():
        raise InputError(f"{path} does not exist: nothing has been evaluated yet. Use --last, or best=False.")
    if not best and session.status != "finished" and (state := checkpoints.peek("algorithm")):
        algorithm.load_state_dict(state)
    else:
        load_weights(algorithm, path)
    return spec, algorithm
