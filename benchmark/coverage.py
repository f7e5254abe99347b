"""How often does a 95% interval over a few seeds hold the true mean? Prints the tables in docs/reports.md.

python benchmark/coverage.py
"""

from collections.abc import Callable, Iterable

import numpy as np

from slm_lab.lib.stats import improvement_interval, iqm, iqm_interval, mean_interval

EXPERIMENTS, RESAMPLES, SEEDS = 10_000, 2_000, (3, 5, 10)
COMPARISONS = 1_000  # experiments behind each figure for `slm-lab compare`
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


def iqm_coverage(draw: Draw, tasks: int, seeds: int) -> float:
    rng = np.random.default_rng(seeds)
    truth = iqm(draw(rng, 2_000_000))
    intervals = (iqm_interval([draw(rng, seeds) for _ in range(tasks)], seed) for seed in range(COMPARISONS))
    return float(np.mean([low <= truth <= high for _, low, high in intervals]))


def improvement_coverage(tasks: int, seeds: int) -> float:
    """Between two methods whose scores have the same normal distribution, so that the truth is a half."""
    rng = np.random.default_rng(seeds)
    intervals = (improvement_interval(*rng.normal(size=(2, tasks, seeds)), seed) for seed in range(COMPARISONS))
    return float(np.mean([low - 1e-9 <= 0.5 <= high + 1e-9 for _, low, high in intervals]))


def print_row(name: str, cells: Iterable[str]) -> None:
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_heading(name: str) -> None:
    print_row(name, (f"{seeds} seeds" for seeds in SEEDS))
    print("|---" * (len(SEEDS) + 1) + "|")


def means_table() -> None:
    print_heading("Scores")
    for name, (draw, truth) in SCORES.items():
        print_row(name, ("{:.0%} ({:.0%})".format(*coverage(draw, truth, seeds)) for seeds in SEEDS))


def comparisons_table() -> None:
    print_heading("Statistic and scores")
    for name in ("Normal", "Skewed (exponential)", "One seed in five fails"):
        draw = SCORES[name][0]
        cells = (f"{iqm_coverage(draw, 1, seeds):.0%} ({iqm_coverage(draw, 5, seeds):.0%})" for seeds in SEEDS)
        print_row(f"IQM, {name.lower()}", cells)
    cells = (f"{improvement_coverage(1, seeds):.0%} ({improvement_coverage(5, seeds):.0%})" for seeds in SEEDS)
    print_row("Probability of improvement, equal methods", cells)


if __name__ == "__main__":
    means_table()
    print()
    comparisons_table()
