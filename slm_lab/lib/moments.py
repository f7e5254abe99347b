"""A running deviation, kept as an array of a count, a sum and a sum of squares."""

import numpy as np


def absorb(moments: np.ndarray, values: np.ndarray) -> None:
    moments[:3] += (values.size, values.sum(), np.square(values).sum())


def deviation(moments: np.ndarray) -> float:
    mean, square = moments[1:3] / (moments[0] or 1)
    return float(np.sqrt(max(square - mean**2, 0) + 1e-8))
