"""Time and memory of loading a table into replay, at two sizes: python benchmark/tables.py

Each figure is from a new process. Memory is the peak resident size (Linux's VmHWM) over that of the process once it has
loaded a small table, as a multiple of the table's numbers at 4 bytes each. It includes the replay.
"""

import argparse
import gc
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def write(path, rows, options):
    rng = np.random.default_rng(0)
    names = [*(f"x{i}" for i in range(options.obs)), "u", "reward"]
    table = pd.DataFrame(rng.normal(size=(rows, len(names))).round(4), columns=names)
    table.insert(0, "batch", np.arange(rows) // options.length)
    if options.float64:
        table["x0"] += 1e9
    if path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, index=False)


def load(path, obs):
    """Checks a table and fills a replay with it, as a run does before its first gradient step."""
    from slm_lab.build import make_plan
    from slm_lab.build.factories import make_algorithm
    from slm_lab.build.resolve import resolve
    from slm_lab.session.learner import Learner
    from slm_lab.spec.raw import load_raw_spec

    columns = {"episode": "batch", "obs": [f"x{i}" for i in range(obs)], "action": ["u"], "reward": "reward"}
    agent = {"algorithm": {"name": "BC"}, "dataset": {"table": str(path), **columns}}
    spec = resolve(load_raw_spec({"table": {"agent": agent, "env": {"max_frame": 10}, "meta": {"compile": False}}}))
    make_plan(spec)
    learner = Learner(spec, make_algorithm(spec), 0)
    learner.load_dataset()
    return learner


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(small, large, obs):
    load(small, obs)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # which forgets the peak so far
    before = resident("VmRSS")
    start = time.process_time()
    load(large, obs)
    print(time.process_time() - start, resident("VmHWM") - before)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--obs", type=int, default=3, help="columns, beside the episode, the action and the reward")
    parser.add_argument("--length", type=int, default=100, help="of an episode")
    parser.add_argument("--format", default="csv", choices=["csv", "parquet"])
    parser.add_argument("--float64", action="store_true", help="give one column an offset that calls for float64")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(*options.measure, options.obs)
        sys.exit()
    print("| Rows | Numbers, MB | CPU seconds | Peak, MB | Peak / numbers |\n|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (Path(scratch, f"{name}.{options.format}") for name in ("small", "large"))
        write(small, 1000, options)
        for rows in options.rows:
            write(large, rows, options)
            command = [sys.executable, __file__, "--obs", str(options.obs), "--measure", small, large]
            seconds, peak = map(float, subprocess.check_output(command, text=True).split())
            size = 4 * rows * (options.obs + 3)
            print(f"| {rows:,} | {size / 1e6:.1f} | {seconds:.1f} | {peak / 1e6:.1f} | {peak / size:.2f} |")
