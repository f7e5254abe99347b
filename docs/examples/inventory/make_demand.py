"""Write three stretches of synthetic daily demand, which is highest on Fridays and Saturdays."""

from pathlib import Path

import numpy as np

WEEK = np.array([5, 5, 6, 8, 16, 22, 8])

generator = np.random.default_rng(0)
for name, weeks in {"train": 150, "valid": 50, "test": 50}.items():
    means = np.tile(WEEK, weeks) * generator.gamma(20, 1 / 20, 7 * weeks)
    np.savetxt(Path(__file__).with_name(f"{name}.csv"), generator.poisson(means), "%d")
