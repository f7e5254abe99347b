"""`slm_lab.evaluate`, which runs a trained policy or estimates its return from logs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from slm_lab.lib.errors import InputError
from slm_lab.runs.folder import find_run
from slm_lab.spec.model import Which
from slm_lab.trained.estimating import estimate
from slm_lab.trained.play import measure
from slm_lab.trained.saved import Saved


def evaluate(
    run_dir: str | os.PathLike[str],
    episodes: int | None = None,
    *,
    on: Which = "eval",
    sets: Sequence[str] = (),
    sample: bool = False,
    seed: int | None = None,
    trial: int | None = None,
    session: int | None = None,
    best: bool = True,
    trace: str | os.PathLike[str] | None = None,
    worst: int | None = None,
    logs: str | os.PathLike[str] | bool = False,
) -> dict[str, Any]:
    """Measures a run's policy, and returns what `slm-lab eval --json` prints.

    `trace` is a CSV file for the steps of every episode, or of the `worst` few. With `logs`, or without a simulator,
    the return is estimated: from those logs, or with True from the run's own.
    """
    if on not in get_args(Which) or any(count is not None and count < 1 for count in (episodes, worst)):
        raise InputError("`on` should be train, eval or test, and `episodes` and `worst` at least 1")
    saved = Saved(find_run(os.fspath(run_dir)), trial, session, best, sets, on=on)
    if logs or saved.has_only_logs:
        if episodes or trace or worst:
            raise InputError("an estimate from logs runs no episodes, so it takes no `episodes`, `trace` or `worst`")
        return estimate(saved, None if isinstance(logs, bool) else os.fspath(logs), sample, seed or 0)
    return measure(saved, episodes, sample, seed, None if trace is None else Path(trace), worst)
