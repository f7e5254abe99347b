"""On a machine with a GPU, in order of worth: python benchmark/gpu.py [paths] [tests] [speed] [seeds] [pong]

`paths` checks and times graphs and `meta.on_gpu` against plain CUDA, and stops within nine minutes.
`tests` holds graphs to eager CUDA and resumes them, `speed` times each way beside Stable-Baselines3 with
`auto`'s choice, `seeds` runs eight seeds of SAC against one, and `pong` trains the shipped spec.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpu_paths import CASES
from speed import contend
from workloads import RAW, SAC, WORKLOADS

import slm_lab
from slm_lab.build import make_plan
from slm_lab.build.device import Machine
from slm_lab.build.resolve import resolve
from slm_lab.spec.raw import load_raw_spec

GRAPHS = ["agent.net.gpu=true", "meta.cuda_graphs=true", "meta.random_seed=1"]
WAYS = [("slm-lab", "cpu"), ("slm-lab", "cuda"), ("slm-lab", "graphs"), ("sb3", "cuda")]
PATHS_SECONDS = 540
WAY_SECONDS = 90


def one_way(case, way, seconds):
    """Runs in a process of its own, since a capture that fails can leave CUDA unusable. Returns figures, or a fault."""
    command = [sys.executable, Path(__file__).with_name("gpu_paths.py"), case, way]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        return {"fault": "it ran out of time"}
    if done.returncode:
        print(done.stderr[-2000:], file=sys.stderr)
        return {"fault": f"it ended with status {done.returncode}"}
    return json.loads(done.stdout.splitlines()[-1])


def fault_of(result, twin):
    if "fault" in result:
        return result["fault"]
    if twin and "fault" in twin:
        return "there is nothing to compare it with"
    if twin and twin["digest"] != result["digest"]:
        return "its weights differ"
    return next(iter(result["uncaptured"]), None)


def paths(_):
    deadline = time.monotonic() + PATHS_SECONDS
    faults = 0
    print("| Case | Way | Frames a second | Against plain | Check |")
    for name, case in CASES.items():
        results = {}
        for way, twin in case.twins.items():
            result = results[way] = one_way(name, way, min(WAY_SECONDS, max(deadline - time.monotonic(), 0)))
            fault = fault_of(result, results.get(twin))
            faults += bool(fault)
            rate = result.get("fps", float("nan"))
            ratio = rate / results["plain"].get("fps", float("nan"))
            check = f"FAILED: {fault}" if fault else f"the weights of {twin}" if twin else ""
            print(f"| {name} | {way} | {rate:,.0f} | {ratio:.2f}x | {check} |", flush=True)
    if faults:
        sys.exit(f"{faults} way(s) failed.")


def tests(_):
    file = Path(__file__).parents[1] / "test/session/test_cuda.py"
    if subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", file], check=False).returncode:
        sys.exit("The CUDA tests fail, so timings would mean nothing.")


def auto(work, graphs):
    env = {"name": work.env, "num_envs": work.num_envs} | work.env_keys
    body = {"agent": work.agent, "env": env, "meta": {"cuda_graphs": graphs}}
    plan = make_plan(resolve(load_raw_spec({"speed": body}, sets=["agent.net.gpu=auto"])), machine=Machine(gpus=1))
    return "GPU" if plan.cuda else "CPU"


def speed(_):
    print("| Frames a second | One core | CUDA | Graphs | SB3 on CUDA | Graphs against SB3 | `auto`; with graphs |")
    for name in ("ppo-cartpole", "dqn-cartpole", "sac-pendulum", "ppo-pong"):
        with tempfile.TemporaryDirectory() as cache:
            rates = [contend(name, library, cache, on)["fps"] for library, on in WAYS]
        chosen = "; ".join(auto(WORKLOADS[name], graphs) for graphs in (False, True))
        print(
            f"| {name} | {' | '.join(f'{x:,.0f}' for x in rates)} | {rates[2] / rates[3]:.1f}x | {chosen} |", flush=True
        )


def timed(*spec, sets, workers=1):
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        result = slm_lab.run(*spec, out=out, sets=[*GRAPHS, *sets], workers=workers)
        return time.perf_counter() - start, result.eval_df


def seeds(_):
    spec = {"sac": {"agent": SAC, "env": {"name": "Pendulum-v1", "max_frame": 10_000} | RAW}}
    one, eight = (timed(spec, sets=[f"meta.max_session={count}"], workers=count)[0] for count in (1, 8))
    print(f"Eight seeds of SAC take {eight:.0f} s, and one {one:.0f} s: {eight / one:.1f}x")


def pong(frames):
    seconds, curve = timed("atari.yaml", "ppo_atari", sets=["env=PongNoFrameskip-v4", f"env.max_frame={frames}"])
    print(curve[["frame", "total_reward"]].to_string(index=False), f"\n{seconds:.0f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paths, tests, speed, seeds, pong)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--frames", type=int, default=2_000_000, help="of Pong")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {unknown.pop()}")
    if not Machine.here().gpus:
        sys.exit("There is no GPU.")
    for name in options.parts or parts:
        parts[name](options.frames)
