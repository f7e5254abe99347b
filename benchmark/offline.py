"""Learning from a half-trained policy's logs. Prints the table in docs/benchmarks.md: python benchmark/offline.py

Each seed has a teacher, a dataset and learners of its own, and all its policies play the same 100 episodes.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import slm_lab
from slm_lab.lib.stats import mean_interval

SPECS = Path(__file__).parents[1] / "spec/offline.yaml"
RANDOM = {"agent": {"algorithm": {"name": "Random"}}, "env": {"name": "Pendulum-v1", "max_frame": 1}}
LEARNERS = ("bc_logs", "td3bc_logs", "iql_logs")


def scores_of(seed, folder):
    """Of random play, the teacher and each learner."""
    teacher = folder / "teacher"
    logs = folder / "logs"
    sets = [f"meta.random_seed={seed}", "meta.eval_frequency=0"]
    slm_lab.run(RANDOM, out=folder / "random", sets=sets)
    slm_lab.run(SPECS, "teacher", out=teacher, sets=sets)
    record = ["record", teacher, "--last", "--sample", "--episodes", "200", "--seed", str(seed), "--out", logs]
    subprocess.run([sys.executable, "-m", "slm_lab", *record], check=True, capture_output=True)
    for name in LEARNERS:
        slm_lab.run(SPECS, name, out=folder / name, sets=[*sets, f"agent.dataset={logs}"])
    names = ("random", "teacher", *LEARNERS)
    return [slm_lab.evaluate(folder / name, 100, seed=seed + 1, best=False)["mean"] for name in names]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(40_000, 40_005), help="tuning used 1 to 3")
    rows = []
    for seed in parser.parse_args().seeds:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(scores_of(seed, Path(scratch)))
    random, teacher, cloned, *others = np.array(rows).T
    columns = dict(zip(("Random play", "The teacher", *LEARNERS), (random, teacher, cloned, *others), strict=True))
    columns["BC's gain, as a percentage of its teacher's"] = 100 * (cloned - random) / (teacher - random)
    columns |= {f"{name} less bc_logs": one - cloned for name, one in zip(LEARNERS[1:], others, strict=True)}
    for label, values in columns.items():
        mean, low, high = mean_interval(values)
        print(f"| {label} | {mean:.0f} ({low:.0f} to {high:.0f}) | {', '.join(f'{x:.0f}' for x in values)} |")
