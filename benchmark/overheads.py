"""Start-up, parallel sessions, and growth at ten times the size: python benchmark/overheads.py

Each figure is a median of three, with the two sides of a ratio taking turns. Run it on an otherwise idle machine with
at least two cores.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from workloads import ONE_STEP, PLAIN_DQN_NET, PLAIN_PPO, PLAIN_PPO_NET, RAW

CARTPOLE = {"name": "CartPole-v1"} | RAW
PPO = {
    "agent": {"algorithm": {"name": "PPO", "time_horizon": 64, "minibatch_size": 64} | PLAIN_PPO, "net": PLAIN_PPO_NET},
    "env": CARTPOLE | {"num_envs": 8},
}
DQN = {
    "agent": {
        "algorithm": {"name": "DQN", "training_frequency": 64, "training_start_step": 64} | ONE_STEP,
        "memory": {"name": "PrioritizedReplay"},
        "net": PLAIN_DQN_NET,
    },
    "env": CARTPOLE | {"num_envs": 8},
}
NOTHING_TO_TRAIN = {
    "agent": {"algorithm": {"name": "PPO", "time_horizon": 8, "training_epoch": 1} | PLAIN_PPO, "net": PLAIN_PPO_NET},
    "env": CARTPOLE | {"max_frame": 8},
    "meta": {"eval_episodes": 1, "search_confirm": {"trials": 0}},
    "search": {"agent.algorithm.gamma__uniform": [0.9, 0.999], "agent.net.optim_spec.lr__loguniform": [1e-4, 1e-2]},
}
SLM_LAB = [sys.executable, "-m", "slm_lab"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # at the peak, over the command and its workers
    fps: float = 0.0


def timed(*arguments, status=0):
    start, peak = time.perf_counter(), 0
    with psutil.Popen([*SLM_LAB, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.TimeoutExpired, psutil.NoSuchProcess):
                peak = max(peak, sum(process.memory_info().rss for process in (run, *run.children())))
                run.wait(0.1)
    assert run.returncode == status, arguments
    return Cost(time.perf_counter() - start, peak / 1e6)


@contextmanager
def command(spec, sets):
    """The arguments that run a spec, and the folder that they write."""
    with tempfile.TemporaryDirectory() as scratch:
        file, out = Path(scratch, "spec.json"), Path(scratch, "run")
        file.write_text(json.dumps({"spec": spec}))
        settings = [part for one in ("meta.random_seed=1", "meta.compile=true", *sets) for part in ("-s", one)]
        mode = ["search", "--workers", "1"] if "search" in spec else []
        yield ["run", str(file), *mode, "--out", str(out), *settings], out


def run(spec, *sets):
    with command(spec, sets) as (arguments, out):
        cost = timed(*arguments)
        return cost._replace(fps=json.loads((out / "summary.json").read_text())["trials"][0]["sessions"][0]["fps"])


def first_frame():
    """From the launch to the first line of progress, in a run of one vector step."""
    with command(PPO, ["env.max_frame=8"]) as (arguments, _):
        start = time.perf_counter()
        with subprocess.Popen([*SLM_LAB, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            times = [time.perf_counter() - start for line in process.stderr if b" frames" in line]
        return Cost(times[0], 0)


def medians(measure, choices=(None,)):
    return [Cost(*row) for row in np.median([[measure(choice) for choice in choices] for _ in range(3)], axis=0)]


def growth(label, ratio, small, large):
    memory = f"{small.megabytes:.0f} MB to {large.megabytes:.0f} MB"
    print(f"Ten times the {label}: {ratio:.2f} times the time for each; {memory}", flush=True)


if __name__ == "__main__":
    run(PPO, "env.max_frame=1000"), run(DQN, "env.max_frame=1000"), run(NOTHING_TO_TRAIN, "meta.max_trial=1")  # builds
    misspelt = ("run", "demo.json", "-s", "agent.algorithm.gama=0.9")
    print(f"--help: {medians(lambda _: timed('--help'))[0].seconds:.2f} s")
    print(f"A misspelt key refused: {medians(lambda _: timed(*misspelt, status=2))[0].seconds:.2f} s")
    print(f"The first frame of a cached run: {medians(lambda _: first_frame())[0].seconds:.2f} s", flush=True)

    shapes = (40_000, 1), (400_000, 1), (400_000, 2)
    short, one, two = medians(lambda s: run(PPO, f"env.max_frame={s[0]}", f"meta.max_session={s[1]}"), shapes)
    print(f"Two sessions against one: {two.seconds / one.seconds:.2f} times the wall time")
    growth("frames", short.fps / one.fps, short, one)

    sizes = 50_000, 500_000
    small, large = medians(lambda size: run(DQN, "env.max_frame=500000", f"agent.memory.max_size={size}"), sizes)
    growth("replay", small.fps / large.fps, small, large)

    # The time of a search of one trial is taken off, since starting is no part of a trial.
    single, few, many = medians(lambda trials: run(NOTHING_TO_TRAIN, f"meta.max_trial={trials}"), (1, 21, 201))
    each = (few.seconds - single.seconds) / 20, (many.seconds - single.seconds) / 200
    print(f"A search's overhead for each trial: {each[0]:.2f} s at 20 trials, and {each[1]:.2f} s at 200")
    growth("trials", each[1] / each[0], few, many)
