"""How often does a 95% interval over a few seeds hold the true mean? Prints the table in docs/reports.md.

python benchmark/coverage.py
"""

from collections.abc import Callable

import numpy as np

from slm_lab.lib.stats import mean_interval

EXPERIMENTS, RESAMPLES, SEEDS = 10_000, 2_000, (3, 5, 10)
Draw = Callable[[np.random.Generator, int], np.ndarray]

# How to draw the scores of n seeds, and their true mean.
SCORES: dict[str, tuple[Draw, float]] = {
    "Normal": (lambda rng, n: rng.normal(size=n), 0.0),
    "Uniform": (lambda rng, n: rng.uniform(size=n), 0.5),
    "Skewed (exponential)": (lambda rng, n: rng.exponential(size=n), 1.0),
    "One seed in two fails": (lambda rng, n: rng.normal(rng.random(n) < 0.5, 0.1), 0.5),
    "One seed in five fails": (lambda rng, n: rng.normal(rng.random(n) < 0.8, 0.1), 0.8),
}


def percentile_bootstrap(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.quantile(rng.choice(scores, (RESAMPLES, len(scores))).mean(axis=1), [0.025, 0.975])


def coverage(draw: Draw, truth: float, seeds: int) -> np.ndarray:
    """The share of experiments in which the lab's interval holds the truth, and in which the bootstrap's does."""
    rng, hits = np.random.default_rng(seeds), []
    for _ in range(EXPERIMENTS):
        scores = draw(rng, seeds)
        intervals = mean_interval(scores)[1:], percentile_bootstrap(scores, rng)
        hits.append([low <= truth <= high for low, high in intervals])
    return np.mean(hits, axis=0)


def main() -> None:
    print("| Scores | " + " | ".join(f"{seeds} seeds" for seeds in SEEDS) + " |")
    print("|---" * (len(SEEDS) + 1) + "|")
    for name, (draw, truth) in SCORES.items():
        cells = ("{:.0%} ({:.0%})".format(*coverage(draw, truth, seeds)) for seeds in SEEDS)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
