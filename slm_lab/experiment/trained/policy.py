"""A trained policy, for use outside a run."""

import contextlib
import csv
import os
from typing import Any

import gymnasium as gym
import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.parts.actor import Actor
from slm_lab.env.masks import given_mask
from slm_lab.experiment.record import load_trial_spec
from slm_lab.experiment.session import SessionConfig, checkpoints_of
from slm_lab.experiment.session.weights import load_weights
from slm_lab.lib.errors import InputError
from slm_lab.lib.runs.folder import RunFolder
from slm_lab.lib.runs.summary import SessionSummary
from slm_lab.spec.model import Spec


class Policy:
    """One observation in, one greedy action out. Call `reset` at the start of each episode."""

    def __init__(self, spec: Spec, algorithm: Algorithm) -> None:
        self._spec, self._actor = spec, Actor(algorithm, 1, None)
        self._frames: np.ndarray | None = None

    def reset(self) -> None:
        """Forget the episode so far: stacked frames and recurrent state."""
        self._frames = None
        self._actor.state[:] = 0

    def __call__(self, obs: Any, action_mask: Any = None) -> Any:
        seen, actions = self._spec.spaces.obs, self._spec.spaces.action
        if action_mask is not None and not actions.masked:
            raise ValueError("this policy was trained without action masks")
        if action_mask is None and actions.mask_from == "obs":
            action_mask = given_mask(actions, None, obs, None)
        mask = np.ones(actions.mask_size, bool) if action_mask is None else actions.encode_mask(action_mask)
        if actions.masked and not actions.allows_an_action(mask):
            raise ValueError("the action mask allows no action")
        frame = seen.encode(obs)
        earlier = np.tile(frame, seen.stack) if self._frames is None else self._frames
        self._frames = np.concatenate([earlier[seen.frame_size :], frame])
        return actions.decode(self._actor(self._frames, mask))[0]

    def make_env(self, **kwargs: Any) -> gym.Env[Any, Any]:
        """The environment that it was trained on, with the spec's wrappers."""
        self._spec.source.load().turn_on()
        return self._spec.source.make(**kwargs)


def choose_session(folder: RunFolder, trial: int | None, session: int | None) -> tuple[int, SessionSummary]:
    """The session asked for, or the one with the best evaluation in the best trial."""
    summary = folder.read_summary()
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
    return trial, max(saved, key=lambda one: _best_return(folder, trial, one))


def _best_return(folder: RunFolder, trial: int, session: SessionSummary) -> float:
    """The summary is behind for a session that is running or was killed, but its table is not."""
    if session.status == "finished" and session.best_eval_return is not None:
        return session.best_eval_return
    with contextlib.suppress(OSError, TypeError, ValueError), folder.table(trial, session.index, "eval").open() as file:
        return max(float(row["total_reward"]) for row in csv.DictReader(file))
    return -np.inf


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


def load_policy(
    run_dir: str | os.PathLike[str], *, trial: int | None = None, session: int | None = None, best: bool = True
) -> Policy:
    """The best weights of a run's best session, or with `best=False` its last, with their preprocessing."""
    folder = RunFolder.open(run_dir)
    trial, chosen = choose_session(folder, trial, session)
    return Policy(*load_algorithm(folder, trial, chosen, best))
