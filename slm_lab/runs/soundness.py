"""Consistency checks for stored summaries and spaces, beyond the types that pydantic validates."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from slm_lab.lib.spaces import Spaces
from slm_lab.runs.summary import Summary


def summary_faults(summary: Summary) -> Iterator[str]:
    """Yields a message for each inconsistency in a summary."""
    if summary.mode == "study" or summary.study:
        yield from _study_faults(summary)
        return
    trials = [*summary.trials, *summary.checks]
    if summary.status == "running" and not trials:  # it has nothing to show yet
        return
    if summary.mode != "search" and not summary.trials:
        yield "trials: should hold a trial"
    for position, trial in enumerate(trials):
        if trial.status == "finished" and not trial.sessions:
            yield f"trials: trial {position} is finished, and should hold its sessions"
        if trial.index != position or any(session.index != i for i, session in enumerate(trial.sessions)):
            yield "trials: the trials and their sessions should be numbered from 0, in order"
    references = [("best_trial", summary.best_trial)]
    references += [("checks", check.checks) for check in summary.checks]
    if summary.verdict:
        candidates = [candidate.trial for candidate in summary.verdict.candidates]
        references += [("verdict", index) for index in (summary.verdict.winner, *candidates)]
        if summary.verdict.winner not in candidates:
            yield "verdict: its winner should be one of its candidates"
    for key, index in references:
        if index is not None and not 0 <= index < len(summary.trials):
            yield f"{key}: there is no trial {index}"


def _study_faults(summary: Summary) -> Iterator[str]:
    study = summary.study
    if not (study and study.cells and summary.mode == "study"):
        yield "study: should hold its cells"
        return
    if sorted((cell.variant, cell.env) for cell in study.cells) != sorted(product(study.variants, study.envs)):
        yield "study.cells: should be one for each variant and environment"
    for cell in study.cells:
        if cell.folder in ("", "..") or Path(cell.folder).name != cell.folder:
            yield f"study.cells: {cell.folder!r} is not the name of a folder"


def spaces_faults(spaces: Spaces) -> Iterator[str]:
    """Yields a message for each inconsistency in stored spaces."""
    obs = spaces.obs
    action = spaces.action
    if obs.size < 1 or any(min(leaf.shape, default=0) < 0 for leaf in obs.leaves):
        yield "obs: should hold at least one number"
    for leaf in obs.leaves:
        if (leaf.layout and len(leaf.layout) != len(leaf.shape)) or len(leaf.categories) not in (0, leaf.size):
            yield f"{leaf.name}: its parts should fit its shape"
    ends = action.high if action.has_numbers else action.choices
    if not action.size == len(action.low) == len(ends) > 0:
        yield "action: its bounds should fit its shape"
    columns = range(action.size + 1)  # one too many, so that a part that runs past the end shows
    filled = sorted(column for part in action.parts for column in columns[part.place])
    if action.parts and filled != list(range(action.size)):
        yield "action: its parts should fill its row"
