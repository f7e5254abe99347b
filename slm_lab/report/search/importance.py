"""How much each searched parameter, taken alone, says about where a trial ranks.

Ranks are used because pruned and finished trials were scored at different frames, and one wild score should not decide.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from slm_lab.report.search.record import Parameter, SearchRecord

_SHUFFLES = 1000


class Importance(NamedTuple):
    parameter: Parameter
    share: float  # of the variance in rank, less what chance alone would explain
    clear: bool  # beyond chance, allowing for the number of parameters


def trials_needed(search: SearchRecord) -> int:
    return max(10, 3 * len(search.parameters))


def importances(search: SearchRecord) -> list[Importance]:
    """Returns the parameters, the most important first, or nothing if the trials are too few or all tie."""
    trials = search.ranked
    if len(trials) < trials_needed(search) or search.standing(trials[0]) == search.standing(trials[-1]):
        return []
    ranks = pd.Series([search.standing(trial) for trial in trials]).rank().to_numpy(float)
    ranks = (ranks - ranks.mean()) / ranks.std()
    orders = np.vstack([ranks, np.random.default_rng(0).permuted(np.tile(ranks, (_SHUFFLES, 1)), axis=1)])
    rows = []
    for parameter in search.parameters:
        members = _groups(np.array([parameter.position(trial) for trial in trials]), bool(parameter.choices))
        explained = ((orders @ members) ** 2 / members.sum(axis=0)).sum(axis=1) / len(trials)
        chance = (members.shape[1] - 1) / (len(trials) - 1)
        share = max((explained[0] - chance) / (1 - chance), 0) if chance < 1 else 0
        clear = np.mean(explained >= explained[0] - 1e-9) <= 0.05 / len(search.parameters)
        rows.append(Importance(parameter, float(share), bool(clear)))
    return sorted(rows, key=lambda importance: -importance.share)


def _groups(values: np.ndarray, is_choice: bool) -> np.ndarray:
    """Returns membership, [trials, groups]. A range is cut into three to six groups of about equal size."""
    count = int(np.clip(len(values) // 8, 3, 6))
    if not is_choice and len(np.unique(values)) > count:
        values = np.digitize(values, np.quantile(values, np.arange(1, count) / count))
    return (values[:, None] == np.unique(values)).astype(float)
