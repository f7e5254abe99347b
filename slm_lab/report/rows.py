"""Views of a training table in which its early rows, which are close together, do not outweigh the rest."""

import numpy as np
import pandas as pd

_FEWEST_STRETCHES = 20


def full_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows that the moving average counts: all but the early ones, and those before the first episode."""
    return table[table.total_reward_ma.notna()]


def even_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the table with the rows that are crowded, for its length, averaged. The last row stays as it is."""
    if len(table) <= _FEWEST_STRETCHES:
        return table
    ends = table.frame.to_numpy(float)
    starts = np.append(0, ends[:-1])
    stretch = min((ends - starts).max() / 2, ends[-1] / _FEWEST_STRETCHES)
    stretches = np.append(starts[:-1] // stretch, np.inf)
    return table.groupby(stretches).mean().reset_index(drop=True)
