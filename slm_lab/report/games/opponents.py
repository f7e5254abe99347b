"""What tells one opponent from another, since returns against different opponents are not of one task."""

import zlib
from collections.abc import Mapping

from slm_lab.report.comparison.task_code import code_behind
from slm_lab.report.records import TrialRecord
from slm_lab.runs.kept_data import opponent_copy
from slm_lab.runs.pins import digest_of


def identities(trial: TrialRecord, opponents: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns a text for each opponent, which changes with a rule's code and with a run's weights."""
    named = trial.opponents if opponents is None else opponents
    return {name: _identity(trial, opponent) for name, opponent in named.items()}


def _identity(trial: TrialRecord, opponent: str) -> str:
    weights = sorted(opponent_copy(trial.folder.code, opponent).glob("model/*.pt"))
    if weights:
        return " ".join(map(digest_of, weights))
    code = "".join(sorted(code_behind(trial, [opponent])))
    return f"{opponent} {zlib.crc32(code.encode(errors='backslashreplace')):08x}"
