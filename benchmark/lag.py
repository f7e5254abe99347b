"""Under heavy policy lag, does V-trace help? Prints the table in docs/benchmarks.md.

python benchmark/lag.py [--workers N]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import slm_lab
from slm_lab.lib.stats import mean_interval

SPECS = Path(__file__).parents[1] / "spec" / "lag.json"


def measure(name: str, workers: int | None) -> np.ndarray:
    """For each session: the final greedy return, and the training return averaged over the whole run."""
    with tempfile.TemporaryDirectory() as folder:
        result = slm_lab.run(SPECS, name, out=Path(folder, name), workers=workers)
        evenly_spaced = result.train_df.dropna(subset="total_reward_ma")  # which leaves out the early rows
        return np.array([result.sessions_df.eval_return, evenly_spaced.groupby("session").total_reward.mean()])


def print_row(label: str, columns: np.ndarray, digits: int) -> None:
    shown = f"{{:.{digits}f}}".format
    cells = ("{} ({} to {})".format(*map(shown, mean_interval(scores))) for scores in columns)
    print(f"| {label} | {' | '.join(cells)} | {', '.join(map(shown, columns[0]))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, help="sessions at once; the result does not depend on it")
    workers = parser.parse_args().workers
    print("| Spec | Final greedy return | Mean training return | Final, by seed |\n|---|---|---|---|")
    for prefix, digits in (("", 0), ("fork_", 2)):
        scores = []
        for name in (f"{prefix}with_vtrace", f"{prefix}without_correction"):
            scores.append(measure(name, workers))
            print_row(f"`{name}`", scores[-1], digits)
        print_row("Difference, paired by seed", scores[0] - scores[1], digits)


if __name__ == "__main__":
    main()
