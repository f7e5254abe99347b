"""Frames per second on tensor environments, beside rejax: python benchmark/batched.py [WORKLOAD...]

The method is that of speed.py. The limit is the rate at which this core could do the nets' products and nothing else.
"""

import argparse
import ctypes
import os
import sys
import time
from importlib.util import find_spec

from speed import alternate
from workloads import TENSOR_WORKLOADS

from slm_lab.kernel.build import build

TURNS, SUMS = 5_000_000, 12
MULTIPLY_ADDS = f"""(void** p) {{
    Lanes<LANES>::Vector sums[{SUMS}], factor = *(float*) p + Lanes<LANES>::Vector{{}};
    UNROLL for (int j = 0; j < {SUMS}; j++) sums[j] = factor * (float) j;
    for (long i = 0; i < {TURNS}; i++) UNROLL for (int j = 0; j < {SUMS}; j++) sums[j] = sums[j] * factor + factor;
    UNROLL for (int j = 1; j < {SUMS}; j++) sums[0] += sums[j];
    *(float*) p = sums[0][0];
    return LANES;
}}"""


def peak_flops():
    """Of fused multiply-adds in registers, at the best of twenty tries."""
    loop, rates = build([MULTIPLY_ADDS]).loop0, []
    for _ in range(20):
        start = time.perf_counter()
        lanes = loop(ctypes.byref(ctypes.c_float(0.5)))
        rates.append(2 * lanes * SUMS * TURNS / (time.perf_counter() - start))
    return max(rates)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(TENSOR_WORKLOADS)}")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(TENSOR_WORKLOADS):
        parser.error(f"no such workload: {unknown.pop()}")
    if not find_spec("rejax"):
        sys.exit("Install the peers first: pip install -c benchmark/constraints.txt -r benchmark/requirements.txt")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"This core does {(peak := peak_flops()) / 1e9:.0f} GFLOP/s.\n")
    print("| Workload | slm-lab | rejax | Ratio | Share of the limit | Our build | Its build |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in options.workloads or TENSOR_WORKLOADS:
        figures, first_build = alternate(name, ["slm-lab", "rejax"], options.repeats)
        ours, theirs = figures.values()
        cells = [f"{ours['fps']:,.0f}", f"{theirs['fps']:,.0f}", f"{ours['fps'] / theirs['fps']:.1f}x"]
        cells += [f"{ours['flops'] / ours['seconds'] / peak:.0%}"]
        print(f"| {name} | {' | '.join(cells)} | {first_build:.1f} s | {theirs['build']:.1f} s |", flush=True)
