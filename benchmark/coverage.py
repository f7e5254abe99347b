"""How often are the lab's verdicts false, how many seeds do they need, and how often do its intervals hold the truth?

python benchmark/coverage.py

It is seeded, times nothing, and prints the tables under "Intervals and verdicts" in docs/benchmarks.md.
"""

from collections.abc import Callable, Iterable

import numpy as np
import scipy.stats

from slm_lab.lib.estimates import LEVEL, Sample, Score, difference, judge

STUDIES = 4_000
SEEDS = (4, 6, 10, 20)
VARIANTS = 5
EPISODES = 10
Draw = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]

# Each has a mean of 0 and a standard deviation of 1.
SCORES: dict[str, Draw] = {
    "Normal": lambda rng, shape: rng.normal(size=shape),
    "Skewed (exponential)": lambda rng, shape: rng.exponential(size=shape) - 1,
    "One seed in five fails": lambda rng, shape: (rng.normal(rng.random(shape) < 0.8, 0.1) - 0.8) / 0.17**0.5,
}


def sample(means: np.ndarray) -> Sample:
    return Sample([Score(seed, mean, seed) for seed, mean in enumerate(means.tolist())])


def holds_zero(low: float | None, high: float | None) -> bool:
    return low is None or high is None or low <= 0 <= high


def false_verdicts(draw: Draw, seeds: int) -> float:
    rng = np.random.default_rng(seeds)
    false = 0
    for _ in range(STUDIES):
        baseline, *variants = map(sample, draw(rng, (VARIANTS, seeds)))
        false += any(gap.is_shown for gap in judge([difference(variant, baseline) for variant in variants]))
    return false / STUDIES


def coverage(draw: Draw, seeds: int) -> tuple[float, ...]:
    """Returns that of a mean, of a mean on test episodes that add as much luck again, and of a gap."""
    rng = np.random.default_rng(seeds)
    hits = []
    for _ in range(STUDIES):
        first, second = draw(rng, (2, seeds))
        luck = rng.normal(0, (EPISODES / seeds) ** 0.5, EPISODES) + rng.normal(size=(seeds, EPISODES))
        rows = (first[:, None] + luck).tolist()
        tested = Sample([Score(seed, float(np.mean(row)), "test", row) for seed, row in enumerate(rows)])
        (gap,) = judge([difference(sample(first), sample(second))])
        hits.append([holds_zero(*interval[1:]) for interval in (sample(first).interval, tested.interval, gap.interval)])
    return tuple(np.mean(hits, axis=0))


def seeds_needed(draw: Draw, gap: float, shared_luck: float) -> tuple[int, int]:
    """Returns the seeds with which one better variant of five is found in 80% of studies: by the lab, and by ranks.

    The rank test is Mann and Whitney's. `shared_luck` is the deviation of what a seed adds to every variant alike.
    """
    level = LEVEL / (VARIANTS - 1)
    needed = {}
    for seeds in range(3, 200):
        rng = np.random.default_rng(seeds)
        better, baseline = draw(rng, (2, 500, seeds)) + rng.normal(0, shared_luck, (500, seeds))
        better += gap
        if "lab" not in needed:
            pairs = zip(map(sample, better), map(sample, baseline), strict=True)
            if np.mean([judge([difference(*pair)], VARIANTS - 2)[0].is_shown for pair in pairs]) >= 0.8:
                needed["lab"] = seeds
        method = "exact" if seeds <= 20 else "asymptotic"
        if np.mean(scipy.stats.mannwhitneyu(better, baseline, axis=1, method=method).pvalue <= level) >= 0.8:
            needed.setdefault("ranks", seeds)
        if len(needed) == 2:
            break
    return needed["lab"], needed["ranks"]


def print_table(headings: Iterable[str], cells: Callable[[Draw], Iterable[str]]) -> None:
    headings = ["Scores", *headings]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for name, draw in SCORES.items():
        print(f"| {name} | {' | '.join(cells(draw))} |", flush=True)
    print()


if __name__ == "__main__":
    by_seeds = [f"{seeds} seeds" for seeds in SEEDS]
    print_table(by_seeds, lambda draw: (f"{false_verdicts(draw, seeds):.1%}" for seeds in SEEDS))
    print_table(by_seeds, lambda draw: ("{:.0%}, {:.0%}, {:.0%}".format(*coverage(draw, seeds)) for seeds in SEEDS))
    cases = [(gap, luck) for luck in (0, 1) for gap in (1, 2, 4)]
    print_table(
        (f"Gap {gap}{', shared luck' * luck}" for gap, luck in cases),
        lambda draw: ("{} ({})".format(*seeds_needed(draw, *case)) for case in cases),
    )
