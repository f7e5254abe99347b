"""Start-up, parallel sessions, and growth at ten times the size: python benchmark/overheads.py

Run it on an otherwise idle machine with at least two cores.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

PPO = {"agent": {"algorithm": {"name": "PPO"}}, "env": {"name": "CartPole-v1", "num_envs": 8}}
DQN = {
    "agent": {"algorithm": {"name": "DQN", "training_frequency": 64}, "memory": {"name": "PrioritizedReplay"}},
    "env": {"name": "CartPole-v1", "num_envs": 8},
}


def timed(*arguments, status=0):
    """Wall seconds of a command, and the peak memory of its largest worker."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(
        [sys.executable, "-m", "slm_lab", *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as run:
        while run.poll() is None:
            try:
                peak = max([peak, *(child.memory_info().rss for child in run.children())])
                run.wait(0.1)
            except (psutil.TimeoutExpired, psutil.NoSuchProcess):
                continue
    assert run.returncode == status, arguments
    return time.perf_counter() - start, peak


def train(spec, frames, *sets):
    with tempfile.TemporaryDirectory() as scratch:
        file, out = Path(scratch, "spec.json"), Path(scratch, "run")
        file.write_text(json.dumps({"spec": spec | {"meta": {"random_seed": 1, "compile": True}}}))
        settings = [part for one in (f"env.max_frame={frames}", *sets) for part in ("-s", one)]
        seconds, peak = timed("run", file, "--out", out, *settings)
        return seconds, peak, json.loads((out / "summary.json").read_text())["trials"][0]["sessions"][0]["fps"]


def growth(label, small, large):
    (_, small_peak, small_fps), (_, large_peak, large_fps) = small, large
    memory = f"{small_peak / 1e6:.0f} MB to {large_peak / 1e6:.0f} MB"
    print(f"Ten times the {label}: {small_fps / large_fps:.2f} times the time for a frame; {memory}", flush=True)


if __name__ == "__main__":
    print(f"--help: {median(timed('--help')[0] for _ in range(3)):.2f} s")
    misspelt = ("run", "demo.json", "-s", "agent.algorithm.gama=0.9")
    print(f"A misspelt key refused: {median(timed(*misspelt, status=2)[0] for _ in range(3)):.2f} s")
    train(PPO, 1000), train(DQN, 1000)  # fills the cache of builds
    print(f"A whole cached run of one vector step, with its report: {train(PPO, 8)[0]:.2f} s", flush=True)
    one, two = (train(PPO, 400_000, f"meta.max_session={sessions}") for sessions in (1, 2))
    print(f"Two sessions against one: {two[0] / one[0]:.2f} times the wall time ({one[0]:.1f} s for one)")
    growth("frames", train(PPO, 40_000), one)
    growth("replay", *(train(DQN, 500_000, f"agent.memory.max_size={size}") for size in (50_000, 500_000)))
