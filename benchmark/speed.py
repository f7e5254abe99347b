"""Frames per second beside Stable-Baselines3, SBX and TorchRL: python benchmark/speed.py [WORKLOAD...]

Contenders alternate, each in a new process on one core with one thread, and the median of three counts.
Run it on an otherwise idle Linux machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from workloads import WORKLOADS

ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}


def contend(workload, library, cache, on="cpu"):
    threads = ONE_THREAD if int(os.environ.get("CONTEND_CORES", 1)) == 1 else {}
    environment = os.environ | threads | {"CONTEND_ON": on, "XDG_CACHE_HOME": cache, "LAUNCHED_AT": str(time.time())}
    command = [sys.executable, Path(__file__).with_name("contender.py"), workload, library]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{library} failed on {workload}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def alternate(name, libraries, repeats):
    """Each library's median figures, and the time of our first build, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        first_build = contend(name, "slm-lab", cache)["build"]
        rounds = [{library: contend(name, library, cache) for library in libraries} for _ in range(repeats)]
    figures = {lib: {key: median(one[lib][key] for one in rounds) for key in rounds[0][lib]} for lib in libraries}
    assert len({got["steps"] for got in figures.values() if "steps" in got}) == 1, "the work differs"
    return figures, first_build


def measure(name, repeats, peers):
    work = WORKLOADS[name]
    figures, first_build = alternate(name, ["slm-lab", *(peer for peer in work.peers if peer in peers)], repeats)
    for library, got in figures.items():
        ratio = got["fps"] / figures["sb3"]["fps"]
        build = f"{first_build:.1f} s" if library == "slm-lab" else ""
        cells = [f"{got['fps']:,.0f}", f"{ratio:.1f}x", f"{got['first_frame']:.1f} s", build]
        print(f"| {name} | {library} | {' | '.join(cells)} | {got['peak_bytes'] / 1e6:,.0f} MB |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cores", type=int, default=1, help="with more, each library chooses its own threads")
    parser.add_argument("--no-sbx", action="store_true")
    parser.add_argument("--no-torchrl", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {unknown.pop()}")
    if not find_spec("stable_baselines3"):
        sys.exit("Install the peers first: pip install -c benchmark/constraints.txt -r benchmark/requirements.txt")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.cores :])
    os.environ["CONTEND_CORES"] = str(len(os.sched_getaffinity(0)))
    print("| Workload | Library | Frames/s | Against SB3 | First frame | First build | Peak memory |")
    print("|---|---|--:|--:|--:|--:|--:|")
    others = [peer for peer in ("sbx", "torchrl") if find_spec(peer) and not getattr(options, f"no_{peer}")]
    for name in options.workloads or WORKLOADS:
        measure(name, options.repeats, ["sb3", *others])
