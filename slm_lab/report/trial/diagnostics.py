"""What each column of the training table means."""

import tomllib
from pathlib import Path

import numpy as np

from slm_lab.report.records import TrialRecord

KNOWN: dict[str, list[str]] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
# Columns that count or score, which other parts of the report show.
_BOOKKEEPING = ("total_reward", "total_reward_ma", "fps", "frame", "wall_t", "t", "epi", "opt_step")


def describe(column: str) -> tuple[str, str]:
    """Returns a column's title, and how to read it."""
    if column.startswith("info."):
        return column, "From the environment's info, as a mean over recent training episodes."
    title, reading = KNOWN.get(column, (column, "Recorded by the algorithm, and averaged between rows."))
    return title, reading


def diagnostic_columns(trial: TrialRecord) -> list[str]:
    """Returns the columns that hold a number in some session, with the known ones first."""
    filled: list[str] = []
    for session in trial.sessions:
        filled.extend(session.train.columns[np.isfinite(session.train.astype(float)).any()])
    ordered = dict.fromkeys([*KNOWN, *filled])
    return [column for column in ordered if column in filled and column not in _BOOKKEEPING]
